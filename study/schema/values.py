"""The types of the values in a study file, and the spellings that each accepts."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)

from ..errors import mistake
from ..language.distributions import by_position
from ..language.expression import Node, is_name, parse, text


def _spelt(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelt, value))}]"
    if not isinstance(value, str | int | float):
        hint, python_hint = (
            "write it on the same line, after the colon",
            'write a string, as in "normal(0, 1)"',
        )
        raise mistake("an expression is needed here", hint, python_hint=python_hint)
    return str(value)


def _identifier(name: str) -> str:
    if not is_name(name):
        raise mistake(f"`{name}` cannot be a name", "use letters, digits and underscores, and a letter first")
    return name


def _code(value: Any) -> str | Callable[..., Any]:
    if callable(value) or (isinstance(value, str) and ".py:" in value):
        return value  # type: ignore[no-any-return]
    raise mistake(f"`{value}` does not name a function", "write file.py:function")


def code_name(code: str | Callable[..., Any]) -> str:
    return code if isinstance(code, str) else f"<python>.py:{getattr(code, '__name__', 'function')}"


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise mistake("a number is needed here, not true or false", "write the number")
    return value


def in_lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Expression = Annotated[
    Node,
    PlainValidator(lambda value: by_position(parse(_spelt(value)))),
    PlainSerializer(text, return_type=str),
    WithJsonSchema({"type": ["string", "number", "array", "boolean"]}),
]
Code = Annotated[
    str | Callable[..., Any],
    PlainValidator(_code),
    PlainSerializer(code_name, return_type=str),
    WithJsonSchema({"type": "string", "pattern": r"\.py:"}),
]
Identifier = Annotated[str, AfterValidator(_identifier)]
Words = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float)]
Names = Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=str | list[str])]
Whole = Annotated[int, BeforeValidator(_not_boolean)]
Limit = Annotated[float, BeforeValidator(_not_boolean)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Lines = dict[Identifier, Expression]
BlankCodes = Annotated[
    list[Limit | str], BeforeValidator(as_list, json_schema_input_type=float | str | list[float | str])
]
AnyCase = BeforeValidator(in_lower_case)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
