"""DLPack capsules. NumPy makes them, and keeps the memory's owner alive for the consumer."""

import ctypes
from typing import Any

import jax
import numpy as np

from ._ffi import address_in

# DLPack's codes for the types that NumPy does not export.
_TYPE_CODES = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}


class _Tensor(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _Memory:
    """An address for NumPy, which does not read it. The capsule that all can take is never read-only."""

    def __init__(self, owner: Any, address: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._owner = owner
        # NumPy takes a null address to mean that this object is the data.
        data = (address or id(self), False)
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": dtype.str, "data": data}


def capsule(array: jax.Array, owner: Any, address: int, device: tuple[int, int]) -> Any:
    """A capsule with the shape and type of `array`, for memory that lasts as long as `owner`."""
    code = _TYPE_CODES.get(array.dtype.name)
    if code is None and array.dtype.kind not in "biufc":
        raise BufferError(f"DLPack cannot share an array of {array.dtype}")
    dtype = np.dtype(f"u{array.dtype.itemsize}") if code else array.dtype
    exported = np.asarray(_Memory(owner, address, array.shape, dtype)).__dlpack__()
    tensor = _Tensor.from_address(address_in(exported))
    tensor.device_type, tensor.device_id = device
    tensor.type_code = code or tensor.type_code
    return exported
