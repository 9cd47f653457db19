"""Plain array code, of the kind that replaces NumPy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..workload import Call, Inputs


def elementwise_chain(scale: int) -> Call:
    def chain(x: Array, y: Array) -> Array:
        gate = jax.nn.sigmoid(1.5 * x - y)
        return jnp.where(x > y, gate * jnp.tanh(y), (1 - gate) * jnp.sqrt(x * x + 1)) + 0.1 * jnp.abs(x - y)

    return Call(chain, tuple(Inputs().normal(2, 2_000_000 * scale)))


def softmax(scale: int) -> Call:
    return Call(jax.nn.softmax, (Inputs().normal(2000 * scale, 1000),))


def option_pricing(scale: int) -> Call:
    """Monte Carlo price, delta and vega of an Asian option, and quantiles of its payoff."""

    def price(spot: Array, volatility: Array, seed: Array) -> Any:
        shocks = jax.random.normal(jax.random.key(seed), (20_000 * scale, 100))
        paths = spot * jnp.exp(jnp.cumsum(0.1 * volatility * shocks - 0.005 * volatility**2, axis=1))
        payoff = jnp.maximum(paths.mean(axis=1) - 100, 0)
        return payoff.mean(), jnp.quantile(payoff, jnp.array([0.75, 0.95, 0.99]))

    return Call(
        jax.value_and_grad(price, (0, 1), has_aux=True), (np.float32(100), np.float32(0.2), np.uint32(0))
    )
