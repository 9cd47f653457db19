"""Gives a plugin the handlers of `jax.ffi`, through PJRT's FFI extension.

jaxlib's own bridge to that extension is compiled into its CUDA and ROCm packages, so this one uses ctypes.
"""

import ctypes
from collections.abc import Mapping
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

_FFI_EXTENSION = 5

# The plugin takes `execute` as the sign that a handler is complete.
_STAGES = ("instantiate", "prepare", "initialize", "execute")


class _Extension(ctypes.Structure):
    """`PJRT_FFI_Extension`. Its first three fields are those of every extension."""

    _fields_ = (
        ("struct_size", c_size_t),
        ("type", c_int),
        ("next", c_void_p),
        ("type_register", ctypes.CFUNCTYPE(c_void_p, c_void_p)),
        ("user_data_add", c_void_p),
        ("register_handler", ctypes.CFUNCTYPE(c_void_p, c_void_p)),
    )


class _HandlerArguments(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("target_name", c_char_p),
        ("target_name_size", c_size_t),
        ("handler", c_void_p),
        ("platform_name", c_char_p),
        ("platform_name_size", c_size_t),
        ("traits", c_int),
    )


class _TypeArguments(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("extension_start", c_void_p),
        ("type_name", c_char_p),
        ("type_name_size", c_size_t),
        ("type_id", c_int64),
        ("type_info", POINTER(c_void_p * 3)),
    )


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def address_in(capsule: Any) -> int:
    return _capsule_pointer(capsule, _capsule_name(capsule))


class Registry:
    """The handlers of one plugin's library."""

    def __init__(self, platform: str, library: Path) -> None:
        get_api = ctypes.CDLL(str(library)).GetPjrtApi
        get_api.restype = POINTER(c_void_p)
        extension = _Extension.from_address(get_api()[1])
        while extension.type != _FFI_EXTENSION:
            extension = _Extension.from_address(extension.next)
        self._platform, self._extension = platform, extension

    def add_handler(self, target: str, handler: Any) -> None:
        """`handler` is a capsule, or a dictionary with one for each stage."""
        stages = handler if isinstance(handler, Mapping) else {"execute": handler}
        if "execute" not in stages:
            raise ValueError(f"the handler for {target!r} has no stage 'execute'")
        name = target.encode()
        for stage in filter(stages.__contains__, _STAGES):
            platform = f"{self._platform}/{stage}".encode()
            fields = (name, len(name), address_in(stages[stage]), platform, len(platform))
            arguments = _HandlerArguments(ctypes.sizeof(_HandlerArguments), *fields)
            if self._extension.register_handler(ctypes.byref(arguments)):
                raise ValueError(f"{self._platform} refuses the handler for {target!r}")

    def add_type(self, type_name: str, registration: Mapping[str, Any]) -> None:
        """`registration` is a `jax.ffi.TypeRegistration`. A type that has no id yet is given one."""
        type_id, info = c_int64.from_address(address_in(registration["type_id"])), (c_void_p * 3)()
        if "type_info" in registration:
            # The deleter is the third word of XLA's description, and the first of PJRT's.
            info[0] = (c_void_p * 3).from_address(address_in(registration["type_info"]))[2]
        name = type_name.encode()
        fields = (name, len(name), type_id.value, ctypes.pointer(info))
        arguments = _TypeArguments(ctypes.sizeof(_TypeArguments), None, *fields)
        if self._extension.type_register(ctypes.byref(arguments)):
            raise ValueError(f"{self._platform} refuses the type {type_name!r}")
        type_id.value = arguments.type_id
