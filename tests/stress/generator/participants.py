"""The participants of a trial with a course: when they enter, what they get, and when their values are known.

Enrolment takes about 12 units of time. Any line may read a part of the state that `courses.py` updates.
"""

from stress.generator.families import number

ENROLMENT = 12


def span(design, length):
    """A length of time in the study's unit."""
    return number(length * design.time_unit)


def rate(design, per_unit):
    """A rate in the study's unit of time."""
    return f"{per_unit:g}/{span(design, 1)}"


def write_participants(design, study):
    study["timing"] = {"unit": "weeks", "entry": "entry", "at_entry": [], "delay": {}}
    _entry(design, study)
    _allocation(design, study)
    _delays(design, study)
    predictor = _predictor(design, study)
    if design.has_events:
        _event_time(design, study, predictor)
    else:
        _measurement(design, study, predictor)
    _exclusions(design, study)
    study["timing"] = {key: value for key, value in study["timing"].items() if value and design.has_clock}


def _entry(design, study):
    if not design.has_clock:
        return
    accrual = "poisson" if design.accrual == "none" else design.accrual
    pace, per_unit = "", design.n / ENROLMENT
    if design.adapts_accrual and accrual in ("poisson", "stepped"):
        study["state"]["pace"], pace = "1", "pace * "
    steps = f"[{rate(design, per_unit / 2)}, {rate(design, 1.5 * per_unit)}]"
    study["generate"]["entry"] = {
        "poisson": f"accrue({pace}{rate(design, per_unit)})",
        "stepped": f"accrue({pace}{steps}, cuts=[{span(design, 5)}])",
        "over": f"accrue(over={span(design, ENROLMENT)})",
        "row": f"row * {span(design, 1 / per_unit)}",
        "batches": f"floor(row / {per_unit:g}) * {span(design, 1)}",
    }[accrual]


def _allocation(design, study):
    generate, state, equal = study["generate"], study["state"], [1] * design.arms
    if design.adapts_allocation in ("shares", "best"):
        state["share"], generate["arm"] = f"shares({equal})", "categorical(share)"
        return
    if design.allocation == "coin" and design.adapts_allocation == "none":
        generate["arm"] = f"categorical(shares({equal}))"
        study["timing"]["at_entry"].append("arm")
        return
    places = ["1", "2" if design.allocation == "unequal" else "1", "1"][: design.arms]
    if design.adapts_allocation == "blocks":
        state["places"], places[1] = places[1], "places"
        if design.arms == 3:
            state["third"], places[2] = "1", "third"
    if design.allocation == "strata":
        generate["site"] = "categorical([0.5, 0.3, 0.2])"
        study["timing"]["at_entry"].append("site")
        places.append("strata=site")
    generate["arm"] = f"allocate({', '.join(places)})"


def _delays(design, study):
    generate, timing = study["generate"], study["timing"]
    if design.adapts_dose:
        study["state"]["step"], generate["dose"] = "0", "step * (arm > 0)"
    if design.delay == "column" and design.has_clock:
        generate["distance"] = "categorical([0.3, 0.4, 0.3])"
        generate["wait"] = f"{span(design, 2)} * (distance{' + dose' if design.adapts_dose else ''})"
        timing["at_entry"].append("distance")
    if design.safety:
        generate["toxic"] = "bernoulli(0.2 + 0.1*dose)" if design.adapts_dose else "bernoulli(0.2)"
        timing["delay"]["toxic"] = _delay(design, 1)


def _delay(design, length):
    return {"number": span(design, length), "column": "wait", "zero": "0"}[design.delay]


def _predictor(design, study):
    terms = ["tau*(arm == 1)"]
    if design.adapts_dose:
        terms.append("0.2*dose")
    if design.covariates:
        study["generate"]["age"] = "normal(0, 1)"
        study["timing"]["at_entry"].append("age")
        terms.append("0.4*age")
    return " + ".join(terms)


def _measurement(design, study, predictor):
    generate, delays = study["generate"], study["timing"]["delay"]
    size = ", size=2" if design.outcome == "visits" else ""
    if design.outcome == "binary" and design.latent_noise:
        generate |= {"noise": "uniform(0, 1)", "y": f"noise < 0.3 + 0.2*expit({predictor})"}
    elif design.outcome == "binary":
        generate["y"] = f"bernoulli(expit({predictor}))"
    elif design.latent_noise:
        generate |= {"noise": f"normal(0, 1{size})", "y": f"{predictor} + noise"}
    else:
        generate["y"] = f"normal({predictor}, 1{size})"
    delays["y"] = _delay(design, 3)
    if design.outcome == "visits":
        delays["y"] = f"[{span(design, 1)}, {span(design, 1)} + {delays['y']}]"
    if design.outputs:
        generate["response"] = "y[1] > y[0]" if design.outcome == "visits" else "y > 0.3"


def _event_time(design, study, predictor):
    generate, hazard = study["generate"], f"{rate(design, 0.15)} * exp(-({predictor}))"
    if design.outcome == "piecewise":
        rates = f"[{rate(design, 0.1)}, {hazard}]"
        generate["death"] = f"piecewise_exponential({rates}, cuts=[{span(design, 2)}])"
    elif design.latent_noise:
        generate |= {"noise": "exponential(1)", "death": f"noise / ({hazard})"}
    else:
        generate["death"] = f"exponential({hazard})"
    generate["lost"] = f"exponential({rate(design, 0.03)})"
    generate |= {"time": "minimum(death, lost)", "died": "death <= lost"}
    study["timing"]["events"] = {"time": "died"}
    if design.at_most:
        study["timing"]["at_most"] = span(design, 6)


def _exclusions(design, study):
    if design.rows:
        study["generate"]["eligible"] = "bernoulli(0.85)"
        study["timing"]["at_entry"].append("eligible")
    if design.missing != "none" and design.outcome in ("normal", "binary"):
        study["generate"]["gone"] = "bernoulli(0.15)"
        study["missing"] = {"y": "gone" if design.missing == "at_random" else "gone and y > 0.3"}
