"""The training commands, which join `npm-monitor` through entry points."""
