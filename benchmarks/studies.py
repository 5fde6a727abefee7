"""The studies that the benchmarks time, beside the shipped examples."""

SUCCESS = {"success": "P(effect > 0) > 0.975"}
SAMPLER = {"chains": 4, "draws": 1000, "tune": 400, "target_accept": 0.8}  # every peer's too


def study(scenarios: dict, generate: dict, estimands: dict, model: dict, **more: object) -> dict:
    analyses = {"planned": {"model": model, **more}}
    return {
        "seed": 1,
        "scenarios": scenarios,
        "generate": generate,
        "estimands": estimands,
        "analyses": analyses,
    }


def normal(sd: str = "4", **priors: str) -> dict:
    """Shrinkage under a sceptical prior, at two sizes and two effects."""
    generate = {"arm": "allocate(1, 1)", "y": "normal(10 + tau*arm, 4)"}
    model = {"baseline": "normal(0, 1000)", "effect": "normal(0, 2)", **priors}
    model["y"] = f"normal(baseline + effect*arm, {sd})"
    estimands = {"effect": {"truth": "tau", "definition": "E(y, arm=1) - E(y, arm=0)"}}
    return study({"n": [100, 400], "tau": [0, 1.5]}, generate, estimands, model) | {"decisions": SUCCESS}


def logistic(n: int = 200, covariates: int = 3, **more: object) -> dict:
    """A treatment, normal covariates and one binary covariate, under Student t priors."""
    names = [f"x{i + 1}" for i in range(covariates)]
    slopes = [0.6, -0.4, *[0.1] * (covariates - 3), 0.3]
    generate = (
        {"arm": "allocate(1, 1)"} | dict.fromkeys(names, "normal(0, 1)") | {names[-1]: "bernoulli(0.5)"}
    )
    truth = " + ".join(f"{slope}*{name}" for slope, name in zip(slopes, names, strict=True))
    generate["y"] = f"bernoulli(expit(-1 + 0.5*arm + {truth}))"
    model = dict.fromkeys(("a", "effect"), "student_t(3, 0, 2.5)") | {
        "b": f"student_t(3, 0, 2.5, size={covariates})"
    }
    model["y"] = (
        f"bernoulli(expit(a + effect*arm + {' + '.join(f'b[{i}]*{x}' for i, x in enumerate(names))}))"
    )
    return study({"n": n}, generate, {"effect": 0.5}, model, **more) | {"decisions": SUCCESS}


def multilevel() -> dict:
    """Twenty sites of 50, with a continuous covariate, so that no rows are alike."""
    generate = {"site": "row // 50", "arm": "allocate(1, 1)", "x": "normal(0, 1)"}
    generate["y"] = "bernoulli(expit(-1 + 0.5*arm + 0.6*x + u[site]))"
    model = dict.fromkeys(("a", "effect", "b"), "normal(0, 2)")
    model |= {"spread": "half_normal(1)", "z": "normal(0, 1, size=20)"}
    model["y"] = "bernoulli(expit(a + effect*arm + b*x + spread*z[site]))"
    data = study({"n": 1000}, generate, {"effect": 0.5}, model, sampler=SAMPLER)
    return data | {"parameters": {"u": "normal(0, 0.5, size=20)"}, "decisions": SUCCESS}


def basket() -> dict:
    """Five baskets of 25, in the non-centred form."""
    model = {"mu": "normal(-1.3, 2)", "spread": "half_normal(1)", "z": "normal(0, 1, size=5)"}
    model |= {"p": "expit(mu + spread*z)", "y": "bernoulli(p[basket])"}
    generate = {"basket": "allocate(1, 1, 1, 1, 1)", "y": "bernoulli(rates[basket])"}
    scenarios = {"n": 125, "rates": [[0.2, 0.2, 0.2, 0.35, 0.4]]}
    data = study(scenarios, generate, {"p": "rates"}, model, sampler=SAMPLER)
    return data | {"decisions": {"go": "P(p > 0.2) > 0.95"}}


def borrowing(**more: object) -> dict:
    """The logistic study, with a robust mixture prior on its intercept."""
    data = logistic(**more)
    data["analyses"]["planned"]["model"]["a"] = "mixture([0.8, 0.2], [normal(-1, 0.25), normal(-1, 2)])"
    return data


def with_looks(data: dict) -> dict:
    """Two interim looks, at which about one trial in ten stops."""
    return data | {"looks": [{"at": ["n/2", "3*n/4"], "success": "P(effect > 0) > 0.995"}]}
