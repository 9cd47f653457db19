"""Products with a vector, with a few rows and with quantised weights give the exact sums, in few launches.

The operands are small integers, so every order of adding gives the same sum.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import topologies

from bench import gpu_programs
from support import assert_same, sample

BF16, F16, F32 = jnp.bfloat16, np.float16, np.float32


def small(*shape, dtype=BF16, seed=0):
    return (sample(*shape, dtype=np.int8, seed=seed) % 7 - 3).astype(dtype)


def exact(x, weights, dtype):
    return (np.asarray(x, np.float64) @ np.asarray(weights, np.float64)).astype(dtype)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "stored", "dtype"),
    [
        (1, 512, 256, BF16, BF16),
        (1, 1000, 72, F32, F32),
        (1, 276, 260, F16, F16),
        (1, 304, 272, np.int8, BF16),
        (1, 8200, 24, BF16, BF16),
        (3, 256, 144, np.int8, F32),
        (21, 136, 250, np.int8, F32),
        (16, 512, 512, BF16, BF16),
        (5, 520, 536, F16, F16),
        (16, 256, 128, np.int8, BF16),
        (7, 400, 112, np.int8, F16),
        (19, 131, 257, np.int8, BF16),
        (40, 132, 260, jnp.float8_e4m3fn, BF16),
        (2, 4112, 16, jnp.int4, BF16),
    ],
)
def test_a_product_with_scales_and_a_residual(rows, depth, columns, stored, dtype, transposed):
    x, weights = small(rows, depth, dtype=dtype), small(depth, columns, dtype=stored, seed=1)
    scales, residual = small(columns, dtype=dtype, seed=2), small(rows, columns, dtype=dtype, seed=3)

    def layer(x, weights, scales, residual):
        return x @ (weights.T if transposed else weights).astype(dtype) * scales + residual

    result = jax.jit(layer)(x, weights.T.copy() if transposed else weights, scales, residual)
    assert_same(result, exact(x, weights, dtype) * scales + residual)


@pytest.mark.parametrize("rows", [1, 9])
def test_weights_with_a_scale_and_a_zero_for_each_group(rows):
    x, codes = small(rows, 512), (small(8, 64, 160, dtype=np.int8) + 3).astype(np.uint8)
    scales, zeros = small(8, 1, 160, seed=1), small(8, 1, 160, seed=2)

    def decode(codes, scales, zeros):
        return ((codes.astype(BF16) - zeros) * scales).reshape(512, 160)

    result = jax.jit(lambda x, *weights: x @ decode(*weights))(x, codes, scales, zeros)
    assert_same(result, exact(x, decode(codes, scales, zeros), BF16))


@pytest.mark.parametrize("rows", [1, 9])
def test_weights_packed_in_words(rows):
    x, words = small(rows, 512), np.random.default_rng(0).integers(0, 1 << 32, (64, 1, 160), np.uint32)

    def decode(words):
        codes = words >> np.arange(0, 32, 4, dtype=np.uint32)[:, None] & np.uint32(15)
        return (codes.astype(BF16) - np.array(8, BF16)).reshape(512, 160)

    assert_same(jax.jit(lambda x, words: x @ decode(words))(x, words), exact(x, decode(words), BF16))


def halves_of_bytes(xp, packed):
    return xp.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1).astype(BF16) - np.array(8, BF16)


@pytest.mark.parametrize(("rows", "transposed"), [(1, False), (1, True), (9, False), (9, True)])
def test_weights_packed_in_bytes(rows, transposed):
    x, packed = small(rows, 288), np.random.default_rng(0).integers(0, 256, (288, 144), np.uint8)

    def decode(xp, packed):
        return halves_of_bytes(xp, packed).T if transposed else halves_of_bytes(xp, packed)

    result = jax.jit(lambda x, packed: x @ decode(jnp, packed))(x, packed)
    assert_same(result, exact(x, decode(np, packed), BF16))


@pytest.mark.parametrize("rows", [1, 4])
def test_products_of_one_input_and_an_update_of_a_cache(rows):
    x, cache = small(rows, 512), small(rows, 3, 512)
    weights = [small(512, 512, seed=seed) for seed in range(3)]

    def project(x, weights, cache, position):
        query, key, value = (x @ matrix for matrix in weights)
        return query, lax.dynamic_update_slice_in_dim(cache, (key + value)[:, None], position, 1)

    query, key, value = (exact(x, matrix, BF16) for matrix in weights)
    updated = cache.copy()
    updated[:, 1] = key + value
    assert_same(jax.jit(project)(x, weights, cache, 1), (query, updated))


@pytest.mark.parametrize("rows", [1, 8])
def test_the_weights_of_a_chosen_expert(rows):
    x, experts = small(rows, 256), small(3, 256, 256, dtype=np.int8)
    result = jax.jit(lambda x, experts, chosen: x @ experts[chosen].astype(BF16))(x, experts, 2)
    assert_same(result, exact(x, experts[2], BF16))


@pytest.mark.parametrize("rows", [1, 5])
def test_an_infinity_stays_in_its_row_and_column(rows):
    """The tiles reach past both ends of the sums, where the first elements stand in for what is not there."""
    x, weights = np.ones((rows, 520), BF16), np.ones((520, 520), BF16)
    x[0, 0] = weights[0, 0] = np.inf
    assert_same(jax.jit(jnp.matmul)(x, weights), exact(x, weights, BF16))


def test_subnormal_halves_count():
    x, weights = small(4, 256, dtype=F16) * F16(2**-20), small(256, 128, dtype=np.int8)
    assert_same(jax.jit(lambda x, weights: x @ weights.astype(F16))(x, weights), exact(x, weights, F16))


def costs(platform, function, *arguments):
    chip = {"ferrule_cuda": "h100", "ferrule_rocm": "mi300x"}.get(platform)
    if chip is None:
        pytest.skip("the platform has no matrix instructions")
    device = topologies.get_topology_desc(chip, platform).devices[0]
    compiled = gpu_programs.lower(gpu_programs.Call(function, arguments), device).compile()
    return compiled.cost_analysis()["launches"], compiled.memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("rows", [1, 16, 200])
def test_quantised_weights_are_never_stored_wide(platform, rows):
    def layer(x, codes, scales):
        return jax.nn.relu(x @ (codes.astype(BF16) * scales).reshape(4096, 4096))

    shapes = ((rows, 4096), BF16), ((32, 128, 4096), np.int8), ((32, 1, 4096), BF16)
    assert costs(platform, layer, *(gpu_programs.Argument(*shape) for shape in shapes)) == (1, 0)


@pytest.mark.parametrize("rows", [1, 16])
def test_packed_weights_are_never_stored_unpacked(platform, rows):
    x, packed = gpu_programs.Argument((rows, 4096)), gpu_programs.Argument((4096, 2048), np.uint8)
    assert costs(platform, lambda x, packed: x @ halves_of_bytes(jnp, packed).T, x, packed) == (1, 0)


@pytest.mark.parametrize("rows", [1, 16])
def test_products_of_one_input_share_a_launch(platform, rows):
    x, weights = gpu_programs.Argument((rows, 2048)), [gpu_programs.Argument((2048, 2048))] * 3
    assert costs(platform, lambda x, weights: [x @ matrix for matrix in weights], x, weights) == (1, 0)
