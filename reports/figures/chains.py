"""ArviZ's plots of one fit's chains, and of the ranks of simulation-based calibration."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import arviz_plots as azp
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from ...study.language.functions import Array
from ..document import only_if
from ..rows import stem
from .canvas import label

MOST_PANELS = 12
COLUMNS, PANEL = 3, (4.0, 2.6)  # a panel's size is in inches


def chain_plots(fit: Any, estimands: Sequence[str]) -> dict[str, bytes]:
    """Return PNG files by name. Of many variables, they show the first estimands and the worst mixing."""
    elements = {
        name if variable.ndim == 2 else f"{name}[{i}]": draws
        for name, variable in fit["posterior"].data_vars.items()
        for i, draws in enumerate(np.moveaxis(np.atleast_3d(variable.values), -1, 0))
        if np.isfinite(draws).all() and np.ptp(draws) > 0
    }
    if not elements:
        return {}
    first = [name for name in elements if stem(name) in estimands][: MOST_PANELS // 3]
    with _quietly():
        worst = sorted(elements, key=lambda name: float(array_stats.ess(elements[name])))
        chosen = list(dict.fromkeys([*first, *worst]))[:MOST_PANELS]
        shown = _panels({name: elements[name] for name in elements if name in chosen}, ("chain", "draw"))
        tree = xr.DataTree.from_dict({"posterior": shown, "sample_stats": fit["sample_stats"].dataset})
        some = only_if(len(chosen) < len(elements), f" ({len(chosen)} of {len(elements)} variables)")
        divergent = f"{int(fit['sample_stats']['diverging'].sum())} divergent transitions"
        pictures = {
            "trace": _png(azp.plot_trace(tree, **_layout(len(chosen))), f"Traces, with {divergent}{some}"),
            "rank": _png(azp.plot_rank(tree, thin=True, **_layout(len(chosen))), f"Ranks by chain{some}"),
        }
        pictures["divergences"] = _png(_divergences(tree, worst), f"Draws, with {divergent} marked{some}")
    return pictures


def rank_plot(ranks: Mapping[str, Array], alpha: float, title: str) -> bytes:
    """Each quantity's ECDF minus the uniform one, as PNG. Suspect points are marked if p is below `alpha`."""
    with _quietly():
        plot = azp.plot_ecdf_pit(
            xr.DataTree.from_dict({"prior_sbc": _panels(ranks, ("replicate",))}),
            sample_dims=["replicate"],
            envelope_prob=1 - alpha,
            visuals={"p_value_text": {"text": lambda p: f"p = {p:.2g}"}},
            **_layout(len(ranks)),
        )
        return _png(plot, title)


def _divergences(tree: Any, worst: Sequence[str]) -> Any:
    """Plot each variable against the one that best tells divergent draws apart: in a funnel, the scale."""
    posterior, diverging = tree["posterior"].dataset, tree["sample_stats"]["diverging"].values
    if len(posterior) == 1:
        posterior = posterior.assign({"log density": tree["sample_stats"]["lp"]})

    def apart(name: str) -> float:
        ranks = posterior[name].values.ravel().argsort().argsort() / diverging.size
        return float(abs(ranks[diverging.ravel()].mean() - 0.5))

    focus = max(posterior, key=apart) if diverging.any() else _title(worst[0])
    focus = focus if focus in posterior else next(iter(posterior))
    return azp.plot_pair_focus(
        xr.DataTree.from_dict({"posterior": posterior, "sample_stats": tree["sample_stats"].dataset}),
        focus,
        var_names=[name for name in posterior if name != focus],
        visuals={"divergence": {"color": "C1", "alpha": 1}, "scatter": {"alpha": 0.2, "size": 6}},
        **_layout(len(posterior) - 1),
    )


def _title(name: str) -> str:
    return label(name, 2.6)


def _panels(values: Mapping[str, Array], dims: tuple[str, ...]) -> Any:
    """Make a data set with a variable for each panel. A space keeps a name from being a dimension's."""
    named = {_title(name) + only_if(name in dims, " "): (dims, value) for name, value in values.items()}
    shape = next(iter(values.values())).shape
    return xr.Dataset(named, {dim: np.arange(size) for dim, size in zip(dims, shape, strict=True)})


def _layout(panels: int) -> dict[str, Any]:
    size = max(PANEL[0] * min(panels, COLUMNS), 7), PANEL[1] * math.ceil(panels / COLUMNS) + 0.5
    return {
        "backend": "matplotlib",
        "col_wrap": COLUMNS,
        "figure_kwargs": {"figsize": size, "figsize_units": "inches", "layout": "constrained"},
    }


def _png(plot: Any, title: str) -> bytes:
    figure = plot.viz["figure"].item()
    figure.suptitle(label(title, figure.get_figwidth() * 0.7, 2))
    figure.savefig(stream := BytesIO(), format="png", dpi=100)
    plt.close(figure)
    return stream.getvalue()


@contextmanager
def _quietly() -> Iterator[None]:
    """Use the default style, open no window, and hide the warnings that a bad fit is bound to raise."""
    with matplotlib.rc_context(), plt.ioff(), warnings.catch_warnings(action="ignore"):
        matplotlib.rcdefaults()
        yield
