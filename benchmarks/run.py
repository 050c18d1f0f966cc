"""Runs the benchmarks, or the named ones, and rewrites their tables in docs/performance.md."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "performance.md"
HEAD = "| What | Ours | Against | Ratio | At most | Met |\n" + "| --- " * 6 + "|\n"


def table_of(name):
    settings = os.environ | {"PYTHONPATH": str(ROOT / "examples"), "TF_CPP_MIN_LOG_LEVEL": "3"}
    command, rows = [sys.executable, Path(__file__).with_name(f"{name}.py")], []
    with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) as process:
        for line in (line for line in process.stdout if line.startswith("| ")):
            print(line, end="", flush=True)
            rows.append(line)
    if process.returncode:
        raise SystemExit(f"the benchmark `{name}` failed")
    return HEAD + "".join(rows)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("functions", "models", "exports", "scaling"):
        table = table_of(name)
        before, start, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
        PAGE.write_text(before + start + table + rest[rest.index("<!-- end -->") :])
