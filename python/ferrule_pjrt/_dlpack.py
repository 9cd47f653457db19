"""DLPack capsules of arrays in host memory. NumPy makes them, and keeps the memory alive for the consumer."""

import ctypes
from typing import Any

import jax
import numpy as np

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

# In a `DLTensor`, the type's code follows the address, the device and the rank.
_TYPE_CODE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 12

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Writable:
    """The memory of a read-only array. The capsule that every consumer takes cannot say read-only."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def capsule(array: jax.Array) -> Any:
    """A capsule that shares the array's memory. It outlives the array's deletion or donation."""
    host = np.asarray(array)
    code = _TYPE_CODES.get(host.dtype.name)
    if code is None and host.dtype.kind not in "biufc":
        raise BufferError(f"DLPack cannot share an array of {host.dtype}")
    exported = np.asarray(_Writable(host.view(f"u{host.itemsize}") if code else host)).__dlpack__()
    if code:
        ctypes.c_uint8.from_address(_capsule_pointer(exported, b"dltensor") + _TYPE_CODE_OFFSET).value = code
    return exported
