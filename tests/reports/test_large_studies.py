"""The appendix stays whole and readable with long vectors, many analyses and small units."""

import math
from dataclasses import replace

import lxml.html
import numpy as np
import pytest

import calibrant
from calibrant.reports.figures.canvas import series_style
from calibrant.reports.printed import exact
from calibrant.reports.rows import blank_row

GROUPS = 33


def many_means(tmp_path, scenarios):
    study = {
        "seed": 3,
        "replicates": 12,
        "scenarios": {"n": 2 * GROUPS} | scenarios,
        "generate": {"g": f"allocate({', '.join(['1'] * GROUPS)})", "y": "poisson(means[g])"},
        "estimands": {"m": "means"},
        "analyses": {"separate": {"model": {"m": f"gamma(1, 1, size={GROUPS})", "y": "poisson(m[g])"}}},
        "preflight": "warn",
    }
    return calibrant.run(study, tmp_path, workers=1, report=False, progress=False)


@pytest.fixture(scope="module")
def one_scenario(tmp_path_factory):
    return many_means(tmp_path_factory.mktemp("run"), {"means": [list(range(1, GROUPS + 1))]})


@pytest.mark.parametrize("format", ["html", "pdf", "docx", "parts"])
def test_a_long_vector_in_one_scenario_is_written_in_every_format(one_scenario, format):
    assert calibrant.report(one_scenario, format).stat().st_size > 0


def test_each_element_is_drawn_at_its_own_position(one_scenario):
    (axes,) = one_scenario.figures()["bias-1"].axes
    points = next(line for line in axes.lines if line.get_marker() == "o")
    biases = one_scenario.summary.query("measure == 'bias'").set_index("quantity")["value"]
    np.testing.assert_allclose(points.get_xydata(), [(g, biases[f"m[{g}]"]) for g in range(GROUPS)])


@pytest.mark.parametrize("name", [{}, {"name": "flat"}], ids=["unnamed", "named"])
def test_long_vectors_are_spelt_out_once(tmp_path, name):
    results = many_means(tmp_path, name | {"means": [[1.25] * GROUPS, [2.5] * GROUPS]})
    page = lxml.html.fromstring(calibrant.report(results).read_bytes())
    for listing in page.xpath("//pre"):  # the study file
        listing.drop_tree()
    assert page.text_content().count("[1.25, 1.25") == 1
    assert "vector\u00a02" in results.as_text()


def test_many_analyses_each_have_their_own_mark():
    assert len({tuple(series_style(position).values()) for position in range(64)}) == 64


def test_a_tiny_exact_value_is_shown_unless_it_is_rounding():
    row = blank_row(("all", "main"), "effect", "mse", "all")
    assert exact(replace(row, exact=6.4e-13, mcse=2e-14)).text == "6.40e−13"
    assert exact(replace(row, exact=6.4e-13, mcse=0.02)).number == 0
    assert exact(replace(row, exact=6.4e-13, mcse=math.nan)).number == 0
