"""The command line. Each command is a module; see `main`."""
