import math
import subprocess
import sys

import numpy as np
import pytest

from calibrant.reports.numbers import percent, plain, to_mcse, with_mcse


@pytest.mark.parametrize(
    ("value", "mcse", "expected"),
    [
        (-0.20687, 0.006897, "−0.2069 (0.0069)"),
        (0.06, 0.0307, "0.060 (0.031)"),
        (1.23456, 0.0996, "1.23 (0.10)"),
        (-0.00001, 0.01, "0.000 (0.010)"),
        (1214.1, 798.2, "1210 (800)"),
        (0.742781, 0, "0.7428 (0)"),
        (0.742781, 1e-17, "0.742781 (1.0e−17)"),
        (3.21e12, 1.5e12, "3.2e12 (1.5e12)"),
        (2.5, math.nan, "2.5 (–)"),
        (math.nan, math.nan, "–"),
        (-math.inf, math.nan, "−∞"),
    ],
)
def test_digits_follow_the_mcse(value, mcse, expected):
    assert with_mcse(value, mcse) == expected


def test_rounding_never_costs_more_than_a_twentieth_of_the_mcse():
    rng = np.random.default_rng(0)
    for mcse in 10.0 ** rng.uniform(-12, 12, 2000):
        value = mcse * rng.normal() * 10 ** rng.uniform(-2, 3)
        assert abs(float(to_mcse(value, mcse).replace("−", "-")) - value) <= 0.051 * mcse


def test_plain_numbers_and_shares():
    assert [plain(x) for x in (12345.6, 0.25, -0.0, 1e-9)] == ["12346", "0.25", "0", "1e−9"]
    assert [percent(x) for x in (0.00004, 0.254, 0.9999, 1)] == ["0.004%", "25%", "over 99%", "100%"]


def test_it_imports_nothing_heavy():
    code = "import sys, calibrant.reports.numbers; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_tables_for_a_terminal_need_no_matplotlib(planted):
    code = (
        "import sys, calibrant; repr(calibrant.Results(sys.argv[1])); sys.exit('matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, planted({"replicates": 20}).folder]).returncode == 0
