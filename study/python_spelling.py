"""Messages are written for a study file and the command line. This respells their code for Python."""

import re
from collections.abc import Iterator

_SWITCHES = ("refit", "trust")  # options that take no value
_OPTION = re.compile(
    r'`--(?P<name>[a-z]+)(?: (?P<value>[^`]+))?`|(?<=as in )--(?P<bare>[a-z]+) (?P<quoted>"[^"]*")'
)
_COMMAND = re.compile(r"`calibrant ([a-z]+)`")
_KEY = re.compile(r"`(\w+):`")
_ENTRY = re.compile(r"`(\w+: [^`]+)`")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?")


def as_arguments(message: str) -> str:
    """The message with each command as a function, and each option as an argument, such as `at=20`."""
    return _COMMAND.sub(r"`calibrant.\1()`", _OPTION.sub(_argument, message))


def entries_as_python(hint: str) -> str:
    """The hint with each line of YAML, such as `y: normal(mu, 1)`, as an entry of a dict."""

    def respelt(entry: re.Match[str]) -> str:
        is_whole = entry[1].count("(") == entry[1].count(")")  # a name in backticks cuts a line short
        return f"`{_entry(entry[1])}`" if is_whole else entry[0]

    return _ENTRY.sub(respelt, _KEY.sub(r'`"\1"`', hint))


def _argument(option: re.Match[str]) -> str:
    if option["bare"]:
        return f"`{option['bare']}={option['quoted']}`"
    name, words = option["name"], (option["value"] or "").split()
    if not words:
        return f"`{name}=True`" if name in _SWITCHES else f"`{name}=`"
    if len(words) > 1 and all(_NUMBER.fullmatch(word) for word in words):
        return f"`{name}=({', '.join(words)})`"
    return f"`{name}={_value(option['value'])}`"


def _entry(line: str) -> str:
    key, colon, value = line.partition(": ")
    return f'"{key}": {_value(value)}' if colon else line


def _value(written: str) -> str:
    """A YAML value as Python. Whatever is not a mapping, a list, a number or a Boolean is a string."""
    if written.startswith("{") and written.endswith("}"):
        return f"{{{', '.join(map(_entry, _items(written[1:-1])))}}}"
    if written.startswith("[") and written.endswith("]"):
        return f"[{', '.join(map(_value, _items(written[1:-1])))}]"
    if written in ("true", "false"):
        return written.capitalize()
    if _NUMBER.fullmatch(written) or written.startswith('"') or written == "...":
        return written
    return repr(written) if '"' in written else f'"{written}"'


def _items(listed: str) -> Iterator[str]:
    """The parts between the commas that lie outside all brackets."""
    depth, start = 0, 0
    for position, character in enumerate(listed):
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1
        elif character == "," and depth == 0:
            yield listed[start:position].strip()
            start = position + 1
    if listed[start:].strip():
        yield listed[start:].strip()
