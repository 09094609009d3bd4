"""`python -m npm_monitor`."""

import sys

from npm_monitor.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
