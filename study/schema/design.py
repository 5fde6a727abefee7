"""The keys that say when a trial looks at its data, and when it ends."""

from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
)

from ..language.expression import Node
from .values import AnyCase, Expression, Lines, Names, Section, Words, as_list

_COUNTING = (
    "An event indicator, a delayed column, `clock`, or a condition known at entry; by default participants."
)


class Stop(Section):
    """A stopping rule: its condition, and what a stop does to the decisions."""

    model_config = ConfigDict(serialize_by_alias=True)
    condition: Expression = Field(alias="if")
    then: Annotated[Literal["conclude", "abandon", "follow_up"], AnyCase] | None = Field(
        None,
        description="`conclude` takes the decisions on the look's fit, `abandon` takes none, and `follow_up` "
        "ends enrolment and takes them at the end.",
    )
    binding: bool = Field(True, description="If false, the plan is also simulated with this rule ignored.")


class Steps(Section):
    """Evenly spaced looks."""

    model_config = ConfigDict(serialize_by_alias=True)
    first: Expression = Field(alias="from")
    to: Expression
    by: Expression

    @property
    def nodes(self) -> list[Node]:
        return [self.first, self.to, self.by]


def _as_counts(value: Any) -> Any:
    return value if isinstance(value, dict) else as_list(value)


def _as_stop(value: Any) -> Any:
    return value if isinstance(value, dict) else {"if": value}


class Look(Section):
    """Interim analyses: where they fall, and any number of named stopping rules."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[
        str, Annotated[Stop, BeforeValidator(_as_stop, json_schema_input_type=Stop | Expression)]
    ]
    at: Annotated[
        Annotated[Annotated[list[Expression], Field(min_length=1)], Tag("list")]
        | Annotated[Steps, Tag("range")],
        Discriminator(lambda value: "range" if isinstance(value, dict | Steps) else "list"),
        BeforeValidator(_as_counts, json_schema_input_type=Expression | list[Expression] | Steps),
        Field(description="The counts at which looks fall."),
    ]
    counting: Expression | None = Field(None, description=_COUNTING)
    update: Lines = Field({}, description="New values of the state, from top to bottom.")

    @property
    def counts(self) -> list[Node]:
        """The expressions that say where the looks fall."""
        return self.at.nodes if isinstance(self.at, Steps) else self.at

    @property
    def stops(self) -> dict[str, Stop]:
        """The stopping rules by name, in the order in which they are judged."""
        return self.__pydantic_extra__

    @property
    def rules(self) -> dict[str, Node]:
        """The condition of each stopping rule."""
        return {name: stop.condition for name, stop in self.stops.items()}


class End(Section):
    """One way for a trial to end."""

    at: Expression
    counting: Expression | None = Field(None, description=_COUNTING)


Looks = Annotated[list[Look], BeforeValidator(as_list, json_schema_input_type=Look | list[Look])]
Ends = Annotated[list[End], BeforeValidator(as_list, json_schema_input_type=End | list[End])]


class Timing(Section):
    """When a participant's values become known."""

    unit: Words = Field("", description="Of every time, such as months.")
    entry: str | None = Field(None, description="The column of entry times, which must not decrease.")
    at_entry: Names = Field([], description="The drawn columns that are known at entry.")
    delay: dict[str, Expression] = Field({}, description="For a column, how long after entry it is known.")
    events: dict[str, str] = Field({}, description="For a time since entry, its event indicator.")
    at_most: Expression | None = Field(None, description="The longest that anyone's event time is followed.")
