"""Real libraries, unmodified, agree with XLA."""

import diffrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
import pytest
from numpyro import distributions, infer

from support import assert_close, assert_like_xla, on_xla, sample


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, images):
        x = nn.relu(nn.BatchNorm(use_running_average=False)(nn.Conv(8, (3, 3), use_bias=False)(images)))
        x = nn.max_pool(x, (2, 2), (2, 2)).reshape(len(x), -1, 8)
        x += nn.MultiHeadDotProductAttention(num_heads=2)(nn.LayerNorm()(x))
        return nn.Dense(3)(nn.Dropout(0.1, deterministic=False)(x).reshape(len(x), -1))


def test_flax_and_optax_training():
    model, optimizer = Classifier(), optax.adamw(optax.cosine_decay_schedule(1e-2, 20))

    def train(images, labels):
        def loss(parameters, statistics, key):
            variables = {"params": parameters, "batch_stats": statistics}
            logits, changed = model.apply(variables, images, rngs={"dropout": key}, mutable="batch_stats")
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), changed[
                "batch_stats"
            ]

        def step(state, key):
            parameters, statistics, moments = state
            (value, statistics), gradient = jax.value_and_grad(loss, has_aux=True)(
                parameters, statistics, key
            )
            updates, moments = optimizer.update(gradient, moments, parameters)
            return (optax.apply_updates(parameters, updates), statistics, moments), value

        variables = model.init(jax.random.key(0), images)
        state = variables["params"], variables["batch_stats"], optimizer.init(variables["params"])
        return jax.lax.scan(step, state, jax.random.split(jax.random.key(1), 20))[1]

    batch = sample(24, 8, 8, 1), np.arange(24) % 3
    with jax.default_matmul_precision("highest"):
        losses = jax.jit(train)(*batch)
        assert_close(losses, on_xla(train, *batch), 1e-3)
    assert losses[-1] < losses[0] / 2


def decay(rate, **options):
    term = diffrax.ODETerm(lambda t, y, rate: -rate * y)
    controller = diffrax.PIDController(rtol=1e-6, atol=1e-8)
    return diffrax.diffeqsolve(
        term, diffrax.Tsit5(), 0.0, 2.0, 0.1, 1.0, rate, stepsize_controller=controller, **options
    ).ys[0]


def test_diffrax_solve_and_its_gradient():
    value, gradient = jax.value_and_grad(decay)(0.7)
    assert (value, gradient) == pytest.approx((np.exp(-1.4), -2 * np.exp(-1.4)), rel=1e-4)
    assert_close((value, gradient), on_xla(jax.value_and_grad(decay), 0.7), 1e-4)


def test_diffrax_reports_a_failed_solve():
    with pytest.raises(Exception, match="maximum number of solver steps"):
        decay(jnp.float32(0.7), max_steps=2).block_until_ready()


def normal_mean(observed):
    mean = numpyro.sample("mean", distributions.Normal(0, 10))
    deviation = numpyro.sample("deviation", distributions.HalfNormal(5))
    numpyro.sample("observed", distributions.Normal(mean, deviation), obs=observed)


def draw(observed, warmup, samples):
    chain = infer.MCMC(infer.NUTS(normal_mean), num_warmup=warmup, num_samples=samples, progress_bar=False)
    chain.run(jax.random.key(0), observed)
    return chain.get_samples()


def test_numpyro_nuts_finds_the_posterior():
    observed = 3 + 2 * sample(400)
    means = draw(observed, 300, 1000)["mean"]
    assert means.mean() == pytest.approx(observed.mean(), abs=0.03)
    assert means.std() == pytest.approx(observed.std() / 20, rel=0.2)


def test_numpyro_nuts_takes_the_steps_that_xla_takes(x64):
    # A short chain, because a long one magnifies rounding until the two part.
    assert_like_xla(lambda observed: draw(observed, 10, 10), sample(50, dtype=np.float64), tolerance=1e-6)
