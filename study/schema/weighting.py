"""The keys of a propensity check and of its candidates."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    JsonValue,
    PlainSerializer,
    PlainValidator,
)

from ..errors import mistake
from .values import (
    AnyCase,
    Expression,
    Limit,
    Lines,
    Names,
    Section,
    Whole,
    Words,
    code_name,
    in_lower_case,
)


def _learner(value: Any) -> str | Callable[..., Any]:
    if callable(value) or isinstance(value, str):
        return value  # type: ignore[no-any-return]
    raise mistake("`learner` is not a name", "name a scikit-learn classifier, or write file.py:function")


def _trim(value: Any) -> tuple[float, float] | str:
    if in_lower_case(value) in ("treated", "control"):
        return str(in_lower_case(value))
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    if is_pair and all(type(limit) in (int, float) for limit in value) and 0 <= value[0] < value[1] <= 1:
        return float(value[0]), float(value[1])
    hint = "write it as [0.1, 0.9], or as `treated` or `control` for the range of that arm's scores"
    raise mistake("`trim` is not a lower and a higher score", hint)


Learner = Annotated[
    str | Callable[..., Any],
    PlainValidator(_learner, json_schema_input_type=str),
    PlainSerializer(code_name, return_type=str),
]
Trim = Annotated[
    tuple[float, float] | str,
    PlainValidator(_trim, json_schema_input_type=tuple[float, float] | Literal["treated", "control"]),
    PlainSerializer(lambda value: value),
]


class Match(Section):
    """Nearest neighbours on the score, without replacement."""

    ratio: Whole = Field(1, ge=1, le=100, description="The matches sought for each of the target's arm.")
    caliper: Limit | None = Field(None, gt=0, description="The widest gap, in SDs of the score's logit.")


class Candidate(Section):
    fit: Words | dict[str, Words] | None = Field(None, description="The terms of the score's model.")
    method: Annotated[Literal["logistic", "entropy"], AnyCase] = "logistic"
    learner: Learner | None = Field(None, description="A scikit-learn classifier, or file.py:function.")
    options: dict[str, JsonValue] = Field({}, description="The learner's keyword arguments.")
    folds: Whole | None = Field(None, ge=2, le=100, description="Cross-fit the score in this many folds.")
    trim: Trim | None = Field(None, description="Leave out scores beyond two limits, or an arm's range.")
    match: Match | None = None
    strata: Whole | None = Field(None, ge=2, le=100, description="Strata at quantiles of the score.")
    censoring: Words | None = Field(None, description="Terms of a model of who has an outcome.")
    outcome: Words | None = Field(None, description="Terms of each arm's regression of the outcome.")
    refit: bool = Field(True, description="If false, the coefficients are held at their limit.")
    probability: Expression | None = Field(None, description="A stated probability of treatment.")
    numerator: Words | dict[str, Words] | None = Field(None, description="Terms of a stabilising model.")
    truncate: tuple[float, float] | None = Field(None, description="Quantiles at which weights are cut.")
    rows: Expression | None = Field(None, description="Who is analysed, in place of the weighting's rows.")
    se: Annotated[Literal["estimated", "fixed"], AnyCase] | None = None


class Weighting(Section):
    treatment: Names
    target: Annotated[Literal["ate", "att", "atc", "overlap"], AnyCase] = "ate"
    balance: Words | dict[str, Words] | None = None
    sd: Annotated[Literal["marginal", "pooled", "treated", "control", "none"], AnyCase] = "marginal"
    se: Annotated[Literal["estimated", "fixed"], AnyCase] = "estimated"
    rows: Expression | None = None
    structural_zeros: bool = False
    candidates: dict[str, Candidate] = {}
    diagnostics: Lines = {}
    flags: Lines = {}
