"""What the benchmark runs: a function of JAX arrays, with NumPy arguments that both back ends share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    #: The function returns `(state, ...)`, and each call donates the last one's state as its first argument.
    carries_state: bool = False
    #: The least work that a single kernel needs: arithmetic, or bytes read and written.
    flop_count: int = 0
    byte_count: int = 0


@dataclass(frozen=True)
class Workload:
    #: Makes the call. Its argument multiplies the batch, grid or particle count: 1 suits a few CPU cores.
    build: Callable[[int], Call]
    #: Most of its time goes to matrix products, where both back ends call a tuned library.
    product_bound: bool = False
    x64: bool = False
    #: The largest difference between the back ends that counts as agreement; see `measure.difference`.
    tolerance: float = 1e-3
    #: Why more cores cannot help it, if they cannot.
    serial_because: str = ""


class Inputs:
    """Seeded arguments, made without running anything on a back end."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def normal(self, *shape: int, deviation: float = 1.0, dtype: Any = np.float32) -> np.ndarray:
        return (self._random.standard_normal(shape, np.float32) * np.float32(deviation)).astype(dtype)

    def integers(self, limit: int, *shape: int) -> np.ndarray:
        return self._random.integers(limit, size=shape, dtype=np.int32)

    def weights(self, *shape: int) -> np.ndarray:
        return self.normal(*shape, deviation=float(np.prod(shape[:-1])) ** -0.5)

    def parameters(self, model: Any, *arguments: Any) -> Any:
        """A Flax model's variables."""

        def fill(path: Any, leaf: Any) -> np.ndarray:
            if leaf.ndim > 1:
                return self.weights(*leaf.shape)
            return self.normal(*leaf.shape, deviation=0.1) + np.float32(path[-1].key == "scale")

        return jax.tree.map_with_path(fill, jax.eval_shape(lambda: model.init(jax.random.key(0), *arguments)))
