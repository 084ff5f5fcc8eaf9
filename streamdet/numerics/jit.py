"""The decorator that compiles a function to a cached numba kernel.

No kernel uses `fastmath`: NaN encodes a missing value, and sums must keep their written order so that
results are reproducible.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numba

from streamdet.numerics.cache import get_cache_directory
from streamdet.numerics.compilation import InnerKernel, KernelCompiler, UnrollingKernelCompiler


class KernelDecorator(Protocol):
    def __call__[Function: Callable[..., Any]](self, function: Function, /) -> Function: ...


def jit(
    *,
    allocates: bool = True,
    nogil: bool = True,
    python_callable: bool = True,
    inline: bool = False,
    unrolls: bool = False,
) -> KernelDecorator:
    """Return a decorator that compiles a function on its first call and caches the machine code on disk.

    Args:
        allocates: False disables numba's runtime. The kernel then cannot allocate or return arrays, and
            avoids the atomic reference counting of its array arguments.
        nogil: False keeps the GIL, for a kernel that runs for less time than reacquiring the GIL takes.
        python_callable: False if only other kernels call the function. It is then compiled as a part of
            them, which takes much less time.
        inline: True inlines the kernel into each caller. Implies `python_callable=False`.
        unrolls: True unrolls the loops of a kernel that Python calls, and of all that it calls. That takes
            longer to compile, and pays only for short loops of a constant length.
    """
    is_inner = inline or not python_callable
    options = {
        "nopython": True,
        "_nrt": allocates,
        "nogil": nogil,
        "no_cpython_wrapper": is_inner,
        "no_cfunc_wrapper": True,
        "forceinline": inline,
        "error_model": "numpy",
    }

    def compile_kernel(function: Any) -> Any:
        if numba.config.DISABLE_JIT:
            return function
        if is_inner:
            dispatcher = InnerKernel(function, options)
        else:
            compiler = UnrollingKernelCompiler if unrolls else KernelCompiler
            dispatcher = _create_dispatcher(function, options | {"pipeline_class": compiler})
        _disable_literal_specialization(dispatcher)
        return dispatcher

    return compile_kernel


def _create_dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    # numba reads CACHE_DIR at decoration time. Restoring it leaves other numba users in the process alone.
    original_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(get_cache_directory(function.__module__))
    try:
        return numba.jit(cache=True, **options)(function)
    except RuntimeError:  # No cache directory is writable, so every process compiles.
        return numba.jit(**options)(function)
    finally:
        numba.config.CACHE_DIR = original_directory


def _disable_literal_specialization(dispatcher: Any) -> None:
    """Stop numba from compiling the kernel again for each constant argument that another kernel passes."""
    get_original_template = dispatcher.get_call_template

    def get_call_template(positional_types: tuple[Any, ...], keyword_types: dict[str, Any]) -> Any:
        return get_original_template(
            tuple(map(numba.types.unliteral, positional_types)),
            {name: numba.types.unliteral(value) for name, value in dict(keyword_types).items()},
        )

    dispatcher.get_call_template = get_call_template
