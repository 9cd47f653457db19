"""One optimizer step of common networks, with Flax and Optax."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..workload import Call, Inputs


def train_step(loss: Callable[..., Array], optimizer: Any, parameters: Any, *batch: Any) -> Call:
    import optax

    def step(state: Any, *batch: Array) -> Any:
        parameters, moments = state
        value, gradient = jax.value_and_grad(loss)(parameters, *batch)
        updates, moments = optimizer.update(gradient, moments, parameters)
        return (optax.apply_updates(parameters, updates), moments), value

    # Moments as in mid-training: from zero, Adam turns rounding noise in a gradient into a full step.
    shapes = jax.eval_shape(optimizer.init, parameters)
    moments = jax.tree.map(lambda leaf: np.full(leaf.shape, 1e-4).astype(leaf.dtype), shapes)
    return Call(step, ((parameters, moments), *batch), carries_state=True)


def transformer(scale: int) -> Call:
    import flax.linen as nn
    import optax

    vocabulary, width = 1000, 128

    class LanguageModel(nn.Module):
        @nn.compact
        def __call__(self, tokens: Array) -> Array:
            x = nn.Embed(vocabulary, width)(tokens) + nn.Embed(128, width)(jnp.arange(tokens.shape[1]))
            mask = nn.make_causal_mask(tokens)
            for _ in range(3):
                x += nn.MultiHeadDotProductAttention(num_heads=4)(nn.LayerNorm()(x), mask=mask)
                x += nn.Dense(width)(nn.gelu(nn.Dense(4 * width)(nn.LayerNorm()(x))))
            return nn.Dense(vocabulary)(nn.LayerNorm()(x))

    def loss(parameters: Any, tokens: Array) -> Array:
        logits = model.apply(parameters, tokens[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    inputs, model = Inputs(), LanguageModel()
    tokens = inputs.integers(vocabulary, 8 * scale, 129)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-4))
    return train_step(loss, optimizer, inputs.parameters(model, tokens[:, :-1]), tokens)


def residual_cnn(scale: int) -> Call:
    import flax.linen as nn
    import optax

    class Classifier(nn.Module):
        @nn.compact
        def __call__(self, x: Array) -> Array:
            for features in (16, 32, 64):
                x = nn.relu(nn.GroupNorm(8)(nn.Conv(features, (3, 3))(x)))
                x = nn.relu(x + nn.Conv(features, (3, 3))(x))
                x = nn.max_pool(x, (2, 2), strides=(2, 2))
            return nn.Dense(10)(x.mean(axis=(1, 2)))

    def loss(parameters: Any, images: Array, labels: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(model.apply(parameters, images), labels).mean()

    inputs, model = Inputs(), Classifier()
    images, labels = inputs.normal(32 * scale, 32, 32, 3), inputs.integers(10, 32 * scale)
    return train_step(loss, optax.sgd(0.01, momentum=0.9), inputs.parameters(model, images), images, labels)


def autoencoder(scale: int) -> Call:
    """A variational autoencoder: strided and transposed convolutions, and random numbers."""
    import flax.linen as nn
    import optax

    class Autoencoder(nn.Module):
        @nn.compact
        def __call__(self, x: Array, seed: Array) -> tuple[Array, Array]:
            for features in (16, 32):
                x = nn.silu(nn.Conv(features, (3, 3), strides=2)(x))
            mean, log_variance = jnp.split(nn.Dense(40)(x.reshape(len(x), -1)), 2, axis=1)
            z = mean + jnp.exp(log_variance / 2) * jax.random.normal(jax.random.key(seed), mean.shape)
            y = nn.silu(nn.Dense(7 * 7 * 32)(z)).reshape(x.shape)
            y = nn.silu(nn.ConvTranspose(16, (3, 3), strides=(2, 2))(y))
            divergence = 0.5 * jnp.sum(mean**2 + jnp.exp(log_variance) - 1 - log_variance, axis=1)
            return nn.ConvTranspose(1, (3, 3), strides=(2, 2))(y), divergence

    def loss(parameters: Any, images: Array, seed: Array) -> Array:
        logits, divergence = model.apply(parameters, images, seed)
        return jnp.mean(optax.sigmoid_binary_cross_entropy(logits, images).sum(axis=(1, 2, 3)) + divergence)

    inputs, model = Inputs(), Autoencoder()
    batch = inputs.integers(2, 32 * scale, 28, 28, 1).astype(np.float32), np.uint32(1)
    return train_step(loss, optax.adam(1e-3), inputs.parameters(model, *batch), *batch)


def lstm(scale: int) -> Call:
    import flax.linen as nn
    import optax

    class Tagger(nn.Module):
        @nn.compact
        def __call__(self, tokens: Array) -> Array:
            return nn.Dense(20)(nn.RNN(nn.OptimizedLSTMCell(128))(nn.Embed(500, 64)(tokens)))

    def loss(parameters: Any, tokens: Array, tags: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(model.apply(parameters, tokens), tags).mean()

    inputs, model = Inputs(), Tagger()
    tokens, tags = inputs.integers(500, 16 * scale, 100), inputs.integers(20, 16 * scale, 100)
    return train_step(loss, optax.adam(1e-3), inputs.parameters(model, tokens), tokens, tags)


def graph_network(scale: int) -> Call:
    """Graph attention over an edge list: gathers and segment sums."""
    import flax.linen as nn
    import optax

    nodes, edges = 5000 * scale, 40_000 * scale

    class GraphAttention(nn.Module):
        @nn.compact
        def __call__(self, x: Array, senders: Array, receivers: Array) -> Array:
            for _ in range(3):
                h = nn.Dense(48)(x)
                score = nn.leaky_relu(nn.Dense(1)(h)[senders] + nn.Dense(1)(h)[receivers])
                peak = jax.lax.stop_gradient(jax.ops.segment_max(score, receivers, nodes))
                weight = jnp.exp(score - peak[receivers])
                weight /= jax.ops.segment_sum(weight, receivers, nodes)[receivers]
                x = nn.elu(h + jax.ops.segment_sum(weight * h[senders], receivers, nodes))
            return nn.Dense(7)(x)

    def loss(parameters: Any, labels: Array, *graph: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(model.apply(parameters, *graph), labels).mean()

    inputs, model = Inputs(), GraphAttention()
    graph = inputs.normal(nodes, 32), inputs.integers(nodes, edges), inputs.integers(nodes, edges)
    return train_step(
        loss, optax.adam(1e-3), inputs.parameters(model, *graph), inputs.integers(7, nodes), *graph
    )
