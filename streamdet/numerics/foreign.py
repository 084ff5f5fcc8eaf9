"""Lets a kernel call the functions of a C library. They are linked by name, so the kernel can be cached."""

import ctypes
from collections.abc import Callable

from llvmlite import binding
from numba import types
from numba.core.sigutils import normalize_signature
from numba.core.typing import signature


def declare_function(library: ctypes.CDLL, name: str, prototype: str) -> Callable[..., int]:
    """Return a function that only kernels can call.

    Args:
        prototype: A numba signature, such as "intc(intp, intc)". A pointer is an `intp`.
    """
    binding.add_symbol(name, ctypes.cast(library[name], ctypes.c_void_p).value)
    argument_types, return_type = normalize_signature(prototype)
    function: Callable[..., int] = types.ExternalFunction(name, signature(return_type, *argument_types))
    return function
