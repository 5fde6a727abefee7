"""A user's code is fingerprinted by all that it runs, and travels whole."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from calibrant import InputError
from calibrant.models.usercode import user_code
from calibrant.simulate.isolation.processes import Packer

NOTEBOOK = """
import functools, re
import numpy as np, pandas as pd
from scipy import special

TRIM, NAMES, WEIGHTS = 0.11, {"a", "b", "c"}, np.full(5000, 0.12)
TABLE, PATTERN, UNREAD = pd.DataFrame({"x": [0.13], "s": ["t"]}), re.compile("0.14"), 0.99

class Scale:
    def __init__(self, by):
        self.by = by
    def apply(self, x):
        return self.by * x * 0.15

@functools.cache
def helper(x):
    return helper(x - 1) if x else 0.16

scale = Scale(0.17)

def make(shift):
    def estimator(first, data, power=0.18, *, extra=0.19):
        inner = [scale.apply(x) for x in (TRIM, helper(2), 0.21) if x in {"p", "q", "r"}]
        return special.expit(shift), inner, NAMES, WEIGHTS, TABLE, PATTERN, data.UNREAD
    return estimator

function = functools.partial(make(0.22), 0.23, extra=0.24)
"""


def fingerprint(source):
    exec(source, names := {"__name__": "__main__"})
    return user_code(names["function"], Path()).fingerprint


def test_a_function_has_the_same_fingerprint_in_another_session():
    shown = "from calibrant.models.usercode import user_code; print(user_code(function, None).fingerprint)"
    printed = subprocess.check_output([sys.executable, "-c", f"\n\n{NOTEBOOK}\n{shown}"], text=True)
    assert printed.strip() == fingerprint(NOTEBOOK) == fingerprint(NOTEBOOK.replace("0.99", "1"))


@pytest.mark.parametrize("part", [*(f"0.{x}" for x in (*range(11, 20), *range(21, 25))), '"c"', "expit"])
def test_all_that_a_function_reads_is_in_its_fingerprint(part):
    assert fingerprint(NOTEBOOK.replace(part, "logit" if part == "expit" else "7")) != fingerprint(NOTEBOOK)


def write(folder, number):
    files = {
        "main.py": "import tools.deep as deep\nfrom loose import part\n"
        "def f():\n    import late, tools\n    return late.A, deep.B, part.C, tools.D",
        "late.py": f"A = {number}",
        "tools/__init__.py": "from .deep import B as D",
        "tools/deep.py": "from late import A as B\nfrom . import other",
        "tools/other.py": "",
        "loose/part.py": "C = 3",
        "unused.py": "",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_local_modules_travel_and_are_never_stale(tmp_path):
    codes = []
    for number in (1, 2):
        write(tmp_path / "study", number)
        codes.append(pickle.dumps(user_code("main.py:f", tmp_path / "study")))
    shutil.rmtree(tmp_path / "study")
    one, two = map(pickle.loads, codes)
    assert (one.function(), two.function()) == ((1, 1, 3, 1), (2, 2, 3, 2))
    assert one.fingerprint != two.fingerprint
    assert "unused.py" not in one.files
    assert "late" not in sys.modules


def test_a_function_from_a_local_module_travels_whole(tmp_path, monkeypatch):
    (tmp_path / "mine_alone.py").write_text("def g():\n    return 4\ndef f():\n    return g() + 1")
    monkeypatch.syspath_prepend(tmp_path)
    sent = Packer()(user_code(__import__("mine_alone").f, tmp_path))
    (tmp_path / "mine_alone.py").unlink()
    del sys.modules["mine_alone"]
    assert pickle.loads(sent).function() == 5


@pytest.mark.parametrize("source", ["def f(:", "import sys; sys.exit(0)", "import absent_helper"])
def test_a_file_that_cannot_be_imported_is_a_mistake(tmp_path, source):
    (tmp_path / "main.py").write_text(source)
    with pytest.raises(InputError, match=r"main\.py fails on import"):
        user_code("main.py:f", tmp_path).function  # noqa: B018
