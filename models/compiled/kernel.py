"""A model's log density as machine code, compiled once and kept on disk for other workers and later runs.

The functions have the C signatures that nutpie calls, and find their data through a table of addresses.
What reads no parameter is needed only once for each data set, and is left to NumPy: compiling it would take
as long as compiling the density.
"""

import gc
import hashlib
import inspect
import pickle
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import numba
import numpy as np
import pytensor
from filelock import FileLock
from numba import types
from numba.extending import intrinsic, overload
from pytensor.link.numba.cache import NUMBA_CACHE_PATH, compile_numba_function_src

from ...study.language import correlation, distributions, functions, piecewise, tails
from ...study.language.functions import Array
from .. import graph, settings, slots, truncation, visit_graph
from ..settings import own_settings
from .incremental import IncrementalFunction
from .leaves import interpreted
from .linking import SelfContainedCompiler
from .lowering import Graphs, Lowered, Tensor, lower
from .plain import plain_graph
from .vectorised import long_loops_inlined

_OPTIONS: dict[str, Any] = {"cache": True, "pipeline_class": SelfContainedCompiler}
_DOUBLES = types.CPointer(types.double)
DENSITY = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)
EXPAND = types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr)
# A positive status tells the sampler that the point is invalid, and a negative one that it must stop.
_DENSITY = """
def density(size, x, gradient, logp, address):
    table = carray(address, {entries}, np.int64)
    arguments = (carray(x, size), {arrays})
    try:
        value, slope = inner(*arguments)
    except Exception:
        return 1
    logp[0] = total = value.item()
    for i in range(len(slope)):
        gradient[i] = slope[i]
        total += 0 * slope[i]
    return 0 if np.isfinite(total) else 3
"""
_EXPAND = """
def expand(size, expanded, x, out, address):
    table = carray(address, {entries}, np.int64)
    arguments = (carray(x, size), {arrays})
    try:
        (values,) = inner(*arguments)
    except Exception:
        return -2
    for i in range(len(values)):
        out[i] = values[i]
    return 0
"""


@dataclass(frozen=True)
class Loaded:
    """A kernel with one data set. `sizes` gives the length of each output, in the order they are joined.

    `start` is PyMC's starting point, at which the density need not be finite, and each row of `landmarks`
    is that point with the mixture priors at one of their components. `plain` gives the log density and its
    gradient at a point as PyMC defines them, with nothing compiled. `table` holds the address and the shape
    of each of `arrays`.
    """

    density: Any
    expand: Any
    start: Array
    landmarks: Array
    sizes: dict[str, int]
    arrays: tuple[Array, ...]
    table: Array
    plain: Callable[[Array], Sequence[Array]]

    def without_priors(self) -> "Loaded":
        """The same, but with the log likelihood as its density."""
        weight, table = np.zeros(1), self.table.copy()
        table[-2] = weight.ctypes.data
        return replace(self, arrays=(*self.arrays[:-1], weight), table=table)

    def split(self, expanded: Array) -> dict[str, Array]:
        """Joined outputs, along the last axis, by name."""
        ends = np.cumsum(list(self.sizes.values())).tolist()
        return {
            name: expanded[..., end - size : end]
            for (name, size), end in zip(self.sizes.items(), ends, strict=True)
        }


class Kernel:
    """`identity` must differ for any two models that differ. `graphs` is called only when needed."""

    def __init__(self, identity: str, names: Sequence[str], graphs: Callable[[], Graphs]) -> None:
        self._key = hashlib.sha256(f"{_toolchain()} {identity}".encode()).hexdigest()
        self._names, self._graphs = names, graphs
        self._functions: tuple[Any, Any, Any] | None = None

    def load(self, data: Sequence[Array]) -> Loaded:
        prepare, density, expand = self._functions = self._functions or self._compile()
        with np.errstate(all="ignore"):
            start, landmarks, sizes, *fixed = prepare(*data)
        return Loaded(
            density,
            expand,
            np.where(np.isfinite(start), start, 0),
            landmarks,
            dict(zip(self._names, sizes.tolist(), strict=True)),
            tuple(fixed),
            np.array([entry for x in fixed for entry in (x.ctypes.data, *x.shape)], np.int64),
            lambda point: self._plain(point, *data),
        )

    @cached_property
    def _lowered(self) -> Lowered:
        return lower(self._graphs())

    @cached_property
    def _plain(self) -> Callable[..., Sequence[Array]]:
        with own_settings(), pytensor.config.change_flags(cxx=""):  # or folding a constant may run C++
            return interpreted(*plain_graph(self._graphs()))

    def _compile(self) -> tuple[Any, Any, Any]:
        with (
            FileLock(NUMBA_CACHE_PATH / f"calibrant-{self._key}.lock"),
            warnings.catch_warnings(),
            own_settings(),
            long_loops_inlined(),
            _garbage_left(),
        ):
            warnings.simplefilter("ignore")
            inputs, prepared = self._preparation()
            arrays, entries = "", 0
            for array in prepared[3:]:
                shape = "".join(f"table[{entries + axis + 1}], " for axis in range(array.ndim))
                kind = array.dtype.replace("bool", "bool_")
                arrays += f"carray(pointer(table[{entries}]), ({shape}), np.{kind}), "
                entries += 1 + array.ndim
            density = self._function("density", _DENSITY.format(arrays=arrays, entries=entries))
            expand = self._function("expand", _EXPAND.format(arrays=arrays, entries=entries))
            prepare = IncrementalFunction(inputs, prepared)
            return prepare, numba.cfunc(DENSITY, **_OPTIONS)(density), numba.cfunc(EXPAND, **_OPTIONS)(expand)

    def _preparation(self) -> tuple[list[Tensor], list[Tensor]]:
        """The data and what is prepared from them. The graph is kept on disk, beside the code."""
        path = NUMBA_CACHE_PATH / f"calibrant-{self._key}.graph"
        with suppress(Exception):  # a file that is absent or damaged can raise any
            inputs, prepared = pickle.loads(zlib.decompress(path.read_bytes()))
            return inputs, prepared
        graph = self._lowered.data, self._lowered.prepared
        with suppress(Exception):  # and so can an operation of the user's own
            path.write_bytes(zlib.compress(cloudpickle.dumps(graph)))
        return graph

    def _function(self, name: str, source: str) -> Any:
        """A wrapper whose `inner` is built only when Numba, finding nothing on disk, asks for its type."""

        def inner(*arguments: Any) -> Any: ...

        @overload(inner, strict=False)  # type: ignore[untyped-decorator]
        def build(*arguments: Any) -> Any:
            return getattr(self._lowered, name)

        scope = {"inner": inner, "carray": numba.carray, "np": np, "pointer": _pointer, "__name__": __name__}
        return compile_numba_function_src(source, name, scope, cache_key=f"calibrant-{self._key}-{name}")


@contextmanager
def _garbage_left() -> Iterator[None]:
    """Pause Python's collector, whose sweeps over the libraries' objects take a sixth of a compilation."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@intrinsic  # type: ignore[untyped-decorator]
def _pointer(_: Any, address: Any) -> Any:
    return types.voidptr(address), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(types.voidptr)
    )


@cache
def _toolchain() -> str:
    """All that turns a model into code: if any of it changes, what is on disk is not used."""
    modules = (
        graph,
        settings,
        slots,
        truncation,
        visit_graph,
        correlation,
        distributions,
        functions,
        piecewise,
        tails,
    )
    files = [
        *sorted(Path(__file__).parent.glob("*.py")),
        *(Path(inspect.getfile(module)) for module in modules),
    ]
    return repr(
        [*map(version, ("pymc", "pytensor", "numba", "numpy")), *(path.read_bytes() for path in files)]
    )
