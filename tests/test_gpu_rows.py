"""Rows that are reduced and then used, and columns that are reduced, against exact arithmetic."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import topologies

from bench.gpu_programs import BF16, Argument, lower, rms_norm
from bench.workload import Call
from support import assert_close, assert_like_numpy, assert_same, sample, typical


def whole(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def centred(xp, x):
    """Three passes, with results of both sizes."""
    shifted = x.astype(np.float32) - x.max(-1, keepdims=True).astype(np.float32)
    total = shifted.sum(-1, keepdims=True)
    least = (shifted - total).min(-1, keepdims=True)
    return (shifted + total - least).astype(x.dtype), total + 1


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((301, 3), np.float32),
        ((67, 40), BF16),
        ((3, 5, 768), BF16),
        ((1, 2048), np.float32),
        ((5, 1031), np.float32),
        ((2, 32768), BF16),
        ((2, 20001), np.int32),
        ((2, 40000), np.float32),
        ((130, 8), np.int8),
    ],
)
def test_each_size_of_row(shape, dtype):
    assert_like_numpy(centred, whole(*shape, dtype=dtype))


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.complex64])
def test_wide_types(x64, dtype):
    assert_like_numpy(lambda xp, x: x + x.sum(-1, keepdims=True), whole(5, 600, dtype=dtype))


def test_positions_of_maxima_are_used():
    def function(xp, x):
        return xp.where(xp.arange(300) == x.argmax(-1)[:, None], x.sum(-1, keepdims=True), x)

    assert_like_numpy(function, whole(9, 300))


def test_special_values_stay_in_their_rows():
    x = sample(6, 300)
    x[1, 7], x[2, 299], x[3, :], x[4, 1:] = np.nan, np.inf, -np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        exponentials = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True))
    assert_close(jax.jit(jax.nn.softmax)(x), exponentials / exponentials.sum(-1, keepdims=True))


def test_all_of_a_row_sees_the_sum_that_is_stored():
    def function(x):
        total = jnp.exp(x).sum(-1, keepdims=True)
        return total, x * total

    x = sample(3, 5000)
    total, scaled = jax.jit(function)(x)
    assert_same(scaled, x * np.asarray(total))


def test_rows_are_overwritten_in_place():
    def step(xp, x):
        return x - x.max(-1, keepdims=True) + x.min(-1, keepdims=True) % 3

    x = expected = whole(7, 50, dtype=np.int32)
    for _ in range(3):
        expected = step(np, expected)
    assert_same(jax.jit(lambda x: lax.fori_loop(0, 3, lambda _, x: step(jnp, x), x))(x), expected)
    assert_same(jax.jit(lambda x: step(jnp, x), donate_argnums=0)(jnp.array(x)), step(np, x))


@pytest.mark.parametrize("shape", [(259, 520), (4099, 34)])
def test_columns_are_summed_along_with_rows(shape):
    def function(xp, x, y):
        return (x * y).sum(0), y.max(0), y - x * (x * y).sum(-1, keepdims=True)

    assert_like_numpy(function, whole(*shape), whole(*shape, seed=1))


def test_what_rows_give_is_summed_down_the_columns():
    def function(xp, x, bias):
        shifted = x - x.max(-1, keepdims=True)
        return shifted, bias - 2 * shifted.sum(0)

    assert_like_numpy(function, whole(300, 512), whole(512))


@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((9001, 24), (0,), BF16),
        ((3, 130, 72), (1,), BF16),
        ((20, 1100), (0,), np.float32),
        ((7, 3, 90, 10), (0, 2), np.int8),
    ],
)
def test_columns(shape, axes, dtype):
    def function(xp, x):
        wide = x.astype(np.float32)
        return wide.sum(axes) + 1, (wide * wide).sum(axes), x.max(axes)

    assert_like_numpy(function, whole(*shape, dtype=dtype))


def picked(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], -1).mean()


def indexed(logits, labels):
    return -jax.nn.log_softmax(logits)[jnp.arange(len(labels)), labels].mean()


def normalized(logits, labels):
    return (jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[:, None], -1)[:, 0]).mean()


def one_hot(logits, labels):
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, logits.shape[-1])).sum(-1).mean()


LOSSES = [picked, indexed, normalized, one_hot]


@pytest.mark.parametrize("loss", LOSSES)
def test_cross_entropy(loss):
    logits, labels = sample(24, 200), np.arange(24, dtype=np.int32) * 37 % 200
    shares = np.exp(logits.astype(np.float64))
    shares /= shares.sum(-1, keepdims=True)
    expected = -np.log(shares[np.arange(24), labels]).mean(), (shares - np.eye(200)[labels]) / 24
    assert_close(jax.jit(jax.value_and_grad(loss))(logits, labels), expected)


def test_one_update_for_each_row_is_dropped_out_of_bounds():
    def function(x, positions):
        return jax.vmap(lambda row, at: (row * 2).at[at].add(5, mode="drop"))(x, positions)

    x, positions = whole(5, 40), np.array([0, 39, 40, -1, -41], np.int32)
    x[:, 1] = -0.0
    expected = x * 2
    expected[[0, 1, 3], [0, 39, 39]] += 5
    assert_same(jax.jit(function)(x, positions), expected)


@pytest.mark.parametrize(
    "rows", [lambda xp: xp.arange(4), lambda xp: xp.arange(4)[::-1], lambda xp: xp.arange(4) // 2]
)
def test_indices_that_count_the_rows(rows):
    def function(x, positions, updates):
        return (x + 1).at[rows(jnp)[:, None], jnp.arange(3), positions].add(updates)

    x, positions, updates = whole(4, 3, 9), whole(4, 3, dtype=np.int32), whole(4, 3, seed=1)
    expected = x + 1
    np.add.at(expected, (rows(np)[:, None], np.arange(3), positions), updates)
    assert_same(jax.jit(function)(x, positions, updates), expected)


def test_rows_that_are_looked_up():
    def function(xp, table, tokens):
        x = table[tokens]
        return x * x.sum(-1, keepdims=True), tokens < 0

    assert_like_numpy(function, whole(7, 72), whole(3, 11, dtype=np.int32))


def test_a_sum_of_gathered_elements():
    table, positions = whole(50, dtype=np.int32), sample(5003, dtype=np.int32) % 50
    assert_like_numpy(lambda xp, table, positions: table[positions].sum(dtype=np.int32), table, positions)


def layer_norm(x, gain, bias):
    wide = x.astype(np.float32)
    wide -= wide.mean(-1, keepdims=True)
    return (wide * lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-5) * gain + bias).astype(x.dtype)


def pulled_back(function):
    return lambda slope, *arguments: jax.vjp(function, *arguments)[1](slope)


def test_gradient_of_a_layer_norm():
    slope, x, gain = sample(256, 512), sample(256, 512, seed=1), sample(512)
    exact = x.astype(np.float64)
    scale = (exact.var(-1, keepdims=True) + 1e-5) ** -0.5
    normal, inner = (exact - exact.mean(-1, keepdims=True)) * scale, slope * gain.astype(np.float64)
    of_x = scale * (inner - inner.mean(-1, keepdims=True) - normal * (inner * normal).mean(-1, keepdims=True))
    expected = of_x, (slope * normal).sum(0), slope.sum(0, np.float64)
    # All are sums of terms of either sign.
    assert_close(jax.jit(pulled_back(layer_norm))(slope, x, gain, gain), expected, scale=typical)


@pytest.mark.parametrize("seed", range(48))
def test_random_programs(seed):
    """Integers wrap, so that any order of folding gives the same."""
    random = np.random.default_rng(seed)
    shape = [(6, 10, 24), (16, 16, 16), (4, 68, 1), (2, 130, 512), (1, 1, 700), (16, 32, 512)][seed % 6]
    choices = random.integers(1 << 30, size=(20, 4)).tolist()

    def function(xp, *values):
        values = list(values)
        for kind, first, second, third in choices:
            x, y = values[-1 - first % 3], values[second % len(values)]
            axes = [(2,), (2,), (2,), (1, 2), (0, 1), (1,)][third % 6]
            spread = xp.broadcast_to(x, shape)
            steps = [
                lambda x=x, y=y: x + y,
                lambda x=x, y=y: x * y + 1,
                lambda x=x, y=y: (x ^ y) // 3,
                lambda x=x, y=y: xp.where(x > y, x, 7 - y),
                lambda x=spread, axes=axes: x.sum(axes, np.int32, keepdims=True),
                lambda x=spread, axes=axes: x - x.max(axes, keepdims=True),
                lambda x=spread, y=y, axes=axes: y + x.sum(axes, np.int32, keepdims=True) % 5,
                lambda x=spread, y=y: xp.take_along_axis(x, xp.broadcast_to(y, shape)[..., :1] % shape[2], 2),
                lambda x=x, third=third: [x[::-1], x[..., ::-1], x.T.reshape(x.shape)][third % 3],
            ]
            values.append(steps[kind % len(steps)]())
        return [value for at, value in enumerate(values[::-1]) if at < 2 or choices[at % 20][3] % 5 == 0]

    assert_like_numpy(function, *(sample(*shape, dtype=np.int32, seed=seed) for seed in range(3)))


WIDE, GAIN = Argument((4096, 2048)), Argument((2048,))
LOGITS, LABELS = Argument((512, 32768)), Argument((512,), np.int32)


def with_gradient(loss):
    return jax.value_and_grad(lambda logits, labels: loss(logits.astype(np.float32), labels))


@pytest.mark.parametrize(
    ("function", "arguments", "passes", "launches"),
    [
        (jax.nn.softmax, [WIDE], 2, 1),
        (jax.nn.log_softmax, [LOGITS], 2, 1),
        (pulled_back(jax.nn.softmax), [WIDE, WIDE], 3, 1),
        (layer_norm, [WIDE, GAIN, GAIN], 2, 1),
        (pulled_back(rms_norm), [WIDE, WIDE, GAIN], 3.6, 3),
        *((with_gradient(loss), [LOGITS, LABELS], 2, 4) for loss in LOSSES),
    ],
)
def test_each_array_is_passed_over_once(platform, function, arguments, passes, launches):
    if platform != "ferrule_cuda":
        pytest.skip("counts for a described H100")
    chip = topologies.get_topology_desc("h100", platform).devices[0]
    costs = lower(Call(function, tuple(arguments)), chip).compile().cost_analysis()
    assert costs["bytes moved"] <= 1.02 * passes * 2 * np.prod(arguments[0].shape)
    assert costs["launches"] <= launches
