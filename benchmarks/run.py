"""Measure the tables of docs/performance.md again, and write them into it. Name scripts to run only those.

Each script prints the rows of the first table after its name on the page. Wall times need an idle machine.
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
TABLE = re.compile(r"`python benchmarks/(\w+)\.py`.*?\| --- \|\n((?:\|[^\n]*\n)*)", re.DOTALL)


def measure(script: str) -> None:
    print(f"\n{script}", flush=True)
    rows = subprocess.run([sys.executable, HERE / f"{script}.py"], check=True, stdout=subprocess.PIPE).stdout
    print(rows.decode(), end="", flush=True)
    page = PAGE.read_text("utf-8")
    (table,) = (each for each in TABLE.finditer(page) if each[1] == script)
    PAGE.write_text(page[: table.start(2)] + rows.decode() + page[table.end(2) :], "utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:] or [each[1] for each in TABLE.finditer(PAGE.read_text("utf-8"))]:
        measure(name)
