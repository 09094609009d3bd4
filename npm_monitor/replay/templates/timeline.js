"use strict";
const [ADVANCED, BASELINE, TAKEOVER, UNSAFE, FAULT, ENDS_ADVANCED] = [1, 2, 4, 8, 16, 32];
const [LEFT, STRIP, PANEL, AXIS] = [64, 12, 110, 24];  // pixels
const MIN_VIEW_DURATION = 0.01;  // seconds
const getElement = id => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const canvas = getElement("plot"), context = canvas.getContext("2d");
const decodeBase64 = text => Uint8Array.from(atob(text), character => character.charCodeAt(0));
let track, from, to, selectedIndex;

function openTrack(index) {
  const raw = data.tracks[index];
  let milliseconds = 0;
  track = {
    ...raw,
    flags: decodeBase64(raw.flags),
    low: new Float32Array(decodeBase64(raw.low).buffer),
    high: new Float32Array(decodeBase64(raw.high).buffer),
    takeovers: raw.steps.map(step => (milliseconds += step) / 1000),
  };
  // A slice without a decision keeps the controller of the one before.
  let heldFlags = BASELINE;
  track.flags.forEach((flags, slice) => {
    track.flags[slice] = flags || heldFlags;
    if (flags) heldFlags = flags & ENDS_ADVANCED ? ADVANCED : BASELINE | (flags & UNSAFE);
  });
  getElement("bag").value = index;
  getElement("picked").textContent = "";
  selectedIndex = -1;
  setView(0, track.duration);
}

function setView(start, span) {
  span = Math.min(Math.max(span, MIN_VIEW_DURATION), track.duration);
  from = Math.min(Math.max(start, 0), track.duration - span);
  to = from + span;
  drawPlot();
}

function zoomView(factor, anchorFraction = 0.5) {
  const span = Math.max((to - from) * factor, MIN_VIEW_DURATION);
  setView(from + anchorFraction * (to - from - span), span);
}

function centreView(time) {
  const span = Math.min(to - from, Math.max(5, 100 * track.duration / track.flags.length));
  setView(time - span / 2, span);
}

function selectTakeover(step) {
  if (!track.takeovers.length) return;
  selectedIndex = Math.min(Math.max(selectedIndex + step, 0), track.takeovers.length - 1);
  const time = track.takeovers[selectedIndex], reason = data.reasons[track.reasons[selectedIndex]];
  getElement("picked").textContent = `Takeover ${selectedIndex + 1} at ${time.toFixed(3)} s: ${reason}`;
  centreView(time);
}

function drawPlot() {
  const width = canvas.clientWidth, bottom = 2 * STRIP + PANEL * data.variables.length;
  canvas.width = width * devicePixelRatio;
  canvas.height = (bottom + AXIS) * devicePixelRatio;
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px system-ui, sans-serif";
  const count = track.flags.length, slice = track.duration / count;
  const x = time => LEFT + (time - from) / (to - from) * (width - LEFT - 1);
  const first = Math.floor(from / slice), last = Math.min(Math.ceil(to / slice), count);
  const drawBar = (start, end, top, height) => {
    const left = Math.max(Math.floor(x(start)), LEFT);
    context.fillRect(left, top, Math.max(Math.ceil(x(end)) - left, 1), height);
  };
  const shadeSlices = (colour, bit, top, height, start = first) => {
    context.fillStyle = colour;
    for (let i = start; i < last; i++) {
      if (track.flags[i] & bit) drawBar(i * slice, (i + 1) * slice, top, height);
    }
  };
  shadeSlices("#cfe8d5", ADVANCED, 2 * STRIP, bottom - 2 * STRIP);
  shadeSlices("#fbe0b5", BASELINE, 2 * STRIP, bottom - 2 * STRIP);
  shadeSlices("#8c959f", FAULT, STRIP, STRIP);
  shadeSlices("#d1242f", UNSAFE, STRIP, STRIP);
  const unlisted = Math.floor((track.takeovers.at(-1) ?? -slice) / slice) + 1;
  shadeSlices("#8a4b00", TAKEOVER, 0, STRIP, Math.max(first, unlisted));
  const visible = track.takeovers.filter(time => time >= from && time <= to);
  visible.forEach(time => drawBar(time, time, 0, STRIP));
  data.variables.forEach((_, index) => drawVariable(index, x, first, last, width));
  drawAxis(x, bottom);
  getElement("view").textContent =
    `${from.toFixed(3)} to ${to.toFixed(3)} s: ${visible.length} takeovers in view.`;
}

function drawVariable(index, x, first, last, width) {
  const {name, unit, range} = data.variables[index], count = track.flags.length;
  const [low, high] = [track.low, track.high].map(all => all.subarray(index * count));
  // Extend the line to the nearest readings outside the view.
  while (first > 0 && isNaN(low[--first]) && !(track.flags[first] & FAULT));
  while (last < count && isNaN(low[last++]) && !(track.flags[last - 1] & FAULT));
  let [min, max] = range;
  for (let i = first; i < last; i++) {
    if (low[i] < min) min = low[i];
    if (high[i] > max) max = high[i];
  }
  const top = 2 * STRIP + PANEL * index;
  const y = value => top + PANEL - 10 - (value - min) / (max - min || 1) * (PANEL - 30);
  context.beginPath();
  let isConnected = false;
  for (let i = first; i < last; i++) {
    if (!isNaN(low[i])) {
      const pixelX = x((i + 0.5) * track.duration / count);
      if (!isConnected) context.moveTo(pixelX - 0.5, y(low[i]));
      context.lineTo(pixelX, y(low[i]));
      context.lineTo(pixelX, y(high[i]));
      isConnected = true;
    }
    if (track.flags[i] & FAULT) isConnected = false;
  }
  context.strokeStyle = "#1c4f8f";
  context.lineJoin = "bevel";
  context.stroke();
  context.clearRect(0, top, LEFT, PANEL);
  context.clearRect(0, top, width, 2);
  context.fillStyle = "#566070";
  context.textAlign = "right";
  for (const limit of range) {
    for (let pixelX = LEFT; pixelX < width; pixelX += 8) context.fillRect(pixelX, Math.round(y(limit)), 4, 1);
  }
  for (const value of [min, max]) context.fillText(+value.toPrecision(4), LEFT - 6, y(value) + 4);
  context.fillStyle = "#1c2430";
  context.textAlign = "left";
  context.fillText(unit ? `${name} (${unit})` : name, LEFT + 4, top + 15);
}

function drawAxis(x, top) {
  const minStep = (to - from) / 8, power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= minStep);
  context.textAlign = "center";
  for (let tick = Math.ceil(from / step); tick * step < to - step / 4; tick++) {
    context.fillRect(x(tick * step), top, 1, 5);
    context.fillText(`${+(tick * step).toFixed(6)} s`, x(tick * step), top + 18);
  }
}

const getPlotWidth = () => canvas.clientWidth - LEFT;
canvas.addEventListener("wheel", event => {
  event.preventDefault();
  zoomView(event.deltaY > 0 ? 1.25 : 0.8, Math.max(event.offsetX - LEFT, 0) / getPlotWidth());
}, {passive: false});
canvas.addEventListener("pointermove", event => {
  if (event.buttons) setView(from - event.movementX / getPlotWidth() * (to - from), to - from);
});
getElement("in").onclick = () => zoomView(0.5);
getElement("out").onclick = () => zoomView(2);
getElement("all").onclick = () => setView(0, track.duration);
getElement("next").onclick = () => selectTakeover(1);
getElement("previous").onclick = () => selectTakeover(-1);
getElement("bag").onchange = event => openTrack(event.target.value);
for (const link of document.querySelectorAll("a[data-time]")) {
  link.onclick = () => { openTrack(link.dataset.bag); centreView(+link.dataset.time); };
}
data.tracks.forEach(({name}, index) => getElement("bag").add(new Option(name, index)));
addEventListener("resize", drawPlot);
openTrack(0);
