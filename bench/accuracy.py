"""Measure the worst error of each maths function, in units of the last place, beside XLA's.

Prints the table of docs/accuracy.md. Run it as `python -m bench.accuracy`.
"""

import argparse
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
FloatType = type[np.floating[Any]]
Interval = tuple[float, float]

# Each type, and the wider one in which NumPy computes its reference.
WIDER: dict[FloatType, FloatType] = {np.float32: np.float64, np.float64: np.longdouble}
BATCH = 1 << 18


def erf(x: Floats) -> Floats:
    """NumPy has none. This series has only positive terms, so it loses nothing in any type."""
    x = np.clip(x, -6.5, 6.5)
    term, total, step = x.copy(), x.copy(), 2 * x * x
    for odd in range(3, 260, 2):
        term *= step / odd
        total += term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(x.dtype.type(1)))


@dataclass(frozen=True)
class Function:
    operation: Callable[..., jax.Array]
    reference: Callable[..., Floats]
    # Where the function is hardest. Each is sampled evenly, besides the whole range of the type.
    intervals: tuple[Interval, ...]
    operand_count: int = 1


EXPONENTS = ((-2.0, 2.0), (-130.0, 130.0), (-1030.0, 1030.0))
NEAR_ONE = ((0.5, 2.0), (0.0, 20.0))
ANGLES = ((-7.0, 7.0), (-1e3, 1e3), (-1e6, 1e6))
SIGMOID = ((-1.0, 1.0), (-6.0, 6.0), (-40.0, 40.0))

FUNCTIONS = {
    "exp": Function(lax.exp, np.exp, EXPONENTS),
    "exp2": Function(lax.exp2, np.exp2, EXPONENTS),
    "expm1": Function(lax.expm1, np.expm1, EXPONENTS),
    "log": Function(lax.log, np.log, NEAR_ONE),
    "log2": Function(jax.numpy.log2, np.log2, NEAR_ONE),
    "log1p": Function(lax.log1p, np.log1p, ((-1.0, 2.0), (-1e-3, 1e-3))),
    "tanh": Function(lax.tanh, np.tanh, SIGMOID),
    "logistic": Function(lax.logistic, lambda x: 1 / (1 + np.exp(-x)), SIGMOID),
    "erf": Function(lax.erf, erf, SIGMOID),
    "sin": Function(lax.sin, np.sin, ANGLES),
    "cos": Function(lax.cos, np.cos, ANGLES),
    "tan": Function(lax.tan, np.tan, ANGLES),
    "atan2": Function(lax.atan2, np.arctan2, ((-2.0, 2.0),), operand_count=2),
    "pow": Function(lax.pow, np.power, ((0.0, 2.0), (0.0, 200.0), (-20.0, 20.0)), operand_count=2),
    "sqrt": Function(lax.sqrt, np.sqrt, NEAR_ONE),
    "rsqrt": Function(lax.rsqrt, lambda x: 1 / np.sqrt(x), NEAR_ONE),
    "cbrt": Function(lax.cbrt, np.cbrt, NEAR_ONE),
    "rem": Function(lax.rem, np.fmod, ((-1.0, 1.0), (-1e4, 1e4)), operand_count=2),
}


def batches(function: Function, dtype: FloatType, count: int) -> Iterator[list[Floats]]:
    """Each operand is random bits half of the time, and otherwise lies in one of the function's intervals."""
    random = np.random.default_rng(0)

    def operand() -> Floats:
        low, high = np.array(function.intervals)[random.integers(len(function.intervals), size=BATCH)].T
        anything = np.frombuffer(random.bytes(BATCH * np.dtype(dtype).itemsize), dtype)
        return np.where(random.random(BATCH) < 0.5, anything, random.uniform(low, high, BATCH).astype(dtype))

    for _ in range(math.ceil(count / BATCH)):
        yield [operand() for _ in range(function.operand_count)]


def errors(found: Floats, exact: Floats) -> Floats:
    """In units of the last place of the exact result. A NaN or an infinity must be matched."""
    rounded = exact.astype(found.dtype)
    _, exponent = np.frexp(exact)
    distance = np.ldexp(np.abs(found - exact), np.finfo(found.dtype).nmant + 1 - exponent)
    is_same = (found == rounded) | (np.isnan(found) & np.isnan(rounded))
    return np.where(np.isfinite(found) & np.isfinite(rounded), distance, np.where(is_same, 0, np.inf))


def worst_errors(
    function: Function, dtype: FloatType, devices: list[Any], count: int
) -> list[tuple[float, list[float]]]:
    """For each device, the largest error and the operands that give it."""
    worst: list[tuple[float, list[float]]] = [(0.0, [])] * len(devices)
    compiled = jax.jit(function.operation)
    for operands in batches(function, dtype, count):
        exact = function.reference(*(operand.astype(WIDER[dtype]) for operand in operands))
        # Both back ends flush subnormal numbers to zero.
        is_tiny = [(x != 0) & (np.abs(x) < np.finfo(dtype).smallest_normal) for x in [*operands, exact]]
        is_counted = ~np.any(is_tiny, axis=0)
        for position, device in enumerate(devices):
            found = np.asarray(compiled(*jax.device_put(operands, device)))
            counted = np.where(is_counted, errors(found, exact), 0)
            at = np.argmax(counted)
            worst[position] = max(worst[position], (float(counted[at]), [float(x[at]) for x in operands]))
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    add = parser.add_argument
    add("--platform", default="ferrule_cpu", help="the platform to measure (default: %(default)s)")
    add("--peer", default="cpu", help="XLA's platform to compare with (default: %(default)s)")
    add("--only", nargs="+", choices=FUNCTIONS, metavar="NAME", help="these functions alone")
    add("--samples", type=int, default=1 << 21, help="for each function and type (default: %(default)s)")
    add("--where", action="store_true", help="also show the operands that give each worst error")
    options = parser.parse_args()
    if options.samples < 1:
        parser.error("--samples must be at least 1")
    if np.finfo(np.longdouble).nmant < 63:
        parser.error(
            "the float64 reference needs a long double of 80 bits or more, and this machine has none"
        )

    platforms = [options.platform, options.peer]
    jax.config.update("jax_platforms", ",".join(dict.fromkeys(platforms)))
    jax.config.update("jax_enable_x64", True)
    devices = [jax.devices(platform)[0] for platform in platforms]

    print("| Function | float32 | XLA | float64 | XLA |\n|---|--:|--:|--:|--:|")
    for name in options.only or FUNCTIONS:
        with np.errstate(all="ignore"):
            cells = [
                (f"{error:.2f}" if error < 100 else f"{error:.3g}") + (f" at {at}" if options.where else "")
                for dtype in WIDER
                for error, at in worst_errors(FUNCTIONS[name], dtype, devices, options.samples)
            ]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
