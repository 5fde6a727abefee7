"""CPU seconds per replicate of a user's PyMC function under `auto`, against a compiled-once nutpie loop.

The loop's time leaves out its imports and its compilation. So does ours, which is a second run in a session.
It includes the pre-flight audit, so it is timed at two sizes. The last row has the same model with its data
outside `pm.Data`, and so is built for every data set.
"""

import os
from collections.abc import Iterator

from engines import JOBS, LOOP, first_analysis, loop
from timing import compared, example, our_run, show

SMALL, LARGE = 400, 4000
TARGET = 20


def robust(data, container):
    import pymc as pm

    with pm.Model() as model:
        arm, y = container("arm", data.arm), container("y", data.y)
        baseline, effect = pm.Normal("baseline", 0, 10), pm.Normal("effect", 0, 10)
        pm.StudentT("outcome", nu=4, mu=baseline + effect * arm, sigma=pm.HalfNormal("scale", 5), observed=y)
    return model


def centred(data):
    import pymc as pm

    return robust(data, lambda name, column: pm.Data(name, column - column.mean()))


def outside(data):
    return robust(data, lambda _, column: column.to_numpy())


def measure() -> Iterator[dict]:
    os.chdir(example("own-model").parent)
    study, theirs = first_analysis("own-model"), loop(*JOBS["own-model"].peer)
    small, large = (our_run(study, count, warm_up=1)[0] for count in (SMALL, LARGE))
    further = (large * LARGE - small * SMALL) / (LARGE - SMALL)
    yield compared("`pm.Data`, each further replicate", LOOP, further, theirs, TARGET)
    yield compared(f"`pm.Data`, a run of {LARGE:,}", LOOP, large, theirs, TARGET)
    yield compared(f"`pm.Data`, a run of {SMALL:,}", LOOP, small, theirs)
    for label, function, count in (("centred", centred, LARGE), ("outside `pm.Data`", outside, SMALL)):
        ours = our_run(study | {"analyses": {"robust": function}}, count, warm_up=1)[0]
        yield compared(f"A DataFrame, {label}, a run of {count:,}", LOOP, ours, theirs)


if __name__ == "__main__":
    show(measure())
