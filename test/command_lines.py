"""A small invocation of every command."""

import numpy as np

FORMULA = "G[0,5] (I < 30)"
PARAMETERS = """
/**:
  ros__parameters:
    state: {x1: {topic: /state, value: "position['x1']"}}
"""
COMMAND_LINES = {
    "check": ["water_tank", "{inputs}/states.csv"],
    "demo": ["--plot", "{outputs}/demo.png", "--record", "{outputs}/bag"],
    "estimate": ["sir", FORMULA, "--runs", "20"],
    "evaluate": ["water_tank", "--data", "{inputs}/labels.csv"],
    "info": ["water_tank"],
    "init": ["water_tank", "-o", "{outputs}/params.yaml"],
    "label": ["water_tank", "{inputs}/states.csv"],
    "optimize": ["sir", FORMULA, "--runs", "200"],
    "probe": ["{inputs}/bag", "--params", "{inputs}/params.yaml"],
    "recalibrate": ["water_tank", "--data", "{inputs}/labels.csv", "-o", "{outputs}/recalibrated"],
    "replay": ["water_tank", "{inputs}/bag", "--html", "{outputs}/replay.html"],
    "simulate": ["water_tank", "--missions", "2"],
    "smooth": ["sir", FORMULA, "--runs", "200", "--html", "{outputs}/smooth.html"],
    "stl": ["G[0,1] F[0,1] (x1 > 0)", "{inputs}/states.csv"],
    "synthesize": ["sir", FORMULA, "--runs", "200", "--threshold", "0.5"],
    "train": ["--data", "{inputs}/labels.csv", "-o", "{outputs}/trained"],
}


def get_arguments(command, input_directory, output_directory):
    directories = {"inputs": input_directory, "outputs": output_directory}
    return [command, *(argument.format(**directories) for argument in COMMAND_LINES[command])]


def write_inputs(directory):
    from recordings import create_joint_state, write_bag

    (directory / "states.csv").write_text("time,x1,x2,x3\n0,5,5,5\n1,5,5,5\n2,5,5,5\n")
    states = np.random.default_rng(0).uniform(4.6, 5.4, (300, 3))
    rows = np.column_stack([states, np.abs(states - 5).max(axis=1) > 0.3])
    np.savetxt(directory / "labels.csv", rows, "%g", ",", header="x1,x2,x3,unsafe", comments="")
    (directory / "params.yaml").write_text(PARAMETERS)
    times = np.arange(100) / 50
    messages = [(time, "/state", create_joint_state(time, x1=5, x2=5, x3=5)) for time in times]
    write_bag(directory / "bag", messages, compression="FILE")
    return directory
