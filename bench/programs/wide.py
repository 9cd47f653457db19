"""Programs whose parallel work is not inside one elementwise kernel or product, at sizes for many cores."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..workload import Call, Inputs
from . import simulation


def ode_ensemble(scale: int) -> Call:
    """Damped, driven Duffing oscillators over a range of parameters, by the classical Runge-Kutta method."""
    dt = 1e-2

    def solve(start: Array, stiffness: Array) -> Array:
        def field(t: Array, y: Array) -> Array:
            position, velocity = y
            force = 0.2 * jnp.cos(t) - 0.5 * velocity - stiffness * position - 0.1 * position**3
            return jnp.stack([velocity, force])

        def step(y: Array, t: Array) -> tuple[Array, None]:
            k1 = field(t, y)
            k2 = field(t + dt / 2, y + dt / 2 * k1)
            k3 = field(t + dt / 2, y + dt / 2 * k2)
            k4 = field(t + dt, y + dt * k3)
            return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

        return lax.scan(step, start, dt * jnp.arange(1000))[0]

    inputs, count = Inputs(), 16_384 * scale
    return Call(jax.vmap(solve), (inputs.normal(count, 2), 2 + inputs.normal(count, deviation=0.2)))


def environments(scale: int) -> Call:
    """As many cart-poles under a small policy network as reinforcement learning collects from at once."""
    return simulation.cartpole_rollout(16 * scale)


def slice_sampling(scale: int) -> Call:
    """Chains of elliptical slice sampling. Each step shrinks a bracket until a point is accepted."""

    def log_likelihood(x: Array) -> Array:
        return -jnp.sum(jnp.log1p((x - 1) ** 2))

    def transition(x: Array, key: Array) -> tuple[Array, Array]:
        direction_key, level_key, angle_key, key = jax.random.split(key, 4)
        direction = jax.random.normal(direction_key, x.shape)
        level = log_likelihood(x) + jnp.log(jax.random.uniform(level_key))

        def point(angle: Array) -> Array:
            return x * jnp.cos(angle) + direction * jnp.sin(angle)

        def shrink(state: Any) -> Any:
            angle, low, high, key = state
            low, high = jnp.where(angle < 0, angle, low), jnp.where(angle < 0, high, angle)
            key, draw_key = jax.random.split(key)
            return jax.random.uniform(draw_key, minval=low, maxval=high), low, high, key

        angle = jax.random.uniform(angle_key, maxval=2 * jnp.pi)
        start = angle, angle - 2 * jnp.pi, angle, key
        x = point(lax.while_loop(lambda state: log_likelihood(point(state[0])) < level, shrink, start)[0])
        return x, x

    def sample(seed: Array, starts: Array) -> Array:
        def chain(key: Array, start: Array) -> Array:
            return lax.scan(transition, start, jax.random.split(key, 50))[1].mean(axis=0)

        return jax.vmap(chain)(jax.random.split(jax.random.key(seed), len(starts)), starts)

    return Call(sample, (np.uint32(0), Inputs().normal(2048 * scale, 8, dtype=np.float64)))


def adaptive_ensemble(scale: int) -> Call:
    """Van der Pol oscillators by the Bogacki-Shampine pair, each with steps of its own."""
    end = 10.0

    def solve(start: Array, damping: Array) -> Array:
        def field(y: Array) -> Array:
            return jnp.stack([y[1], damping * (1 - y[0] ** 2) * y[1] - y[0]])

        def step(state: Any) -> Any:
            t, y, dt = state
            dt = jnp.minimum(dt, end - t)
            k1 = field(y)
            k2 = field(y + dt / 2 * k1)
            k3 = field(y + 3 * dt / 4 * k2)
            after = y + dt * (2 * k1 + 3 * k2 + 4 * k3) / 9
            error = jnp.abs(dt * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * field(after)) / 72).max() / 1e-5
            next_dt = dt * jnp.clip(0.9 / jnp.cbrt(error), 0.2, 5)
            return jnp.where(error <= 1, t + dt, t), jnp.where(error <= 1, after, y), next_dt

        return lax.while_loop(lambda state: state[0] < end, step, (0.0, start, 0.01))[1]

    inputs, count = Inputs(), 8192 * scale
    damping = 1.5 + inputs.normal(count, deviation=0.3, dtype=np.float64)
    return Call(jax.vmap(solve), (inputs.normal(count, 2, dtype=np.float64), damping))


def long_cumsum(scale: int) -> Call:
    return Call(jnp.cumsum, (Inputs().normal(32_000_000 * scale),))


def long_argmax(scale: int) -> Call:
    """One draw from a very large categorical distribution, by the Gumbel trick."""

    def draw(seed: Array, logits: Array) -> Array:
        return jax.random.categorical(jax.random.key(seed), logits)

    return Call(draw, (np.uint32(0), Inputs().normal(24_000_000 * scale)))


def large_scatter(scale: int) -> Call:
    """Deposits particles on a grid that is too large for the cache."""
    inputs, cells, particles = Inputs(), 16_000_000 * scale, 8_000_000 * scale

    def deposit(cell: Array, mass: Array) -> Array:
        return jnp.zeros(cells).at[cell].add(mass)

    return Call(deposit, (inputs.integers(cells, particles), inputs.normal(particles)))


def _covariances(count: int, size: int) -> np.ndarray:
    samples = Inputs().normal(count, size, 2 * size, deviation=size**-0.5)
    return samples @ samples.mT


def batched_cholesky(scale: int) -> Call:
    return Call(jnp.linalg.cholesky, (_covariances(4096 * scale, 64),))


def batched_eigh(scale: int) -> Call:
    """Whitening matrices, which do not depend on the signs of the eigenvectors."""

    def inverse_root(covariances: Array) -> Array:
        values, vectors = jnp.linalg.eigh(covariances)
        return (vectors * lax.rsqrt(values)[:, None]) @ vectors.mT

    return Call(inverse_root, (_covariances(1024 * scale, 32),))


def batched_fft(scale: int) -> Call:
    """Filters many signals in the frequency domain."""

    def smooth(signals: Array) -> Array:
        return jnp.fft.irfft(jnp.fft.rfft(signals) / (1 + 100 * jnp.fft.rfftfreq(signals.shape[1])))

    return Call(smooth, (Inputs().normal(4096 * scale, 4096),))


def long_sort(scale: int) -> Call:
    return Call(jnp.sort, (Inputs().normal(4_000_000 * scale),))


def large_copy(scale: int) -> Call:
    """Replaces one row of a table that is not donated."""
    inputs = Inputs()
    return Call(
        lambda table, at, row: table.at[at].set(row),
        (inputs.normal(64_000 * scale, 1024), np.int32(7), inputs.normal(1024)),
    )


def independent_branches(scale: int) -> Call:
    """Recurrent networks of different widths, which no `vmap` can join. Each step is too small to share."""

    def run(networks: list[tuple[Array, Array]], signal: Array) -> list[Array]:
        def last_state(recurrent: Array, incoming: Array) -> Array:
            def step(state: Array, x: Array) -> tuple[Array, None]:
                return jnp.tanh(state @ recurrent + x @ incoming), None

            return lax.scan(step, jnp.zeros(len(recurrent)), signal)[0]

        return [last_state(*network) for network in networks]

    inputs = Inputs()
    networks = [(0.8 * inputs.weights(width, width), inputs.weights(8, width)) for width in range(64, 128, 2)]
    return Call(run, (networks, inputs.normal(4000 * scale, 8)))
