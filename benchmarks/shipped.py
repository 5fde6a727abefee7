"""Wall seconds of each shipped example on all cores, with its appendix. Name examples to time only those."""

import sys
import tempfile
import time

from timing import CALIBRANT, empty_caches, example, printed, wall

import calibrant

SMALL, LARGE = 100, 1000


def measure(name: str, caches: dict[str, str]) -> str:
    """Time a small run with nothing compiled, the same again, the same in Python, and ten times as many."""
    command = [CALIBRANT, "run", example(name), "--replicates"]
    seconds = [wall(*command, SMALL, **caches) for _ in ("cold", "warm")]
    seconds += printed(sys.executable, __file__, "--python", name, one_thread=False, **caches)
    seconds.append(wall(*command, LARGE, **caches))
    return f"| {name} | {' | '.join(f'{each:.1f}' for each in seconds)} |"


def in_python(name: str) -> float:
    """A second call, as in a notebook."""
    for replicates in (2, SMALL):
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
