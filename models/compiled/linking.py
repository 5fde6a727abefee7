"""A Numba compiler whose machine code calls only its own copies of the functions that it was built from.

Numba leaves such copies as weak symbols. In the process that compiled them they resolve to the originals,
which were optimised apart and may add up a sum in another order; in a process that loads the code from disk
they resolve to the copies. The last digit of a density would differ, and with it every draw of a chain.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class SelfContainedCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, typing_context: Any, target_context: Any, library: Any, *others: Any) -> None:
        library = _SelfContainedLibrary(target_context.codegen(), "calibrant")
        library.enable_object_caching()
        super().__init__(typing_context, target_context, library, *others)


class _SelfContainedLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
