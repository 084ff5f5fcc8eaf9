"""Makes numba compile kernels several times as fast.

numba optimizes every function and generates its machine code, and does both again in each caller that it is
linked into. For kernels nested several levels deep, that was most of the compilation time. Here only the
kernel that Python calls is optimized, once, together with all that it calls. The others stay LLVM IR.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    unrolls_loops = False

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Kernels use `simd` where it matters, so LLVM's loop vectorizer would only multiply the code."""
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = False
        options.loop_interleaving = False
        options.loop_unrolling = self.unrolls_loops
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class KernelCompiler(Compiler):  # type: ignore[misc]
    unrolls_loops = False

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        library.unrolls_loops = self.unrolls_loops
        library.enable_object_caching()
        return super().compile_extra(function)


class UnrollingKernelCompiler(KernelCompiler):
    unrolls_loops = True


class _IntermediateLibrary(_KernelLibrary):
    """Holds one kernel's IR. Its callees are linked only when a kernel that Python calls needs it."""

    def finalize(self) -> None:
        self._finalized = True

    def _list_callees_first(self, libraries: dict[Any, None]) -> dict[Any, None]:
        """Add the libraries that this one calls, directly or not, and then itself."""
        for library in self._linking_libraries:
            if isinstance(library, _IntermediateLibrary) and library not in libraries:
                library._list_callees_first(libraries)
            libraries.setdefault(library)
        libraries[self] = None
        return libraries

    def _get_module_for_linking(self) -> Any:
        # The linker takes only the functions that are already referred to, so callers come first.
        linked = _IntermediateLibrary(self._codegen, self.name)
        linked._final_module.link_in(self._final_module, preserve=True)
        *callees, _ = self._list_callees_first({})
        for library in reversed(callees):
            linked._final_module.link_in(JITCodeLibrary._get_module_for_linking(library), preserve=True)
        return JITCodeLibrary._get_module_for_linking(linked)


class _IntermediateCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        state.library = _IntermediateLibrary(state.targetctx.codegen(), function.__qualname__)
        state.flags.no_compile = True
        result = super().compile_extra(function)

        # A caller finds the library by this object, so each signature needs its own.
        def reject_call(*_: object) -> None:
            raise TypeError(f"{function.__qualname__} has python_callable=False: only a kernel may call it")

        state.targetctx.insert_user_function(reject_call, result.fndesc, [state.library])
        return result._replace(entry_point=reject_call)


class InnerKernel(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=_IntermediateCompiler)

    def add_overload(self, result: Any) -> None:
        """Register `result` for kernels, and not with the dispatch from Python."""
        self.overloads[tuple(result.signature.args)] = result
