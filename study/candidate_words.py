"""What a propensity candidate does, and whom its estimate is about, in words for a reader."""

from .schema import Candidate

_TARGETS = {
    "ate": "everyone",
    "att": "the treated",
    "atc": "the controls",
    "overlap": "the overlap population",
}
_MEMBERS = {**_TARGETS, "ate": "those", "overlap": "those in the overlap population"}


def score_in_words(candidate: Candidate) -> str:
    """Where the candidate's scores come from."""
    if candidate.probability:
        return "the study states the probability"
    if not candidate.refit:
        return "the regression is held at the coefficients that it converges to"
    model = "an unpenalised logistic regression"
    if candidate.method == "entropy":
        model = "entropy weights that balance the terms exactly"
    elif candidate.learner:
        name = candidate.learner if isinstance(candidate.learner, str) else "the study's own learner"
        options = ", ".join(f"{key}={value!r}" for key, value in candidate.options.items())
        model = f"{name}({options})" if options else name
    folds = f" and cross-fitted in {candidate.folds} folds" if candidate.folds else ""
    return f"{model}, refitted to every data set{folds}"


def steps_in_words(candidate: Candidate) -> list[str]:
    """What the candidate does with its scores, in order, beyond weighting by their inverse."""
    steps = []
    if candidate.trim:
        steps.append(f"scores outside {_trim_range(candidate)} are left out")
    if candidate.strata:
        steps.append(f"the arms are compared within {candidate.strata} strata of the score")
    if candidate.match:
        caliper = candidate.match.caliper
        within = f", within {caliper:g} SDs of its logit" if caliper else ""
        steps.append(f"1:{candidate.match.ratio} nearest neighbours are matched on the score{within}")
    if candidate.censoring is not None:
        steps.append("those with an outcome are weighted by their inverse chance of having one")
    if candidate.outcome is not None:
        steps.append("a regression of the outcome in each arm makes the estimate doubly robust")
    return steps


def about_whom(candidate: Candidate, target: str) -> str | None:
    """Whom the estimate is about, if trimming or matching can make that less than the whole target."""
    conditions = []
    if candidate.trim and (candidate.trim, target) not in (("treated", "att"), ("control", "atc")):
        conditions.append(f"whose score is within {_trim_range(candidate)}")
    if candidate.match:
        conditions.append("who find a match" + (" within the caliper" if candidate.match.caliper else ""))
    if not conditions:
        return None
    return f"the estimate is about {_MEMBERS[target]} {' and '.join(conditions)}"


def why_no_limit(candidate: Candidate) -> str | None:
    """Why the candidate has no population balance, and so flag rates that are unclassified."""
    if candidate.learner:
        return "a learner has no known population limit, so its flag rates are unclassified"
    if candidate.match:
        return "matching has no population limit, so its flag rates are unclassified"
    return None


def standard_error_in_words(candidate: Candidate, is_fixed: bool) -> str:
    """What the candidate's standard error allows for. `is_fixed` says whether `se: fixed` applies to it."""
    fits_score = candidate.fit is not None and candidate.refit and not candidate.learner
    estimated = {
        "the fitted score": fits_score and candidate.method == "logistic",
        "the balance conditions": candidate.method == "entropy",
        "each stratum's share of treated": candidate.strata is not None,
        "the model of censoring": candidate.censoring is not None,
    }
    allowed_for = [] if is_fixed else [part for part, applies in estimated.items() if applies]
    if candidate.match:
        allowed_for.append("the matched sets")
    if candidate.outcome is not None:
        allowed_for.append("the regressions of the outcome")
    if not allowed_for:
        return "a sandwich that takes the weights as known"
    known = ", and takes the learner's scores as known" if candidate.learner else ""
    listed = " and ".join(filter(None, [", ".join(allowed_for[:-1]), allowed_for[-1]]))
    return f"a sandwich that allows for {listed}{known}"


def _trim_range(candidate: Candidate) -> str:
    if isinstance(candidate.trim, tuple):
        return f"{candidate.trim[0]:g} to {candidate.trim[1]:g}"
    return f"the range of the {'treated' if candidate.trim == 'treated' else 'controls'}"
