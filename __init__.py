"""Test a statistical analysis on simulated trials before you trust it."""

from typing import Any

import lazy_loader

# The names are those of `__init__.pyi`. Each is imported on use, so that the command line starts at once.
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("calibrant")
    return _import_name(name)
