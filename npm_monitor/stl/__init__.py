"""Signal temporal logic: Boolean satisfaction and robustness in dense time."""

from npm_monitor.stl.formula import Formula
from npm_monitor.stl.parser import parse_formula
from npm_monitor.stl.semantics import Result, Results, check, check_many

__all__ = ["Formula", "Result", "Results", "check", "check_many", "parse_formula"]
