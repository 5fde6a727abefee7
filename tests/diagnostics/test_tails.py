import numpy as np

from calibrant.diagnostics import tails


def test_a_tail_is_heavy_if_its_pareto_shape_is_above_the_limit():
    """The values are the quantiles of Pareto distributions with shapes 1 and 0.5, and of an exponential."""
    levels = (np.arange(1000) + 0.5) / 1000
    samples = np.array([1 / levels, -1 / levels, levels**-0.5, -np.log(levels)])
    assert tails.heavy_tailed(samples).tolist() == [True, True, False, False]
