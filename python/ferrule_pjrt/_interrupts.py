"""Ctrl-C. jaxlib looks for signals only while it waits for an event, never during a call of the plugin."""

import _signal
import ctypes
import functools
import itertools
import operator
import signal
from typing import Any

from . import _names


@functools.cache
def question_address() -> int:
    """A C function that tells the plugin whether SIGINT would raise `KeyboardInterrupt`.

    It is put together from built-in functions. Any line of Python in it would run the handlers of pending
    signals, and ctypes would swallow what they raise.
    """
    handlers = map(_signal.getsignal, itertools.repeat(int(signal.SIGINT)))
    answers = map(operator.is_, handlers, itertools.repeat(signal.default_int_handler))
    question = ctypes.CFUNCTYPE(ctypes.c_bool)(answers.__next__)
    # The plugin may ask after this module is gone.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(question))
    return ctypes.cast(question, ctypes.c_void_p).value or 0


def wait_before_reading(platform: str) -> None:
    """jaxlib asks for an array's address before it waits, and a plugin has none until the array is ready."""
    from jax._src.array import ArrayImpl

    array_type: Any = ArrayImpl
    read = array_type._value.fget

    @functools.wraps(read)
    def wrapper(array: Any) -> Any:
        is_pending = array._npy_value is None and not array.is_deleted() and not array.is_ready()
        if is_pending and _names.is_ours(platform, next(iter(array.sharding.device_set)).client):
            array.block_until_ready()
        return read(array)

    array_type._value = property(wrapper)
