"""A timed run over all relations, and the repetition of one finding."""

import dataclasses
import itertools
import re
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path

from stress import findings
from stress.attempt import EMPTY, FINDING, RAN, REFUSED
from stress.generator.design import Design
from stress.generator.populations import sample
from stress.relations import RELATIONS

BATCH = 10
# A relation checks too little if, out of at least this many studies, under this share ran.
ENOUGH_TO_JUDGE, LEAST_SHARE_RUN = 8, 1 / 3
LONG_RUN_MINUTES = 20  # from here on, every relation must have had a study that ran


def designs_for(relation, seed):
    """An endless sequence that depends on the relation and the seed alone."""
    for batch in itertools.count():
        yield from sample(
            RELATIONS[relation].designs, zlib.crc32(f"{seed} {relation} {batch}".encode()), BATCH
        )


def _attempt_and_save(worker, relation, design, folder):
    with tempfile.TemporaryDirectory(prefix="stress-") as scratch:
        outcome, seconds = worker.attempt(relation, design, Path(scratch))
        if outcome.status == FINDING:
            findings.save(folder, relation, design, outcome, Path(scratch))
    return outcome, seconds


def explore(worker, relations, seed, minutes, out):
    """Try studies for this long, each time under the relation that is furthest behind its share of time.

    A relation under which no study has run yet goes first, until it has had enough tries to be judged.
    """
    streams = {relation: designs_for(relation, seed) for relation in relations}
    counts = {relation: Counter() for relation in relations}
    spent = dict.fromkeys(relations, 0.0)
    deadline = time.monotonic() + 60 * minutes
    try:
        while time.monotonic() < deadline:
            untried = [name for name in relations if _needs_a_first_run(counts[name])]
            relation = min(untried or relations, key=lambda name: spent[name] / RELATIONS[name].share)
            name = re.sub(r"\W+", "-", f"{seed} {relation} {counts[relation].total()}")
            outcome, seconds = _attempt_and_save(worker, relation, next(streams[relation]), out / name)
            counts[relation][outcome.status] += 1
            spent[relation] += seconds
            if outcome.status == FINDING:
                print(f"{out / name}: {outcome.detail.strip().splitlines()[-1][:200]}", flush=True)
    except KeyboardInterrupt:
        print("Interrupted.")
    _print_counts(counts, spent)
    vacuous = [relation for relation in relations if _is_vacuous(counts[relation], minutes)]
    if vacuous:
        print(f"Too few studies ran under: {'; '.join(vacuous)}")
    return not vacuous and not any(count[FINDING] for count in counts.values())


def _needs_a_first_run(count):
    return not count[RAN] and count.total() < ENOUGH_TO_JUDGE


def _is_vacuous(count, minutes):
    if count.total() >= ENOUGH_TO_JUDGE:
        return count[RAN] < LEAST_SHARE_RUN * count.total()
    return minutes >= LONG_RUN_MINUTES and not count[RAN]


def _print_counts(counts, spent):
    statuses = [RAN, REFUSED, EMPTY, FINDING]
    line = "{:<24}{:>7}{:>7}{:>9}{:>20}{:>10}{:>9}"
    print(line.format("relation", "tried", RAN, REFUSED, EMPTY, "findings", "seconds"))
    counts, spent = counts | {"all": sum(counts.values(), Counter())}, spent | {"all": sum(spent.values())}
    for relation, count in counts.items():
        print(line.format(relation, count.total(), *(count[x] for x in statuses), round(spent[relation])))


def repeat(worker, folder):
    """Try a finding again. If it stands, put back each choice that it does not need, into `minimal`."""
    relation, design = findings.load(folder)
    first, _ = _attempt_and_save(worker, relation, design, folder)
    print(f"{relation}: {first.status}\n{first.detail}", flush=True)
    if first.status != FINDING:
        return True
    for name in findings.chosen(design):
        if name in ("structure", "family"):  # a relation is written for some of these only
            continue
        simpler = dataclasses.replace(design, **{name: getattr(Design(), name)})
        with tempfile.TemporaryDirectory(prefix="stress-") as scratch:
            outcome, _ = worker.attempt(relation, simpler, Path(scratch))
            if (outcome.status, outcome.kind) == (FINDING, first.kind):
                design = simpler
                findings.save(folder / "minimal", relation, design, outcome, Path(scratch))
    print(f"It needs {findings.chosen(design)}")
    return False
