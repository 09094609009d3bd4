"""A node's latch, stored as an empty file so that it survives a restart."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

from npm_monitor.errors import InputError


class LatchFile:
    """Without the parameter `latch`, it is never set and touches no file."""

    def __init__(self, node: Any, is_enabled: bool) -> None:
        self.error = ""  # of the latest write
        self.is_set = False
        self._is_enabled = is_enabled
        if not is_enabled:
            return
        ros_home = Path(os.path.expanduser(os.environ.get("ROS_HOME") or "~/.ros"))  # noqa: PTH111
        name = node.get_fully_qualified_name().replace("/", ".")
        self._path = ros_home / "npm_monitor" / f"domain{node.context.get_domain_id()}{name}.latch"
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._path.parent).close()
        except OSError as error:
            raise InputError(self._describe_error(error)) from None
        self.is_set = self._path.exists()

    def store(self, is_latched: bool) -> None:
        if not self._is_enabled or is_latched == self.is_set:
            return
        try:
            if is_latched:
                self._path.touch()
            else:
                self._path.unlink(missing_ok=True)
        except OSError as error:
            self.error = self._describe_error(error)
        else:
            self.is_set, self.error = is_latched, ""

    def _describe_error(self, error: OSError) -> str:
        return (
            f"cannot store the latch in {self._path.parent}: {error.strerror}; "
            "set ROS_HOME to a writable directory"
        )
