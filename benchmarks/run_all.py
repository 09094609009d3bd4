"""Run every benchmark, each in a process of its own, and print one table."""

import subprocess
import sys
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).parent


def main():
    names = sys.argv[1:] or [
        p.stem
        for p in sorted(BENCHMARK_DIRECTORY.glob("*.py"))
        if "\ndef generate_rows(" in p.read_text()
    ]
    failed = []
    for index, name in enumerate(names):
        code = (
            f"import common, {name}; common.print_rows({name}.generate_rows(), header={index == 0})"
        )
        if subprocess.run(
            [sys.executable, "-c", code], cwd=BENCHMARK_DIRECTORY, check=False
        ).returncode:
            failed.append(name)
    return f"These benchmarks failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
