"""A cart before a wall, with verdicts known in closed form, and messages that need no ROS."""

from types import SimpleNamespace as Message

from handmade import parse_model_text, write_faces_bundle
from npm_monitor import Monitor
from npm_monitor.bindings.bindings import Bindings
from npm_monitor.settings.settings import parse_settings
from npm_monitor.simplex.supervisor import Supervisor

MODEL = """
name: cart
state:
  gap: {range: [0, 10], unit: m}
  speed: {range: [-2, 2]}
inputs: {cmd: [-1, 1]}
flow: {gap: -speed, speed: 5 * (cmd - speed)}
unsafe: gap <= 0.1
controllers: {baseline: {set: {cmd: -speed / 2}}}
takeover: {latency: %s, horizon: 2, given: [%s]}
"""


def write_cart_bundle(directory, latency=1.0, judged=False):
    """Safe where gap > 1.01, or with a judged command where gap > 1.01 + cmd."""
    model = parse_model_text(MODEL % (latency, "cmd" * judged))
    return str(write_faces_bundle(directory, model, [[-1, 0, 1, 1] if judged else [-1, 0, 1]]))


def create_supervisor(bundle, **parameters):
    return Supervisor(Monitor.load(bundle), parse_settings(parameters))


def create_bindings(fallback=False, **state):
    """Bindings without a bundle; their timeouts default to 0.25 s."""
    return Bindings(parse_settings({"state": state}), arrival_fallback=fallback)


def create_header(time, frame=""):
    sec, nanosec = divmod(round(time * 1e9), 10**9)
    return Message(stamp=Message(sec=sec, nanosec=nanosec), frame_id=frame)


def create_joint_state(time, **positions):
    names, values = list(positions), list(positions.values())
    return Message(header=create_header(time), name=names, position=values, velocity=[])


def create_transform(time, parent, child, xyz=(0, 0, 0), rotation=(0, 0, 0, 1)):
    pose = Message(
        translation=Message(**dict(zip("xyz", xyz, strict=True))),
        rotation=Message(**dict(zip("xyzw", rotation, strict=True))),
    )
    stamped = Message(header=create_header(time, parent), child_frame_id=child, transform=pose)
    return Message(transforms=[stamped])
