"""Wall seconds of each shipped example on all cores, with its appendix. Name examples to time only those."""

import sys
import tempfile
import time

from timing import CALIBRANT, empty_caches, example, printed, wall

import calibrant

# These fit by NUTS, for which ten times the usual size takes many minutes.
USUAL_SIZE_ONLY = ("basket", "cluster", "demo", "emax")


def measure(name: str, caches: dict[str, str]) -> str:
    command = [CALIBRANT, "run", example(name), "--replicates"]
    seconds = [wall(*command, 100, **caches) for _ in ("cold", "warm")]
    seconds += printed(sys.executable, __file__, "--python", name, one_thread=False, **caches)
    cells = [name, *(f"{each:.1f}" for each in seconds)]
    if name in USUAL_SIZE_ONLY:
        return f"| {' | '.join(cells)} | | |"
    many = 10 * calibrant.load(example(name)).replicates
    return f"| {' | '.join(cells)} | {many:,} | {wall(*command, many, **caches):.1f} |"


def in_python(name: str) -> float:
    """A second call, as in a notebook."""
    for replicates in (2, 100):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            calibrant.run(example(name), folder, replicates=replicates, progress=False)
    return time.perf_counter() - began


if __name__ == "__main__":
    if sys.argv[1:2] == ["--python"]:
        print(in_python(sys.argv[2]))
    else:
        for name in sys.argv[1:] or sorted(path.stem for path in example("demo").parent.glob("*.yaml")):
            with empty_caches() as caches:
                print(measure(name, caches), flush=True)
