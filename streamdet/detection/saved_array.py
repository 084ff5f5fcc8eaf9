"""An array inside a scorer's exported state."""

import math
from functools import cache
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta, Struct, msgpack
from numpy.typing import NDArray

type ItemType = np.dtype[Any] | type[np.generic]


class Member(Struct, array_like=True, frozen=True, gc=False):
    """One member of a record type."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int  # within the record, in bytes


def _describe_members(dtype: np.dtype[Any]) -> tuple[Member, ...]:
    return tuple(
        Member(name, member_type.base.str, member_type.shape, offset)
        for name, (member_type, offset, *_) in (dtype.fields or {}).items()
    )


@cache
def _describe_type(dtype: np.dtype[Any]) -> tuple[str, bytes]:
    """Return a SavedArray's `dtype` and `members`."""
    return dtype.str, msgpack.encode(_describe_members(dtype)) if dtype.names else b""


class SavedArray(Struct, array_like=True, gc=False):
    """Records are stored with their `members`, so they still load after a change of order or padding."""

    dtype: str  # for records, "|V" and their size in bytes
    shape: tuple[Annotated[int, Meta(ge=0)], ...]
    data: bytes
    members: bytes = b""  # a MessagePack array of Member, which is decoded only if the type has changed

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> Self:
        dtype, members = _describe_type(array.dtype)
        return cls(dtype, array.shape, array.tobytes(), members)

    def to_array(self, dtype: ItemType, shape: tuple[int, ...]) -> NDArray[Any]:
        """Return an array to read from. Raise ValueError unless it has the expected `dtype` and `shape`."""
        return np.ndarray(shape, dtype, self.to_bytes(np.dtype(dtype), shape))

    def to_bytes(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
        """Return the data of `to_array`."""
        if self.shape == shape and (self.dtype, self.members) == _describe_type(dtype):
            if len(self.data) != dtype.itemsize * math.prod(shape):
                raise ValueError(f"an array {dtype.str} {shape} cannot have {len(self.data)} bytes")
            return self.data
        if self.shape == shape and dtype.names:
            return self._convert_records(dtype).tobytes()
        raise ValueError(f"expected an array {dtype.str} {shape}, found {self.dtype} {self.shape}")

    def _convert_records(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Copy each member of `dtype` from the stored member of the same name."""
        members = msgpack.decode(self.members, type=list[Member])
        stored_offsets = {(member.name, member.dtype, member.shape): member.offset for member in members}
        offsets = []
        for member in _describe_members(dtype):
            offset = stored_offsets.get((member.name, member.dtype, member.shape))
            if offset is None:
                raise ValueError(f"the record member {member.name} {member.dtype} {member.shape} is missing")
            offsets.append(offset)
        names = dtype.names or ()
        stored_type = np.dtype(
            {
                "names": names,
                "formats": [dtype[name] for name in names],
                "offsets": offsets,
                "itemsize": int(self.dtype.removeprefix("|V")),
            }
        )
        return np.frombuffer(self.data, stored_type).reshape(self.shape).astype(dtype)
