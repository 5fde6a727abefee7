"""Test a statistical analysis on simulated trials before you trust it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .commands.check import check
    from .commands.fit import fit
    from .commands.init import init
    from .commands.replay import replay
    from .commands.report import report
    from .commands.run import run
    from .commands.sbc import sbc
    from .commands.solve import solve
    from .commands.summarize import summarize
    from .reports.notebook import Results
    from .study.errors import InputError
    from .study.load import load
    from .study.schema import Study

__all__ = ["InputError", "Results", "Study", "check", "fit", "init", "load", "replay", "report", "run", "sbc",
           "solve", "summarize"]  # fmt: skip
_MODULES = {
    "InputError": "study.errors",
    "Results": "reports.notebook",
    "Study": "study.schema",
    "load": "study.load",
}


def __getattr__(name: str) -> Any:
    """Import each name on use, so that the command line starts at once."""
    if name == "__version__":
        return import_module("importlib.metadata").version("calibrant")
    if name not in __all__:
        raise AttributeError(f"module 'calibrant' has no attribute {name!r}")
    return getattr(import_module(f"calibrant.{_MODULES.get(name, f'commands.{name}')}"), name)


def __dir__() -> list[str]:
    return __all__
