"""Differential equations, particles and environments."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..workload import Call, Inputs


def scalar_ode(scale: int) -> Call:
    """A driven, damped pendulum that locks to its drive, so that rounding does not grow."""
    del scale  # One trajectory has nothing to widen.

    def integrate(angle: Array, velocity: Array, dt: Array) -> Any:
        def step(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            angle, velocity = state
            velocity += dt * (0.4 * jnp.cos(0.7 * index * dt) - 0.5 * velocity - jnp.sin(angle))
            return angle + dt * velocity, velocity

        return lax.fori_loop(0, 200_000, step, (angle, velocity))

    return Call(integrate, (np.float32(1), np.float32(0), np.float32(1e-3)))


def adaptive_ode(scale: int) -> Call:
    """Fitting a predator-prey model: an adaptive Diffrax solve of several trajectories, and its gradient."""
    import diffrax

    def field(t: Any, y: Array, rates: Array) -> Array:
        prey, predators = y
        return jnp.stack([prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])])

    def solve(rates: Array, start: Array) -> Array:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Tsit5(),
            t0=0.0,
            t1=30.0,
            dt0=0.1,
            y0=start,
            args=rates,
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 30, 50)),
            stepsize_controller=diffrax.PIDController(rtol=1e-7, atol=1e-9),
        ).ys

    def loss(rates: Array, starts: Array) -> Array:
        return jnp.mean((jax.vmap(solve, (None, 0))(rates, starts) - 2.0) ** 2)

    starts = 2 + Inputs().normal(8 * scale, 2, deviation=0.3, dtype=np.float64)
    return Call(jax.value_and_grad(loss), (np.array([1.1, 0.4, 0.3, 0.9]), starts))


def spectral_flow(scale: int) -> Call:
    """Two-dimensional Navier-Stokes in vorticity form, by a dealiased pseudo-spectral method."""
    size, viscosity, dt = 128 * round(scale**0.5), 1e-3, 1e-2

    def evolve(vorticity: Array) -> Array:
        kx, ky = jnp.fft.fftfreq(size, 1 / size)[:, None], jnp.fft.rfftfreq(size, 1 / size)[None]
        k_squared = kx**2 + ky**2
        kept = (jnp.abs(kx) < size / 3) & (ky < size / 3)

        def tendency(w: Array) -> Array:
            stream = w / k_squared.at[0, 0].set(1)
            u, v, wx, wy = (jnp.fft.irfft2(1j * f) for f in (ky * stream, -kx * stream, kx * w, ky * w))
            return -jnp.fft.rfft2(u * wx + v * wy) * kept - viscosity * k_squared * w

        def step(_: Array, w: Array) -> Array:
            return w + dt * tendency(w + dt / 2 * tendency(w))

        return jnp.fft.irfft2(lax.fori_loop(0, 20, step, jnp.fft.rfft2(vorticity)))

    return Call(evolve, (Inputs().normal(size, size),))


def wave_stencil(scale: int) -> Call:
    """The wave equation in an uneven medium, by finite differences."""
    size = round(500 * scale**0.5)

    def evolve(pressure: Array, speed: Array) -> Array:
        def step(_: Array, fields: tuple[Array, Array]) -> tuple[Array, Array]:
            before, now = fields
            u = jnp.pad(now, 1)
            laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * now
            after = 2 * now - before + speed**2 * laplacian
            return now, after.at[0].set(now[1]).at[-1].set(now[-2])

        return lax.fori_loop(0, 100, step, (pressure, pressure))[1]

    inputs = Inputs()
    return Call(evolve, (inputs.normal(size, size), 0.4 + inputs.normal(size, size, deviation=0.02)))


def molecular_dynamics(scale: int) -> Call:
    """Lennard-Jones particles in a periodic box, with forces from the gradient of the energy."""
    side, dt = round(7 * scale ** (1 / 6)), 2e-3
    box = 1.2 * side

    def energy(positions: Array) -> Array:
        offsets = jnp.mod(positions[:, None] - positions[None] + box / 2, box) - box / 2
        itself = jnp.eye(len(positions), dtype=bool)
        inverse_sixth = jnp.where(itself, 1.0, jnp.sum(offsets**2, axis=-1)) ** -3
        return 2 * jnp.sum(jnp.where(itself, 0.0, inverse_sixth**2 - inverse_sixth))

    def evolve(positions: Array, velocities: Array) -> Any:
        def step(state: tuple[Array, Array], _: None) -> Any:
            positions, velocities = state
            potential, gradient = jax.value_and_grad(energy)(positions)
            velocities -= dt * gradient
            return (jnp.mod(positions + dt * velocities, box), velocities), potential

        return lax.scan(step, (positions, velocities), length=20)

    lattice = 1.2 * (np.indices((side,) * 3, np.float32).reshape(3, -1).T + 0.5)
    return Call(evolve, (lattice, Inputs().normal(*lattice.shape)))


def cartpole_rollout(scale: int) -> Call:
    """Many cart-pole environments under a sampled policy, each reset when its pole falls."""

    def reset(key: Array) -> Array:
        return jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)

    def physics(state: Array, action: Array) -> Array:
        _, speed, angle, spin = state
        push = (jnp.where(action == 1, 10.0, -10.0) + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
        torque = (9.8 * jnp.sin(angle) - jnp.cos(angle) * push) / (2 / 3 - jnp.cos(angle) ** 2 / 22)
        return state + 0.02 * jnp.array([speed, push - torque * jnp.cos(angle) / 22, spin, torque])

    def episode(policy: tuple[Array, Array], key: Array) -> Array:
        def step(state: Array, key: Array) -> tuple[Array, Array]:
            action_key, reset_key = jax.random.split(key)
            state = physics(
                state, jax.random.categorical(action_key, jnp.tanh(state @ policy[0]) @ policy[1])
            )
            fallen = (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > 0.21)
            return jnp.where(fallen, reset(reset_key), state), 1.0 - fallen

        return lax.scan(step, reset(key), jax.random.split(key, 200))[1].sum()

    def rollout(policy: tuple[Array, Array], seed: Array) -> Array:
        return jax.vmap(episode, (None, 0))(policy, jax.random.split(jax.random.key(seed), 512 * scale))

    inputs = Inputs()
    return Call(rollout, ((inputs.weights(4, 32), inputs.weights(32, 2)), np.uint32(0)))
