"""The page, in a real browser."""

import html
import json
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from npm_monitor import Monitor
from npm_monitor.replay.decisions import Decisions
from npm_monitor.replay.statistics import ReplayStatistics, aggregate_statistics
from npm_monitor.replay.timeline import Timeline
from recordings import create_state_rows, write_bag

BROWSER = shutil.which("chromium")
needs_browser = pytest.mark.skipif(not BROWSER, reason="needs chromium on PATH")
SCRIPT_HELPERS = """
const plot = document.getElementById("plot"), observed = {};
const getText = id => document.getElementById(id).textContent;
const click = id => document.getElementById(id).click();
const findMarkers = () => {  // where the takeovers' strip is painted, as fractions of the time axis
  const row = plot.getContext("2d").getImageData(64, 5, plot.width - 64, 1).data;
  return [...Array(row.length / 4).keys()].filter(i => row[4 * i + 3]).map(i => 4 * i / row.length);
};
"""


def run_page_script(page, script):
    """Run a script after the page's own, and return what it put in `observed`."""
    report = "document.title = JSON.stringify(observed);"
    scripted_page = page.with_name("driven.html")
    scripted_page.write_text(
        f"{page.read_text()}<script>{{{SCRIPT_HELPERS}{script}{report}}}</script>"
    )
    offline = "--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"
    profile = f"--user-data-dir={page.with_name('profile')}"
    arguments = "--headless", "--no-sandbox", "--disable-gpu", "--dump-dom", scripted_page.as_uri()
    dom = subprocess.run([BROWSER, *offline, profile, *arguments], capture_output=True, text=True)
    return json.loads(html.unescape(re.search("<title>(.*)</title>", dom.stdout)[1]))


@needs_browser
def test_the_timeline_shows_takeovers_and_zooms_and_escapes_text(tmp_path, command, cart):
    values = np.full(5001, 0.1)
    values[[1000, 2500, 4000]] = 0.9, 1.5, 0.9
    first = write_bag(tmp_path / "a", create_state_rows(values))
    second = write_bag(tmp_path / "b", create_state_rows(values[:2001])).rename(
        tmp_path / "<!--<b id=own>"
    )
    command("replay", cart(), first, second, "--html", page := tmp_path / "page.html")
    observed = run_page_script(
        page,
        """
        observed.initial = getText("view"), observed.marked = findMarkers();
        const box = plot.getBoundingClientRect(), clientX = box.left + 64;
        plot.dispatchEvent(new WheelEvent("wheel", {deltaY: -1, clientX}));
        observed.zoomed = getText("view");
        plot.dispatchEvent(new PointerEvent("pointermove", {buttons: 1, movementX: -9999}));
        observed.dragged = getText("view");
        click("next"), click("next");
        observed.picked = getText("picked"), observed.near = getText("view");
        click("all"), observed.again = getText("view");
        document.querySelector("#violations a").click(), observed.violation = getText("view");
        const menu = document.getElementById("bag");
        menu.value = 1, menu.dispatchEvent(new Event("change"));
        observed.second = getText("view"), observed.name = menu.options[1].text;
        observed.injected = !!document.getElementById("own");
        """,
    )
    assert observed["initial"] == observed["again"] == "0.000 to 100.000 s: 3 takeovers in view."
    assert observed["marked"] == pytest.approx([0.2, 0.5, 0.8], abs=0.005)
    assert [float(end) for end in observed["zoomed"].split()[:3:2]] == pytest.approx(
        [0, 80], abs=0.1
    )
    assert observed["dragged"].startswith("20.000 to 100.000 s")
    assert observed["picked"] == "Takeover 2 at 50.000 s: predicted unsafe"
    assert observed["near"] == observed["violation"] == "47.500 to 52.500 s: 1 takeovers in view."
    assert observed["second"] == "0.000 to 40.000 s: 1 takeovers in view."
    assert (observed["name"], observed["injected"]) == (str(second), False)


@needs_browser
def test_a_million_alternating_decisions_fit_in_5_mb_and_all_show(tmp_path, cart):
    monitor, count = Monitor.load(cart()), 1_000_000
    time = np.cumsum(np.random.default_rng(0).uniform(0.01, 1, count))
    advanced, all_false = (
        (np.arange(count) % 2 == 0) & (time < 0.9 * time[-1]),
        np.zeros(count, bool),
    )
    values = np.where(advanced, 0.1, 0.9)[:, None]
    takeover = np.append(False, advanced[:-1])
    verdicts = monitor.check_many(values)
    decisions = Decisions(
        time, values, all_false, ~all_false, verdicts, advanced, all_false, takeover
    )
    timeline, statistics = (
        Timeline(monitor.bundle, 1),
        ReplayStatistics("bag", monitor.domain, None),
    )
    timeline.add_decisions(
        SimpleNamespace(name="bag", start=0, end=time[-1], bag=SimpleNamespace(runs=[1])),
        decisions,
        None,
    )
    statistics.add_decisions(decisions)
    bags = [{"bag": "bag", "notes": [], "violations": []}]
    result = aggregate_statistics([statistics]) | {"oracle": None, "notes": [], "bags": bags}
    (page := tmp_path / "page.html").write_text(timeline.render_html(result))
    assert page.stat().st_size < 5e6
    marked = run_page_script(page, "observed.marked = findMarkers();")["marked"]
    assert (marked[0], marked[-1]) == pytest.approx((0, 0.9), abs=0.005)
    assert np.diff(marked).max() < 0.002
