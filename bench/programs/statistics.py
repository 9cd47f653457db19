"""Sampling, filtering, regression and clustering."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.stats
import numpy as np
from jax import Array, lax

from ..workload import Call, Inputs


def nuts(scale: int) -> Call:
    """NumPyro's NUTS on a logistic regression with group effects."""
    import numpyro
    from numpyro import distributions, infer

    def model(features: Array, group: Array, outcome: Array) -> None:
        slopes = numpyro.sample("slopes", distributions.Normal().expand([features.shape[1]]))
        spread = numpyro.sample("spread", distributions.LogNormal(-1.0, 0.3))
        effects = numpyro.sample("effects", distributions.Normal().expand([12]))
        logits = features @ slopes + spread * effects[group]
        numpyro.sample("outcome", distributions.Bernoulli(logits=logits), obs=outcome)

    def sample(seed: Array, *data: Array) -> Any:
        # Adaptation magnifies rounding until the back ends take different steps, and so do different work.
        kernel = infer.NUTS(model, step_size=0.05, adapt_step_size=False, adapt_mass_matrix=False)
        chain = infer.MCMC(kernel, num_warmup=0, num_samples=60, progress_bar=False)
        chain.run(jax.random.key(seed), *data)
        return chain.get_samples()

    inputs, rows = Inputs(), 500 * scale
    features = inputs.normal(rows, 8, dtype=np.float64)
    outcome = (features.sum(axis=1) + 3 * inputs.normal(rows) > 0).astype(np.int32)
    return Call(sample, (np.uint32(0), features, inputs.integers(12, rows), outcome))


def gaussian_process(scale: int) -> Call:
    """The marginal likelihood under a Matérn kernel, and its gradient."""

    def evidence(log_parameters: dict[str, Array], x: Array, y: Array) -> Array:
        parameters = jax.tree.map(jnp.exp, log_parameters)
        offsets = (x[:, None] - x[None]) / parameters["length"]
        r = jnp.sqrt(3 * jnp.sum(offsets**2, axis=-1) + 1e-12)
        covariance = parameters["signal"] * (1 + r) * jnp.exp(-r) + parameters["noise"] * jnp.eye(len(x))
        factor = jnp.linalg.cholesky(covariance)
        return -0.5 * y @ jax.scipy.linalg.cho_solve((factor, True), y) - jnp.log(jnp.diag(factor)).sum()

    inputs = Inputs()
    x = inputs.normal(round(500 * scale**0.5), 3, dtype=np.float64)
    log_parameters = {"length": np.zeros(3), "signal": np.float64(0), "noise": np.float64(-2)}
    return Call(jax.value_and_grad(evidence), (log_parameters, x, np.sin(x).sum(axis=1)))


def kalman_filter(scale: int) -> Call:
    """The likelihood of a linear state-space model, and its gradient."""

    def likelihood(matrices: tuple[Array, Array], observations: Array) -> Array:
        dynamics, emission = matrices

        def step(belief: tuple[Array, Array], observed: Array) -> Any:
            mean = dynamics @ belief[0]
            covariance = dynamics @ belief[1] @ dynamics.T + 0.1 * jnp.eye(6)
            spread = emission @ covariance @ emission.T + 0.5 * jnp.eye(3)
            gain = jnp.linalg.solve(spread, emission @ covariance).T
            density = jax.scipy.stats.multivariate_normal.logpdf(observed, emission @ mean, spread)
            return (mean + gain @ (observed - emission @ mean), covariance - gain @ spread @ gain.T), density

        return lax.scan(step, (jnp.zeros(6), jnp.eye(6)), observations)[1].mean()

    inputs = Inputs()
    matrices = 0.6 * inputs.weights(6, 6), inputs.weights(3, 6)
    return Call(jax.value_and_grad(likelihood), (matrices, inputs.normal(1000 * scale, 3)))


def particle_filter(scale: int) -> Call:
    """A bootstrap filter for stochastic volatility, with systematic resampling."""
    count = 4000 * scale

    def run(seed: Array, returns: Array) -> Any:
        def step(particles: Array, data: tuple[Array, Array]) -> Any:
            key, observed = data
            move_key, resample_key = jax.random.split(key)
            particles = 0.95 * particles + 0.3 * jax.random.normal(move_key, particles.shape)
            log_weights = jax.scipy.stats.norm.logpdf(observed, scale=jnp.exp(particles / 2))
            weights = jax.nn.softmax(log_weights)
            points = (jax.random.uniform(resample_key) + jnp.arange(count)) / count
            survivors = particles[jnp.searchsorted(jnp.cumsum(weights), points)]
            return survivors, (weights @ particles, jax.nn.logsumexp(log_weights))

        keys = jax.random.split(jax.random.key(seed), len(returns))
        return lax.scan(step, jnp.zeros(count), (keys, returns))[1]

    return Call(run, (np.uint32(0), Inputs().normal(100, dtype=np.float64)))


def kmeans(scale: int) -> Call:
    clusters = 24

    def fit(points: Array, centres: Array) -> Any:
        def step(centres: Array, _: None) -> tuple[Array, Array]:
            distances = jnp.sum((points[:, None] - centres[None]) ** 2, axis=-1)
            nearest = jnp.argmin(distances, axis=1)
            sizes = jnp.bincount(nearest, length=clusters)
            centres = jax.ops.segment_sum(points, nearest, clusters) / jnp.maximum(sizes, 1)[:, None]
            return centres, distances.min(axis=1).mean()

        return lax.scan(step, centres, length=10)

    inputs, count = Inputs(), 20_000 * scale
    points = inputs.normal(clusters, 10, deviation=3)[inputs.integers(clusters, count)] + inputs.normal(
        count, 10
    )
    return Call(fit, (points, points[:clusters]))
