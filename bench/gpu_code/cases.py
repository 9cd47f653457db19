"""A program for each shape of kernel, at a real size, and what its machine code must have."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas

from ..gpu_programs import BF16, PROGRAMS, Argument, rms_norm
from ..workload import Call


@dataclasses.dataclass(frozen=True)
class Case:
    call: Call
    #: Whether most of the bytes that its loads take must come 128 bits at a time, if it has no product.
    is_wide: bool = True
    #: Whether it must use the chip's matrix instructions.
    multiplies: bool = False
    #: Given for a program of one elementwise kernel: the most instructions for each element on an H100.
    most_instructions: int | None = None
    uses_libraries: bool = True


def case(function: Callable[..., Any], *arguments: Argument, **demands: Any) -> Case:
    return Case(Call(function, arguments), **demands)


def backward(function: Callable[..., Array]) -> Callable[..., Any]:
    """The gradients of a function, for the slope of its result and then its own arguments."""
    return lambda slope, *arguments: jax.vjp(function, *arguments)[1](slope)


def attention(query: Array, keys: Array, values: Array) -> Array:
    return jax.nn.dot_product_attention(query, keys, values, is_causal=query.shape[1] > 1)


def quantised(x: Array, matrix: Array, scales: Array) -> Array:
    return x @ matrix.astype(x.dtype) * scales


def pallas_product(x: Array, y: Array) -> Array:
    side, depth = 128, x.shape[1]

    def kernel(rows: Any, columns: Any, tile: Any) -> None:
        def step(at: Array, total: Array) -> Array:
            terms = pallas.ds(at * 64, 64)
            return total + jnp.dot(rows[:, terms], columns[terms, :], preferred_element_type=np.float32)

        tile[...] = lax.fori_loop(0, depth // 64, step, jnp.zeros((side, side))).astype(tile.dtype)

    product: Array = pallas.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((x.shape[0], y.shape[1]), x.dtype),
        grid=(x.shape[0] // side, y.shape[1] // side),
        in_specs=[
            pallas.BlockSpec((side, depth), lambda i, j: (i, 0)),
            pallas.BlockSpec((depth, side), lambda i, j: (0, j)),
        ],
        out_specs=pallas.BlockSpec((side, side), lambda i, j: (i, j)),
    )(x, y)
    return product


def iterated(x: Array) -> Array:
    return lax.fori_loop(0, 100, lambda _, x: x / (1 + jnp.abs(x).sum()), x)


MATRIX, WIDE_MATRIX = Argument((8192, 2048)), Argument((8192, 2048), np.float32)
ROW, WEIGHTS, BYTES = Argument((2048,)), Argument((2048, 8192)), Argument((2048, 2048), np.int8)
HEADS, INDICES = Argument((4, 2048, 16, 128)), Argument((8192,), np.int32)

CASES = {
    "gelu": case(jax.nn.gelu, MATRIX, most_instructions=16),
    "gelu_gradient": case(backward(jax.nn.gelu), MATRIX, MATRIX, most_instructions=30),
    "gelu_f16": case(jax.nn.gelu, Argument((8192, 2048), np.float16), most_instructions=16),
    "softplus": case(jax.nn.softplus, MATRIX, most_instructions=34),
    "silu": case(jax.nn.silu, MATRIX, most_instructions=22),
    "exp_f32": case(jnp.exp, WIDE_MATRIX, most_instructions=16),
    "tanh_f32": case(jnp.tanh, WIDE_MATRIX, most_instructions=24),
    "narrowing": case(lambda x: x.astype(BF16), WIDE_MATRIX, most_instructions=7),
    "to_fp8": case(lambda x: (x * 3).astype(jnp.float8_e4m3fn), MATRIX, most_instructions=12),
    "division": case(jnp.divide, WIDE_MATRIX, WIDE_MATRIX),
    "padding": case(lambda x: jnp.pad(x, 8) * 2, MATRIX),
    "odd_size": case(lambda x: x * x, Argument((8191, 2047)), is_wide=False),
    "gather": case(lambda table, rows: table.at[rows].get(mode="clip"), MATRIX, INDICES),
    "transpose": case(jnp.transpose, MATRIX),
    "row_sums": case(lambda x: x.sum(axis=1), MATRIX),
    "column_sums": case(lambda x: x.sum(axis=0), MATRIX),
    "softmax": case(jax.nn.softmax, WIDE_MATRIX),
    "long_softmax": case(jax.nn.log_softmax, Argument((1024, 131072), np.float32)),
    "norm_gradient": case(backward(rms_norm), MATRIX, MATRIX, ROW),
    "running_total": case(lambda x: x.cumsum(axis=1), WIDE_MATRIX, is_wide=False),
    "matrix_vector": case(jnp.matmul, ROW, WEIGHTS),
    "quantised_product": case(quantised, Argument((16, 2048)), BYTES, ROW, multiplies=True),
    "product": case(jnp.matmul, MATRIX, WEIGHTS, multiplies=True, uses_libraries=False),
    "integer_product": case(jnp.matmul, *[Argument((1024, 1024), np.int32)] * 2, is_wide=False),
    "attention": case(attention, HEADS, HEADS, HEADS, multiplies=True),
    "attention_gradient": case(backward(attention), HEADS, HEADS, HEADS, HEADS, multiplies=True),
    "decoding_attention": case(attention, Argument((4, 1, 16, 128)), HEADS, HEADS),
    "scatter": case(lambda x, rows, updates: x.at[rows].add(updates), MATRIX, INDICES, MATRIX, is_wide=False),
    "short_sort": case(jnp.argsort, Argument((8192, 512), np.float32), is_wide=False),
    "long_sort": case(jnp.sort, Argument((1 << 24,), np.float32), is_wide=False),
    "top_k": case(lambda x: lax.top_k(x, 40), Argument((64, 131072), np.float32), is_wide=False),
    "pallas": case(pallas_product, MATRIX, WEIGHTS, multiplies=True),
    "loop": case(iterated, Argument((1024,), np.float32), is_wide=False),
}
# Whole programs have kernels of each shape with more fused into them.
CASES |= {
    name: Case(PROGRAMS[name](1))
    for name in ("transformer_step", "decode_batch_1", "decode_batch_16", "resnet_blocks")
}
