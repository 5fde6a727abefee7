"""A trial with a course: its analyses, looks, updates, end and outputs.

Thresholds have odd digits, so that no rule is decided by rounding error.
"""

from dataclasses import replace
from pathlib import Path

from stress.generator.features import summaries
from stress.generator.participants import rate, span, write_participants

ESTIMATOR = f"{Path(__file__).with_name('estimator.py')}:estimate"
STEPS_TO_THE_END = 4  # looks fall after 1, 2 and 3 steps


def write_course(design, study):
    study["state"] = {}
    write_participants(design, study)
    method = _method(design, design.method)
    study["level"] = design.level
    study["analyses"] = {"planned": _analysis(design, study, method)}
    _end(design, study)
    _picked_arm(design, study)
    study["scenarios"]["threshold"] = design.threshold
    study["decisions"] = {"success": _success(design, method)}
    if design.looks:
        study["looks"] = _looks(design, study, method)
    _further_decisions(design, study, method)
    _benchmark(design, study, method)
    _follower(design, study)
    _outputs(design, study)
    summaries(design, study)
    if method == "data":
        study["require"] = study.get("require", [])[:1]
    for key in ("require", "looks"):
        if study.get(key) == []:
            del study[key]


def _method(design, wanted):
    return "likelihood" if wanted == "cox" and not design.has_events else wanted


def _analysis(design, study, method):
    analysis = {}
    if method == "python":
        analysis["python"] = ESTIMATOR
    elif method != "data":
        analysis["model"] = _model(design, method)
        analysis["estimator"] = "mean" if method == "bayes" else "maximum_likelihood"
    conditions = ["eligible == 1"] * design.rows + ["not missing(y)"] * ("missing" in study)
    if conditions:
        analysis["rows"] = " and ".join(conditions)
    return analysis


def _model(design, method):
    """One parameter `mu` for each arm, and an `effect` that is above 0 where arm 1 does better than arm 0."""
    size = f"size={design.arms}"
    if method == "cox":
        strata = ", strata=site" if _has_sites(design) else ""
        return {"effect": "normal(0, 10)", "time": f"cox(-effect*(arm == 1), event=died{strata})"}
    if design.has_events:
        lines = {"mu": f"gamma(1, {span(design, 6)}, {size})", "time": "exponential(mu[arm], event=died)"}
        if design.piecewise_model:
            lines = {"early": f"gamma(1, {span(design, 6)})"} | lines
            lines["time"] = f"piecewise_exponential([early, mu[arm]], cuts=[{span(design, 2)}], event=died)"
        return lines | {"effect": "log(mu[0]/mu[1])"}
    if design.outcome == "binary":
        return {"mu": f"beta(1, 1, {size})", "y": "bernoulli(mu[arm])", "effect": "mu[1] - mu[0]"}
    lines, mean = {"mu": f"normal(0, 2, {size})"}, "mu[arm]"
    if design.covariates:
        lines["slope"], mean = "normal(0, 1)", "mu[arm] + slope*age"
    return lines | {"y": f"normal({mean}, 1)", "effect": "mu[1] - mu[0]"}


def _has_sites(design):
    return design.allocation == "strata" and design.adapts_allocation not in ("shares", "best")


def _score(design, method):
    """The evidence for arm 1, on about the scale of a normal score."""
    if method == "bayes":
        return "3*estimate(effect)" if design.outcome != "binary" else "6*estimate(effect)"
    if method != "data":
        return "estimate(effect)/se(effect)" if method == "python" else "z(effect)"
    if design.has_events:
        among = ", among=arm < 2" if design.arms == 3 else ""
        return f"-logrank(time, died, arm{among}{', strata=site' if _has_sites(design) else ''})"
    y = "y[1]" if design.outcome == "visits" else "y"
    return f"(sum({y}, among=arm == 1) - sum({y}, among=arm == 0))/sqrt(1 + {_number_due(design, y)})"


def _number_due(design, column):
    return f"count(not pending({column}))" if design.has_clock else "count()"


def _step(design, counting):
    """The count, or the time, from one look to the next."""
    if counting == "clock":
        return 3 * design.time_unit
    outcomes_per_step = 8 if design.has_events else 4
    return design.n // {"participants": 4, "condition": 12, "outcomes": outcomes_per_step}[counting]


def _counted(design, wanted):
    """The way of counting that is used. Without a clock, only entries can be counted."""
    return wanted if design.has_clock or wanted == "condition" else "participants"


def _counting_key(design, counting):
    outcome = "died" if design.has_events else "y"
    subject = {"condition": "arm == 1", "outcomes": outcome, "clock": "clock"}.get(counting)
    return {"counting": subject} if subject else {}


def _at(design, counting, steps):
    count = steps * _step(design, counting)
    return float(f"{count:.12g}") if counting == "clock" else int(count)


def _end_countings(design):
    if design.end_counting == "none":
        return ["participants"] if design.adapts_size else []
    several = {
        "as_looks": [design.counting],
        "either": ["outcomes", ("clock", "participants")[design.seed % 2]],
    }
    wanted = several.get(design.end_counting, [design.end_counting])
    return list(dict.fromkeys(_counted(design, counting) for counting in wanted))


def _end(design, study):
    ends, last_look = [], max(design.looks, 1)
    for counting in _end_countings(design):
        steps = {"at_a_look": last_look, "between_looks": last_look - 0.5}.get(
            design.end_falls, STEPS_TO_THE_END
        )
        at = _at(design, counting, steps)
        if design.end_falls == "never":
            at = _at(design, counting, 20) if counting == "clock" else design.n
        ends.append({"at": at, **_counting_key(design, counting)})
    if design.adapts_size:
        study["state"]["target"], ends[0]["at"] = str(ends[0]["at"]), "target"
    if ends:
        study["end"] = ends if len(ends) > 1 else ends[0]


def _bound(design, is_final):
    """The value above which the score is a success."""
    if design.bounds == "fixed" or not design.looks:
        return "threshold + 0.0137" if is_final else "1.2137"
    if design.bounds == "indexed":
        return f"{[1.5137, 1.3137, 1.1137, 0.9137][-design.looks - 1 :]}[look]"
    counting = _counted(design, design.counting)
    counts_alike = (_end_countings(design) or ["participants"]) == [counting] != ["clock"]
    can_move = design.adapts_size or design.early_stop == "follow_up" or design.prediction != "none"
    if counts_alike and design.end_falls == "after_looks" and not can_move:
        return f"{design.bounds}(0.2)"
    fractions = [(look + 1) / STEPS_TO_THE_END for look in range(design.looks)]
    return f"{design.bounds}(0.2, information={[*fractions, 1]})"


def _success(design, method, is_final=True):
    if method == "bayes" and (design.bounds == "fixed" or design.prediction != "none"):
        return f"P(effect > 0) > {'threshold - 0.0137' if is_final else 0.8713}"
    return f"{_score(design, method)} > {_bound(design, is_final)}"


def _looks(design, study, method):
    counting = _counted(design, design.counting)
    counts = [_at(design, counting, steps + 1) for steps in range(design.looks)]
    at = {"from": counts[0], "to": counts[-1], "by": counts[0]} if design.look_range else counts
    look = {"at": at, **_counting_key(design, counting)}
    updates = _updates(design, study, method)
    if updates:
        look["update"] = updates
    return [look | _stops(design, method)]


def _stops(design, method):
    stops, promising = {}, _success(design, method, is_final=False)
    prediction = design.prediction if method == "bayes" else "none"
    if prediction in ("enrolled", "both"):
        stops["enough"] = {"if": "predictive(success, n=count()) > 0.7137", "then": "follow_up"}
    elif design.early_stop != "none":
        name = "success" if design.early_stop == "conclude" else "enough"
        stops[name] = {"if": promising, "then": design.early_stop}
    if design.safety:
        stops["harm"] = {"if": f"sum(toxic) > 1.537 + 0.3*{_number_due(design, 'toxic')}", "then": "abandon"}
    hopeless = f"{_score(design, method)} < -0.7137"
    if prediction in ("full", "both"):
        hopeless = "predictive(success) < 0.1137"
    elif method == "bayes" and design.futility == "below":
        hopeless = "P(effect > 0) < 0.2137"
    if design.futility != "none" or prediction in ("full", "both") or not stops:
        stops["futility"] = hopeless
        if design.non_binding or design.explicit_stops:
            stops["futility"] = {"if": hopeless, "then": "abandon", "binding": not design.non_binding}
    return stops


def _updates(design, study, method):
    state, score = study["state"], _score(design, method)
    is_ahead = f"{score} > 0.0137"
    weights = ", ".join(["1", f"2*expit({score})", "1"][: design.arms])
    if design.rows and state:  # each look changes whom the next one analyses
        state["wider"], planned = "0", study["analyses"]["planned"]
        planned["rows"] = planned["rows"].replace("eligible == 1", "(eligible == 1 or wider == 1)")
    updates = {
        "wider": "1 - wider",
        "share": f"shares([{weights}], at_least=0.2)",
        "places": f"where({is_ahead}, 2, 1)",
        "third": f"third and not ({is_ahead})",
        "pace": f"where({is_ahead}, 2, 0.6*pace)",
        "step": f"minimum(step + ({is_ahead}), 2)",
        "target": f"target * where({is_ahead}, 0.8, 1.25)",
        "chosen": "argmax(estimate(mu))",
    }
    if design.adapts_allocation == "best" and method == "bayes":
        state["open"] = str([1] * design.arms)
        is_best = f"P(mu == {'smallest' if design.has_events else 'largest'}(mu, among=open))"
        updates = {"open": f"open and {is_best} >= 0.0713"} | updates
        updates["share"] = f"shares({is_best}, among=open, at_least=0.1)"
    return {name: line for name, line in updates.items() if name in state}


def _picked_arm(design, study):
    if design.picks_arm and design.method == "bayes" and design.outcome in ("normal", "visits"):
        study["state"]["chosen"] = "0"
        study["estimands"]["picked"] = {"truth": "tau*(chosen == 1)"}
        study["analyses"]["planned"]["model"]["picked"] = "mu[chosen]"


def _further_decisions(design, study, method):
    stops = study.get("looks", [{}])[0]
    if "enough" in stops:
        study["decisions"]["reversal"] = "enough and not success"
    if design.more_decisions:
        study["decisions"]["ahead"] = f"{_score(design, method)} > 0.0137"
    if design.predict_with and design.prediction != "none" and method == "bayes" and design.looks:
        lines = _model(replace(design, piecewise_model=not design.piecewise_model), method)
        del lines["effect"]
        study["analyses"]["planned"]["predict_with"] = lines


def _another_analysis(design, study, method):
    analysis = _analysis(design, study, method)
    if "picked" in study["estimands"]:
        analysis["estimands"] = ["effect"]
    return analysis | {"decisions": {"success": f"{_score(design, method)} > threshold + 0.0137"}}


def _benchmark(design, study, method):
    """The same analysis with no looks, or with a look and an end of its own."""
    if design.benchmark == "none":
        return
    benchmark = _another_analysis(design, study, method) | {"looks": []}
    if design.benchmark == "own_looks":
        benchmark["looks"] = [{"at": "n/2", "futility": f"{_score(design, method)} < 0.0137"}]
        benchmark["end"] = {"at": "3*n/4"}
    if "reversal" in study["decisions"]:
        study["analyses"]["planned"]["decisions"] = {"reversal": study["decisions"].pop("reversal")}
    study["analyses"]["benchmark"] = benchmark


def _follower(design, study):
    if design.follower == "none":
        return
    method = _method(design, design.follower)
    follower = _another_analysis(design, study, method) | {"follows": "planned"}
    if design.more_decisions:
        follower["decisions"]["ahead"] = f"{_score(design, method)} > 0.0137"
    study["analyses"]["follower"] = follower


def _outputs(design, study):
    if not design.outputs:
        return
    outputs = {} if design.has_events else {"responders": "sum(response)"}
    if design.has_clock and not design.has_events:
        outputs["waiting"] = "count(pending(response))"
    outputs["sizes"] = f"[{', '.join(f'count(arm == {arm})' for arm in range(design.arms))}]"
    if design.has_events:
        outputs |= {"deaths": "count(died)", "exposure": f"sum(time * {rate(design, 1)})"}
    if "step" in study["state"]:
        outputs["last_step"] = "step"
    study["outputs"] = outputs
