"""Attention from plain JAX code, which a GPU runs without storing the scores."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_close, on_xla, sample, typical

BF16 = jnp.bfloat16


def inputs(queries=80, keys=None, heads=2, shared=None, depth=48, values=None, dtype=BF16, batch=1):
    """Queries, keys, values and the slope of the result."""
    keys, shared, values = keys or queries, shared or heads, values or depth
    shapes = [
        (queries, heads, depth),
        (keys, shared, depth),
        (keys, shared, values),
        (queries, heads, values),
    ]
    return [sample(batch, *shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def scores_of(q, k, **options):
    return jnp.einsum("bqhd,bkhd->bhqk", q, k, **options) * q.shape[-1] ** -0.5


def mix(shares, v):
    return jnp.einsum("bhqk,bkhd->bqhd", shares.astype(v.dtype), v)


def causal(q, k):
    return jnp.tri(q.shape[1], k.shape[1], k.shape[1] - q.shape[1], dtype=bool)


def masked(q, k, v, mask=causal, hidden=-1e30):
    return mix(jax.nn.softmax(jnp.where(mask(q, k), scores_of(q, k).astype(jnp.float32), hidden)), v)


def window(q, k):
    distance = jnp.arange(q.shape[1])[:, None] - jnp.arange(k.shape[1])
    return (distance >= 0) & (distance < 40)


def documents(q, k):
    numbers = np.searchsorted([17, 150, 151], np.arange(q.shape[1]), "right")
    return jnp.asarray(numbers)[:, None] == jnp.asarray(numbers)


def by_hand(q, k, v):
    scores = scores_of(q, k, preferred_element_type=jnp.float32) + jnp.where(causal(q, k), 0, -1e9)
    terms = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
    return mix(terms / terms.sum(-1, keepdims=True), v)


def by_logarithms(q, k, v):
    scores = 5 * jnp.tanh(scores_of(q, k).astype(jnp.float32) / 5)
    return mix(jnp.exp(scores - jax.nn.logsumexp(scores, -1, keepdims=True)), v)


def narrow(q, k, v):
    """As Flax writes it."""
    return mix(jax.nn.softmax(jnp.where(causal(q, k), scores_of(q, k), jnp.finfo(q.dtype).min)), v)


def biased(q, k, v):
    bias = sample(q.shape[2], q.shape[1], k.shape[1])
    return mix(jax.nn.softmax(scores_of(q, k) + jnp.asarray(bias), where=window(q, k)), v)


def with_dropout(q, k, v):
    shares = jax.nn.softmax(scores_of(q, k).astype(jnp.float32))
    return mix(jnp.where(jax.random.bernoulli(jax.random.key(0), 0.75, shares.shape), shares / 0.75, 0), v)


def linear(q, k, v):
    return mix(jnp.where(causal(q, k), scores_of(q, k), 0), v)


def repeated(q, k, v):
    return masked(q, *(jnp.repeat(x, q.shape[2] // k.shape[2], 2) for x in (k, v)))


def from_one_array(q, k, v):
    """Slices of one projection, with heads first, and a mask that is a constant."""
    joined = lax.optimization_barrier(jnp.concatenate([x.reshape(*x.shape[:2], -1) for x in (q, k, v)], -1))
    q, k, v = (x.reshape(q.shape).swapaxes(1, 2) for x in jnp.split(joined, 3, -1))
    scores = jnp.where(np.tri(q.shape[2]) == 0, -jnp.inf, q @ k.mT / 4)
    return (jax.nn.softmax(scores.astype(jnp.float32)).astype(v.dtype) @ v).swapaxes(1, 2)


def with_a_sink(q, k, v):
    """The gradient goes through the maximum too."""
    scores = scores_of(q, k, preferred_element_type=jnp.float32)
    most = jnp.maximum(scores.max(-1, keepdims=True), 1)
    terms = jnp.exp(scores - most)
    return mix(terms / (terms.sum(-1, keepdims=True) + jnp.exp(1 - most)), v)


def layers(q, k, v):
    return lax.scan(jax.checkpoint(lambda x, _: (masked(x, k, v), None)), q, length=2)[0]


def with_gradients(attend):
    def both(q, k, v, slope):
        result, pull_back = jax.vjp(attend, q, k, v)
        return result, *pull_back(slope)

    return both


def passes(compiled):
    return compiled.as_text().count("ferrule pairs")


def is_fused(platform, dtype):
    """A chip with no matrix instructions leaves the products to its library, and only NVIDIA's allow TF32."""
    device = jax.devices()[0]
    if platform == "ferrule_cuda":
        return float(device.compute_capability) >= 8
    if platform == "ferrule_rocm" and not device.architecture.startswith(
        ("gfx90a", "gfx94", "gfx95", "gfx11")
    ):
        return False
    return platform != "ferrule_cpu" and dtype != np.float32


def check(platform, function, arguments, fused):
    """Compares with the same formula in `f32`. Each result is a sum of terms that are rounded to 16 bits."""
    compiled = jax.jit(function).lower(*arguments).compile()
    assert passes(compiled) == (fused if is_fused(platform, arguments[0].dtype) else 0)
    wide = [x.astype(np.float32) if jnp.issubdtype(x.dtype, jnp.floating) else x for x in arguments]
    step = float(jnp.finfo(arguments[0].dtype).eps)
    for got, wanted in zip(
        *map(jax.tree.leaves, (compiled(*arguments), on_xla(function, *wide))), strict=True
    ):
        got = np.asarray(got).astype(np.float32)
        assert_close(got, wanted, max(12 * step, 2e-2 * (step < 1e-6)), scale=typical(wanted))
        assert typical(got - wanted) <= max(2 * step, 2e-3) * typical(wanted)


SPELLINGS = {
    "causal": (masked, inputs(264, depth=16), 4),
    "window": (functools.partial(masked, mask=window, hidden=-np.inf), inputs(300, depth=16), 4),
    "documents": (functools.partial(masked, mask=documents), inputs(256, depth=16), 4),
    "by_hand": (by_hand, inputs(256, depth=16), 4),
    "by_logarithms": (by_logarithms, inputs(), 5),
    "narrow": (narrow, inputs(), 4),
    "biased": (biased, inputs(), 5),
    "dropout": (with_dropout, inputs(), 4),
    "linear": (linear, inputs(256, depth=16), 4),
    "repeated": (repeated, inputs(heads=4, shared=2), 4),
    "from_one_array": (from_one_array, inputs(256, depth=16), 4),
    "with_a_sink": (with_a_sink, inputs(), 6),
    "one_head_of_keys": (jax.nn.dot_product_attention, inputs(40, heads=5, shared=1, batch=2), 4),
    "layers": (layers, inputs(), 5),
    "library": (functools.partial(jax.nn.dot_product_attention, is_causal=True), inputs(), 4),
    "grouped": (
        functools.partial(jax.nn.dot_product_attention, is_causal=True),
        inputs(256, heads=4, shared=2, depth=16),
        4,
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(platform, name):
    attend, arguments, fused = SPELLINGS[name]
    check(platform, with_gradients(attend), arguments, fused)


SIZES = {
    "f16": (inputs(dtype=np.float16), 4),
    "f32": (inputs(depth=64, dtype=np.float32), 4),
    "f32_too_shallow_for_tf32": (inputs(dtype=np.float32), 0),
    "odd_depth": (inputs(depth=45, values=21), 4),
    "deep": (inputs(70, depth=128), 4),
    "deepest": (inputs(70, depth=256), 5),
    "short": (inputs(33, heads=5, batch=3, depth=40), 4),
    "long_keys": (inputs(20, 700, depth=32), 4),
}


@pytest.mark.parametrize("name", SIZES)
def test_sizes(platform, name):
    check(platform, with_gradients(masked), *SIZES[name])


def test_the_gradients_of_a_bias_and_a_temperature(platform):
    def loss(bias, temperature, q, k, v, slope):
        shares = jax.nn.softmax(scores_of(q, k).astype(jnp.float32) * temperature[:, None, None] + bias)
        return (mix(shares, v) * slope).astype(jnp.float32).sum()

    def gradients(q, k, v, slope, bias, temperature):
        of_bias, of_temperature, of_q = jax.grad(loss, (0, 1, 2))(bias, temperature, q, k, v, slope)
        # All the terms of a row cancel but for their scores, which leaves their rounding large in this sum.
        return of_bias, of_q, of_temperature + 1000

    check(platform, gradients, [*inputs(batch=2), sample(2, 80, 80), np.float32([1, 0.5])], 3)


@pytest.mark.parametrize(("heads", "shared", "hidden"), [(3, 3, -1e30), (8, 2, -np.inf)])
def test_decoding(platform, heads, shared, hidden):
    def decode(q, keys, values, new, position):
        keys, values = (
            lax.dynamic_update_slice_in_dim(x, new[:, :, :shared], position, 1) for x in (keys, values)
        )
        scores = jnp.einsum("bqhgd,bkhd->bhgqk", q.reshape(2, 1, shared, -1, 128), keys) * 128**-0.5
        shares = jax.nn.softmax(jnp.where(jnp.arange(700) <= position, scores.astype(jnp.float32), hidden))
        return jnp.einsum("bhgqk,bkhd->bqhgd", shares.astype(values.dtype), values)

    check(platform, decode, [*inputs(1, 700, heads, shared, 128, batch=2), np.int32(333)], 1)


@pytest.mark.parametrize("hidden", [-1e30, -np.inf])
@pytest.mark.parametrize("spoiled", [None, 0, 1, 2, 3])
def test_hidden_tiles_count_where_they_should(hidden, spoiled):
    """A row that is hidden whole attends to all keys or is NaN, and a zero weight hides no infinity."""

    def attend(q, k, v, slope, first):
        def mask(q, k):
            return causal(q, k) & (jnp.arange(k.shape[1]) >= first)

        return with_gradients(functools.partial(masked, mask=mask, hidden=hidden))(q, k, v, slope)

    arguments = inputs(264, depth=16)
    if spoiled is not None:
        arguments[spoiled][0, 260 if spoiled in (1, 2) else 2, 0, 5] = np.inf
    arguments.append(np.int32(3 if spoiled is None else 0))
    for got, wanted in zip(jax.jit(attend)(*arguments), on_xla(attend, *arguments), strict=True):
        got, wanted = np.asarray(got).astype(np.float32), wanted.astype(np.float32)
        np.testing.assert_array_equal(np.isfinite(got), np.isfinite(wanted))
        assert_close(got[np.isfinite(got)], wanted[np.isfinite(got)], 0.1, scale=typical(wanted))


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True, "local_window_size": (9, 0), "return_residual": True},
        {"query_seq_lengths": np.int32([50]), "key_value_seq_lengths": np.int32([61]), "scale": 0.1},
    ],
)
def test_attention_that_asks_for_cudnn(platform, options):
    if platform == "ferrule_cpu":
        pytest.skip("only a GPU is asked for cuDNN")
    q, k, v, _ = inputs(heads=4, shared=2)
    attend = functools.partial(jax.nn.dot_product_attention, **options)
    got = jax.jit(functools.partial(attend, implementation="cudnn"))(q, k, v)
    # The two roundings of a result may differ by a step, which is 1/128 of the largest terms.
    assert_close(got, on_xla(attend, q, k, v), 2e-2, scale=typical)


@pytest.mark.parametrize(
    "arguments", [inputs(64, 96, depth=256, dtype=np.float32), inputs(32, 200, depth=64)]
)
def test_all_passes_compute_the_same_scores(arguments):
    """The gradient of a maximum goes to the elements that equal it, in passes whose tiles differ."""

    def slopes(q, k):
        best = jax.grad(
            lambda k: jax.nn.softmax(scores_of(q, k, preferred_element_type=jnp.float32)).max(-1).sum()
        )
        return best(k).astype(jnp.float32)

    got, wanted = jax.jit(slopes)(*arguments[:2]), on_xla(slopes, *arguments[:2])
    # With products in TF32, a few rows may choose another key.
    assert typical(np.asarray(got) - wanted) <= 0.2 * typical(wanted)


def with_themselves(q, k, v):
    shares = jax.nn.softmax(scores_of(q, k)).astype(jnp.float32)
    return (shares[:, :, :, None] * shares[:, :, None]).sum(-1)


def masked_by_their_maxima(q, k, v):
    scores = scores_of(q, k, preferred_element_type=jnp.float32)
    is_visible = scores.max(-1)[..., None] > scores.max(-2)[:, :, None] - 100
    return mix(jax.nn.softmax(jnp.where(is_visible, scores, -1e9)), v)


def capped_with_infinite_keys(q, k, v):
    scores = jnp.tanh(scores_of(q, k.at[0, 260, 0, :2].set(np.inf), preferred_element_type=jnp.float32))
    return mix(jax.nn.softmax(scores + jnp.where(causal(q, k), 0, -1e9)), v)


@pytest.mark.parametrize("function", [with_themselves, masked_by_their_maxima, capped_with_infinite_keys])
def test_unusual_uses_of_scores(function):
    arguments = inputs(80 if function is with_themselves else 264, depth=48)[:3]
    assert_close(jax.jit(function)(*arguments), on_xla(function, *arguments), 0.1, scale=typical)
