"""The lines that generate an outcome and the lines that model it, for each structure of study."""

import math

from stress.generator.families import CELL_PRIORS, FAMILIES, POSITIVE_PRIORS, REAL_PRIORS, number

BASE_RATE = 0.3  # of every cell but the last, which adds `tau`
EFFECT = 0.25
TRIALS = 2  # of a binomial outcome in `cells`
HISTORY = {"events": 4, "exposure": 10, "weight": 0.5}
CURVES = {
    "power": "(z / exp({bend}))^2 / 10",
    "switch": "where(z > 0, {bend} * z, 0)",
    "saturating": "abs(z) / (exp({bend}) + abs(z))",
}


def with_keywords(line, **keywords):
    return line[:-1] + "".join(f", {key}={value}" for key, value in keywords.items()) + ")"


def write_cells(design, study):
    """One probability, event rate or hazard for each group. The effect is the last minus the first."""
    last = design.groups - 1
    generate, model = study["generate"], study["analyses"]["planned"]["model"]
    generate["site"] = f"allocate({', '.join(['1'] * design.groups)})" if last else "0*row"
    if design.allocation == "coin" and last:
        generate["site"] = f"categorical([{', '.join([f'1/{design.groups}'] * design.groups)}])"
    likelihood = {
        "bernoulli": "bernoulli({})",
        "binomial": f"binomial({TRIALS}, {{}})",
        "poisson": f"poisson({number(design.unit)} * ({{}}))",
        "exponential": "exponential({})",
    }[design.family]
    base = number(BASE_RATE * design.effect_unit)
    generate["y"] = likelihood.format(f"{base} + tau*(site == {last})")

    is_probability = design.family in ("bernoulli", "binomial")
    weights, components = [], []
    for weight, a, b in CELL_PRIORS[design.cell_prior]:
        weights.append(weight)
        components.append(f"beta({a}, {b})" if is_probability else f"gamma({a}, {number(b * design.unit)})")
    prior = components[0] if len(components) == 1 else f"mixture({weights}, [{', '.join(components)}])"
    model["p"] = with_keywords(prior, size=design.groups) if last else prior
    first = "p[0]" if last else "p"
    model["y"] = likelihood.format("p[site]" if last else "p")
    model["effect"] = f"p[{last}] - p[0]" if last else f"p - {base}"
    if design.history:
        exposure = HISTORY["exposure"]
        past = f"binomial({exposure}, {first})"
        if not is_probability:
            past = f"poisson({number(exposure * design.unit)} * {first})"
        model["past"] = with_keywords(past, observed=HISTORY["events"], weight=HISTORY["weight"])
    if design.vector_estimand and last:
        study["estimands"]["p"] = {"truth": f"[{', '.join([base] * last)}, {base} + tau]"}


def write_covariates(design, generate):
    """Add the covariates, and return how each is read."""
    count = design.covariates
    if design.covariate_form == "vector" and count > 1:
        generate["x"] = f"normal(0, 1, size={count})"
        return [f"x[{position}]" for position in range(count)]
    kinds = ["normal(0, 1)", "bernoulli(0.4)", "uniform(-1, 2)"]
    generate |= {f"x{position}": kinds[position % 3] for position in range(count)}
    return [f"x{position}" for position in range(count)]


def true_likelihood(design, terms):
    """The generating distribution, whose linear predictor adds `terms` to the intercept."""
    family = FAMILIES[design.family]
    centre, scale = location_and_scale(design)
    nuisance = number((family.nuisance or 1) * scale)
    return family.line.format(eta=" + ".join([number(centre), *terms]), nuisance=nuisance)


def location_and_scale(design):
    """The true intercept, and the unit of the linear predictor."""
    scaling = FAMILIES[design.family].scaling
    if scaling == "location":
        return 0.2 * design.unit, design.unit
    return 0.2 + (math.log(design.unit) if scaling == "log" else 0), 1.0


def write_regression(design, study):
    """Two arms, with covariates, groups and a curve in the linear predictor of any likelihood."""
    family = FAMILIES[design.family]
    centre, scale = location_and_scale(design)
    generate, model = study["generate"], study["analyses"]["planned"]["model"]
    if design.groups > 1:
        generate["site"] = f"row % {design.groups}"
    generate["arm"] = {
        "blocks": "allocate(1, 1)",
        "unequal": "allocate(1, 2)",
        "coin": "bernoulli(0.5)",
        "strata": "allocate(1, 1, strata=site)" if design.groups > 1 else "allocate(1, 1, block=4)",
    }[design.allocation]

    model["alpha"] = REAL_PRIORS[design.intercept_prior](centre, scale)
    model["effect"] = _effect_prior(design.effect_prior, scale)
    true_terms, model_terms = ["tau*arm"], ["alpha", "effect*arm"]
    for write in (_covariate_terms, _group_terms, _curve_terms):
        generated, modelled = write(design, study, scale)
        true_terms += generated
        model_terms += modelled

    nuisance = number((family.nuisance or 1) * scale)
    if family.nuisance and design.nuisance_prior != "known":
        model["sigma"] = POSITIVE_PRIORS[design.nuisance_prior](family.nuisance * scale)
        nuisance = "sigma"
    generate["y"] = true_likelihood(design, true_terms)
    model["y"] = family.line.format(eta=" + ".join(model_terms), nuisance=nuisance)

    if design.truncated and family.limit:
        side, limit = family.limit
        limits = {side: number(limit * (1 if family.scaling == "none" else design.unit))}
        generate["y"], model["y"] = (with_keywords(lines["y"], **limits) for lines in (generate, model))
    elif design.definition and design.family == "normal" and not (design.repeated or design.is_censored):
        study["estimands"]["effect"]["definition"] = "E(y, arm=1) - E(y, arm=0)"
    if design.history:
        model["past"] = f"normal(alpha, {number(scale)}, observed={number(centre + scale / 2)}, weight=0.5)"


def _effect_prior(name, scale):
    if name in REAL_PRIORS:
        return REAL_PRIORS[name](0, scale)
    return POSITIVE_PRIORS[name](scale)


def _covariate_terms(design, study, scale):
    count, model = design.covariates, study["analyses"]["planned"]["model"]
    if not count:
        return [], []
    columns = write_covariates(design, study["generate"])
    slope, prior = number(0.5 * scale / math.sqrt(count)), f"normal(0, {number(scale)})"
    generated = [f"{slope}*{column}" for column in columns]
    if design.covariate_form == "lines" or count == 1:
        model |= {f"b{position}": prior for position in range(count)}
        return generated, [f"b{position}*{column}" for position, column in enumerate(columns)]
    model["b"] = with_keywords(prior, size=count)
    if design.vector_estimand:
        study["estimands"]["b"] = {"truth": f"[{', '.join([slope] * count)}]"}
    if design.covariate_form == "vector":
        return [f"{slope}*total(x)"], ["total(b * x)"]
    if design.covariate_form == "listed":
        return generated, [f"total(b * [{', '.join(columns)}])"]
    return generated, [f"b[{position}]*{column}" for position, column in enumerate(columns)]


def _group_terms(design, study, scale):
    count, model = design.groups, study["analyses"]["planned"]["model"]
    if count == 1:
        return [], []
    spread = number(0.4 * scale)
    study["parameters"]["site_effect"] = f"normal(0, {spread}, size={count})"
    if design.group_form == "fixed":
        model["u"] = f"normal(0, {spread}, size={count})"
        return ["site_effect[site]"], ["u[site]"]
    model["spread"] = f"half_normal({spread})"
    if design.group_form == "centred":
        model["u"] = f"normal(0, spread, size={count})"
        return ["site_effect[site]"], ["u[site]"]
    model["u"] = f"normal(0, 1, size={count})"
    return ["site_effect[site]"], ["spread*u[site]"]


def _curve_terms(design, study, scale):
    if design.curve == "none":
        return [], []
    study["generate"]["z"] = "normal(0, 1)"
    study["analyses"]["planned"]["model"]["bend"] = "normal(0, 0.5)"
    term = f"{number(scale)} * {CURVES[design.curve]}"
    return [term.format(bend="0.3")], [term.format(bend="bend")]
