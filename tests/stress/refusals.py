"""The only causes for which a generated study may be refused. Any other refusal is a finding."""

import re

# A pattern in the message, and the designs of which it can be true.
ALLOWED = [
    # `solve` is given one bracket for every study, which need not hold an answer.
    (r"no solution for `\w+` lies between", lambda design: True),
    # A power likelihood generates no data, so `sbc` has nothing to test.
    (
        r"a likelihood to a power generates no data",
        lambda design: design.weights != "none" or design.history,
    ),
    # The support of a uniform likelihood moves with its parameters, and a sampler may find no start inside
    # it.
    (r"failed on every replicate that was tried", lambda design: design.family == "uniform"),
    # An early look may see too little for a maximum of the likelihood.
    (
        r"failed on every replicate that was tried: "
        r"(not identified|no maximum|maximum on a bound|separation)",
        lambda design: design.maximises_likelihood,
    ),
    # Futures cannot follow a delay that reads both a drawn column and the state.
    (
        r"`predictive` cannot tell how the state changes `wait`",
        lambda design: design.adapts_dose and design.delay == "column",
    ),
    # An update may raise the size after a look by outcomes or the clock, when enrolment has already closed.
    (r"enrolment cannot open again", lambda design: design.adapts_size and design.has_clock),
    # A censored outcome that reads the row, as through its site, may have follow-up that is staggered.
    (r"cannot tell how long future participants are followed", lambda design: not design.has_clock),
    # The model gives no events to those outside its `rows:`, and an end by events would count theirs.
    (r"in those whom the model leaves out", lambda design: design.rows and design.has_events),
    # A population that changes from trial to trial has no limit to hold a candidate at.
    (r'refit: false|"refit": False', lambda design: design.candidate == "limit" and design.design_prior),
]


def is_allowed(design, message):
    return any(re.search(pattern, message) and applies(design) for pattern, applies in ALLOWED)
