"""streamdet inside other libraries: `river`, `sklearn` and `spark`. Each is imported on first use."""

from importlib import import_module
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if name not in ("river", "sklearn", "spark"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
