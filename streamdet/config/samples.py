"""The binary layout of raw sample buffers."""

from typing import Literal, NamedTuple

import numpy as np

from streamdet.records import FieldNames

_NUMERIC_DTYPES = {np.dtype(code) for code in "?bBhHiIqQefd"}
_TYPE_CODES = [
    byte_order + dtype.str[1:] for dtype in _NUMERIC_DTYPES for byte_order in ("", "<", ">", "|", "=")
]
# An allow list, because np.dtype() also accepts object, string and structured types.
_DTYPES = {name: np.dtype(name) for name in [*_TYPE_CODES, *(dtype.name for dtype in _NUMERIC_DTYPES)]}


class SampleLayout(NamedTuple):
    dtype: np.dtype
    width: int
    order: Literal["C", "F"]
    rate: float
    fields: FieldNames | None

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * self.width


def parse_dtype(name: str) -> np.dtype:
    """Return the numeric dtype with a name such as "float32" or a type code such as ">i2"."""
    if name not in _DTYPES:
        raise ValueError(f"dtype {name!r:.60} is not a float, integer or bool type")
    return _DTYPES[name]
