"""The usual Pallas kernels for a GPU, each with the plain JAX code that gives the same."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl


def _call(kernel: Callable[..., None], result: Any, **options: Any) -> Any:
    """XLA:GPU is told to use Triton, whose dialect these kernels keep to."""
    if jax.default_backend() == "gpu":
        from jax.experimental.pallas import triton

        options["compiler_params"] = triton.CompilerParams()
    shape = jax.ShapeDtypeStruct(result.shape, result.dtype)
    return pl.pallas_call(kernel, shape, interpret=jax.default_backend() == "cpu", **options)


def add(x: Array, y: Array, block: int = 2048) -> Array:
    def kernel(x: Any, y: Any, out: Any) -> None:
        out[...] = x[...] + y[...]

    spec = pl.BlockSpec((block,), lambda i: (i,))
    return _call(kernel, x, grid=len(x) // block, in_specs=[spec, spec], out_specs=spec)(x, y)


def softmax(x: Array) -> Array:
    def kernel(x: Any, out: Any) -> None:
        row = x[...].astype(jnp.float32)
        weights = jnp.exp(row - row.max())
        out[...] = (weights / weights.sum()).astype(out.dtype)

    row = pl.BlockSpec((None, x.shape[1]), lambda i: (i, 0))
    return _call(kernel, x, grid=len(x), in_specs=[row], out_specs=row)(x)


def plain_layer_norm(x: Array, scale: Array, bias: Array) -> Array:
    wide = x.astype(jnp.float32)
    centred = wide - wide.mean(-1, keepdims=True)
    normal = centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
    return (normal * scale + bias).astype(x.dtype)


def layer_norm(x: Array, scale: Array, bias: Array) -> Array:
    def kernel(x: Any, scale: Any, bias: Any, out: Any) -> None:
        out[...] = plain_layer_norm(x[...], scale[...], bias[...])

    row, whole = pl.BlockSpec((None, x.shape[1]), lambda i: (i, 0)), pl.BlockSpec(scale.shape, lambda i: (0,))
    return _call(kernel, x, grid=len(x), in_specs=[row, whole, whole], out_specs=row)(x, scale, bias)


def _dot(x: Array, y: Array) -> Array:
    return jnp.dot(x, y, preferred_element_type=jnp.float32)


def plain_matmul(x: Array, y: Array) -> Array:
    return jax.nn.relu(_dot(x, y)).astype(x.dtype)


def matmul(x: Array, y: Array, tile: tuple[int, int, int] = (128, 128, 64)) -> Array:
    (height, width, step), (rows, depth), columns = tile, x.shape, y.shape[1]

    def kernel(x: Any, y: Any, out: Any) -> None:
        def add_terms(at: Array, sums: Array) -> Array:
            terms = pl.ds(at * step, step)
            return sums + _dot(x[:, terms], y[terms, :])

        sums = lax.fori_loop(0, depth // step, add_terms, jnp.zeros((height, width), jnp.float32))
        out[...] = jax.nn.relu(sums).astype(out.dtype)

    return _call(
        kernel,
        jax.ShapeDtypeStruct((rows, columns), x.dtype),
        grid=(rows // height, columns // width),
        in_specs=[
            pl.BlockSpec((height, depth), lambda i, j: (i, 0)),
            pl.BlockSpec((depth, width), lambda i, j: (0, j)),
        ],
        out_specs=pl.BlockSpec((height, width), lambda i, j: (i, j)),
    )(x, y)


def plain_attention(query: Array, key: Array, value: Array, causal: bool = False) -> Array:
    """Each array is `[heads, positions, features]`."""
    scores = (
        jnp.einsum("hqd,hkd->hqk", query, key, preferred_element_type=jnp.float32) * query.shape[2] ** -0.5
    )
    if causal:
        scores = jnp.where(jnp.tri(scores.shape[1], dtype=bool), scores, -jnp.inf)
    return jax.nn.softmax(scores).astype(value.dtype) @ value


def attention(query: Array, key: Array, value: Array, causal: bool = False, block: int = 64) -> Array:
    heads, length, features = query.shape

    def kernel(query: Any, key: Any, value: Any, out: Any) -> None:
        own, queries = pl.program_id(1), query[...]

        def add_keys(at: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            (sums, peak, total), keys = carry, pl.ds(at * block, block)
            scores = _dot(queries, key[keys, :].T) * features**-0.5
            if causal:
                position = functools.partial(lax.broadcasted_iota, jnp.int32, scores.shape)
                scores = jnp.where(own * block + position(0) >= at * block + position(1), scores, -1e30)
            new_peak = jnp.maximum(peak, scores.max(1))
            weights, fading = jnp.exp(scores - new_peak[:, None]), jnp.exp(peak - new_peak)
            sums = fading[:, None] * sums + _dot(weights.astype(value.dtype), value[keys, :])
            return sums, new_peak, fading * total + weights.sum(1)

        start = (
            jnp.zeros((block, features), jnp.float32),
            jnp.full(block, -1e30, jnp.float32),
            jnp.zeros(block, jnp.float32),
        )
        sums, _, total = lax.fori_loop(0, own + 1 if causal else length // block, add_keys, start)
        out[...] = (sums / total[:, None]).astype(out.dtype)

    some = pl.BlockSpec((None, block, features), lambda head, i: (head, i, 0))
    every = pl.BlockSpec((None, length, features), lambda head, i: (head, 0, 0))
    options = {"grid": (heads, length // block), "in_specs": [some, every, every], "out_specs": some}
    return _call(kernel, query, **options)(query, key, value)
