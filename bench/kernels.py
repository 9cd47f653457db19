"""Single operations, each with the least work that it needs, to set beside the machine's limits."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .workload import Call, Inputs, Workload


def product(rows: int, depth: int, columns: int, batch: int = 1, dtype: Any = np.float32) -> Workload:
    def build(scale: int) -> Call:
        inputs = Inputs()
        left = inputs.normal(batch, rows * scale, depth, dtype=dtype)
        right = inputs.normal(batch, depth, columns, dtype=dtype)
        operands = (left, right) if batch > 1 else (left[0], right[0])
        return Call(jnp.matmul, operands, flop_count=2 * left.size * columns)

    tolerance = 2e-2 if dtype == jnp.bfloat16 else 1e-3
    return Workload(build, product_bound=True, x64=dtype == np.float64, tolerance=tolerance)


def convolution(scale: int) -> Call:
    inputs = Inputs()
    images, kernel = inputs.normal(16 * scale, 32, 32, 64), inputs.weights(3, 3, 64, 64)
    convolve = functools.partial(
        lax.conv_general_dilated,
        window_strides=(1, 1),
        padding="SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    return Call(convolve, (images, kernel), flop_count=2 * images.size * 9 * 64)


def streaming(function: Callable[..., Any], *shape: int, indices: int = 0) -> Workload:
    """A kernel bound by memory: it reads an f32 array and maybe row numbers, and writes its result."""

    def build(scale: int) -> Call:
        inputs = Inputs()
        arguments = [inputs.normal(shape[0] * scale, *shape[1:])]
        if indices:
            arguments.append(inputs.integers(shape[0] * scale, indices * scale))
        arrays = [*arguments, *jax.tree.leaves(jax.eval_shape(function, *arguments))]
        return Call(function, tuple(arguments), byte_count=sum(x.size * x.dtype.itemsize for x in arrays))

    return Workload(build)


def max_pool(x: Array) -> Array:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


KERNELS = {
    "matmul_1024": product(1024, 1024, 1024),
    "matmul_1024_f64": product(1024, 1024, 1024, dtype=np.float64),
    "matmul_1024_bf16": product(1024, 1024, 1024, dtype=jnp.bfloat16),
    "matmul_wide": product(128, 768, 3072),
    "matmul_batched": product(128, 64, 128, batch=96),
    "convolution_3x3": Workload(convolution, product_bound=True),
    "matrix_vector": streaming(lambda x: x @ x[0], 4000, 2000),
    "vector_matrix": streaming(lambda x: x[:, 0] @ x, 4000, 2000),
    "scale_and_shift": streaming(lambda x: 2 * x + 1, 8_000_000),
    "gelu": streaming(jax.nn.gelu, 8_000_000),
    "sum_rows": streaming(lambda x: x.sum(axis=1), 4000, 2000),
    "sum_columns": streaming(lambda x: x.sum(axis=0), 4000, 2000),
    "argmax_rows": streaming(lambda x: x.argmax(axis=1), 4000, 2000),
    "layer_norm": streaming(jax.nn.standardize, 8000, 768),
    "max_pool": streaming(max_pool, 32, 64, 64, 32),
    "transpose": streaming(jnp.transpose, 2048, 2048),
    "gather_rows": streaming(lambda x, rows: x[rows], 100_000, 64, indices=100_000),
    "scatter_add_rows": streaming(
        lambda x, rows: jnp.zeros_like(x).at[rows].add(x), 100_000, 64, indices=100_000
    ),
    "cumsum": streaming(jnp.cumsum, 1_000_000),
    "sort": streaming(jnp.sort, 500_000),
    "fft": streaming(jnp.fft.rfft, 1 << 20),
    "add_random_normal": streaming(lambda x: x + jax.random.normal(jax.random.key(0), x.shape), 2_000_000),
}
