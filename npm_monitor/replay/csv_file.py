"""Stream every decision of a replay to a CSV file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TextIO

from npm_monitor.bags.bag import Run
from npm_monitor.io.tables import format_csv, merge_columns
from npm_monitor.replay.decisions import Decisions
from npm_monitor.replay.run import Sink
from npm_monitor.util.arrays import Bools


def open_csv_sink(file: TextIO, variables: Sequence[str], include_bag_column: bool) -> Sink:
    needs_header = True

    def write_batch(run: Run, decisions: Decisions, _: Bools | None) -> None:
        nonlocal needs_header
        time_column = {"time": decisions.time}
        other_columns = time_column | decisions.build_columns()
        if include_bag_column or len(run.bag.runs) > 1:
            other_columns["bag"] = [run.name] * len(decisions.time)
        file.write(
            format_csv(
                time_column | merge_columns(variables, decisions.states, other_columns),
                needs_header,
            )
        )
        needs_header = False

    return write_batch
