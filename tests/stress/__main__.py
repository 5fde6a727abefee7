"""Try random studies for as long as asked. The exit status is 1 if anything is found."""

import argparse
import contextlib
import re
import secrets
import sys
from pathlib import Path

from stress import campaign
from stress.relations import RELATIONS
from stress.worker import Worker


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="by default a fresh one")
    parser.add_argument("--only", default="", help="a regular expression for the names of the relations")
    parser.add_argument("--out", type=Path, default=Path("stress-findings"))
    parser.add_argument("--repeat", type=Path, help="the folder of a finding, to repeat and minimise")
    options = parser.parse_args()
    relations = [name for name in RELATIONS if re.search(options.only, name)]
    if not relations:
        parser.error(f"no relation matches; they are: {'; '.join(RELATIONS)}")
    with contextlib.closing(Worker()) as worker:
        if options.repeat:
            return campaign.repeat(worker, options.repeat)
        print(f"Seed {options.seed}, for {options.minutes:g} minutes.", flush=True)
        return campaign.explore(worker, relations, options.seed, options.minutes, options.out)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
