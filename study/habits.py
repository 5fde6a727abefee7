"""Hints for what users of brms, Stan, Bambi and PyMC write out of habit, with the spelling that works."""

import re
from itertools import combinations

_NAME = r"[^\W\d]\w*"
MOST_CROSSED = 4  # variables in a term such as a*b*c, which stands for 2^k - 1 terms
LONGEST_FORMULA = 500  # characters; a longer one gets the general example

_SPELLINGS = {
    **dict.fromkeys(("gaussian", "dnorm"), "normal(mean, sd)"),
    **dict.fromkeys(("student", "studentt"), "student_t(df, mean, scale)"),
    **dict.fromkeys(("negbinomial", "neg_binomial_2", "negativebinomial"), "negative_binomial(mean, shape)"),
    **dict.fromkeys(("cumulative", "orderedlogistic"), "ordered_logistic(eta, cutpoints)"),
    **dict.fromkeys(("inv_gamma", "inversegamma"), "inverse_gamma(shape, scale)"),
    "std_normal": "normal(0, 1)",
    "cauchy": "student_t(1, mean, scale), or half_cauchy(scale) for an SD",
    "bernoulli_logit": "bernoulli(expit(eta))",
    "binomial_logit": "binomial(trials, expit(eta))",
    "poisson_log": "poisson(exp(eta))",
    "phi": "normal_cdf(z)",
    "i": "the term alone, as in b*x^2",
    **dict.fromkeys(
        ("factor", "as_factor"), "a vector of coefficients that the column indexes, as in b[arm]"
    ),
    "offset": "the term alone, as in exp(eta + log(time))",
}
_KEYWORDS = {
    "mu": "mean", "loc": "mean", "sigma": "sd", "nu": "df", "lam": "rate", "shape": "size", "dims": "size",
    "lb": "lower", "ub": "upper",
}  # fmt: skip
_KEYS = {
    "family": "the likelihood is a line of `model:`, such as `y: normal(a + effect*arm, sigma)`",
    "prior": "each prior is a line of `model:`, such as `effect: normal(0, 2)`",
    "iter": "write `sampler: {draws: 1000, tune: 1000}`; `draws` leaves out the warm-up",
    "warmup": "write `sampler: {tune: 1000}`",
    **dict.fromkeys(("adapt_delta", "control"), "write `sampler: {target_accept: 0.99}`"),
    "chains": "write `sampler: {chains: 4}`",
}
_KEYS["priors"] = _KEYS["prior"]
_GROUP_TERM = re.compile(rf"\(\s*[01]\b[^|()]*\|\|?\s*({_NAME})\s*\)")


def function_hint(name: str) -> str | None:
    """What to write in place of another package's function or family, if it is one."""
    spelling = _SPELLINGS.get(name.lower())
    return f"write {spelling}" if spelling else None


def family_hint(name: str) -> str | None:
    """What to write in place of a brms family that stands alone, as in `y: gaussian`."""
    return function_hint(name) if name in ("gaussian", "student", "negbinomial") else None


def keyword_hint(keyword: str, allowed: list[str]) -> str | None:
    """What another package's name for an argument is called here, if this function has that argument."""
    return f"write `{_KEYWORDS[keyword]}=`" if _KEYWORDS.get(keyword) in allowed else None


def key_hint(key: str, value: object) -> str | None:
    """Where an argument of `brm` belongs, if this unknown key of an analysis is one."""
    return formula_hint(str(value)) or formula_hint(key) or _KEYS.get(key)


def token_hint(token: str, source: str) -> str | None:
    """What to write, if an expression stops at a `token` of a formula or of a call such as `np.exp(x)`."""
    source = source[:LONGEST_FORMULA]
    if token == "~":
        return formula_hint(source)
    if token == ":":
        interaction = re.search(rf"\b{_NAME}(\s*:\s*{_NAME})+", source)
        if interaction:
            product = re.sub(r"\s*:\s*", "*", interaction[0])
            return f"an interaction is a product with a coefficient of its own: write b*{product}"
    if token == "|":
        grouping = _GROUP_TERM.search(source)
        if grouping:
            return _group_hint(grouping[1])
    if token == ".":
        call = re.search(rf"\b(?:np|numpy|pm|pm\.math|pt|math|rng)\.({_NAME})\(", source)
        if call:
            return function_hint(call[1]) or f"functions have no prefix here: write {call[1].lower()}(...)"
    return None


def formula_hint(written: str) -> str | None:
    """The lines of a `model:` that say what a regression formula does, or None if this is no formula."""
    formula = re.fullmatch(rf"\s*(?:bf\(\s*)?({_NAME})[^~]*~(.+)", written[:LONGEST_FORMULA], re.DOTALL)
    if formula is None:
        return None
    outcome, right_side = formula[1], formula[2].strip()
    if re.fullmatch(rf"{_NAME}\([^()]*,.*\);?", right_side):  # Stan's `y ~ normal(mu, sigma)`
        return f"write `{outcome}: {right_side.removesuffix(';')}`"
    groups = _GROUP_TERM.findall(right_side)
    terms = _terms(_GROUP_TERM.sub("1", right_side)) if len(written) <= LONGEST_FORMULA else None
    if terms is None:
        example = f"`{outcome}: normal(a + effect*arm, sigma)`"
        return f"`model:` takes no formula: give each coefficient a prior, and then a line such as {example}"
    coefficients = [f"b_{'_'.join(term)}" for term in terms]
    products = ["*".join([coefficient, *term]) for coefficient, term in zip(coefficients, terms, strict=True)]
    mean = " + ".join(["a", *products, *(f"u_{group}[{group}]" for group in groups)])
    hint = (
        f"`model:` takes no formula: give priors to {', '.join(['a', *coefficients])} and sigma, as in "
        f"`a: normal(0, 10)`, and then write `{outcome}: normal({mean}, sigma)` or another family"
    )
    return "; ".join([hint, *map(_group_hint, groups)])


def _terms(right_side: str) -> list[tuple[str, ...]] | None:
    """The variables of each term, with `a*b` as `a + b + a:b`. None unless the terms are plain columns."""
    terms: list[tuple[str, ...]] = []
    for term in "".join(right_side.split()).split("+"):
        if re.fullmatch(rf"{_NAME}(:{_NAME})*", term):
            terms.append(tuple(term.split(":")))
        elif re.fullmatch(rf"{_NAME}(\*{_NAME}){{1,{MOST_CROSSED - 1}}}", term):
            crossed = term.split("*")
            terms += [part for order in range(len(crossed)) for part in combinations(crossed, order + 1)]
        elif term != "1":
            return None
    return list(dict.fromkeys(terms))


def _group_hint(group: str) -> str:
    return (
        f"an intercept for each {group} is u_{group}[{group}], with `sd_{group}: half_normal(1)` and "
        f"`u_{group}: normal(0, sd_{group}, size=10)` if there are 10, numbered from 0"
    )
