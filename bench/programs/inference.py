"""Running a model, and searching its embeddings."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..workload import Call, Inputs


def llm_decode(scale: int) -> Call:
    """Greedy decoding of 32 tokens by a small Llama-like model with a key-value cache."""
    vocabulary, width, hidden, heads, head_size, depth, context = 4000, 256, 688, 8, 32, 4, 256

    def normalize(x: Array) -> Array:
        return x * lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)

    def rotate(x: Array, position: Array) -> Array:
        angle = position * 10000.0 ** (-jnp.arange(0, head_size, 2) / head_size)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        first, second = jnp.split(x, 2, axis=-1)
        return jnp.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)

    def block(layer: dict[str, Array], x: Array, cache: Any, position: Array) -> Any:
        query, key, value = ((normalize(x) @ layer[name]).reshape(-1, heads, head_size) for name in "qkv")
        keys = cache[0].at[:, position].set(rotate(key, position))
        values = cache[1].at[:, position].set(value)
        scores = jnp.einsum("bhd,bthd->bht", rotate(query, position), keys) / head_size**0.5
        weights = jax.nn.softmax(jnp.where(jnp.arange(context) <= position, scores, -jnp.inf))
        x += jnp.einsum("bht,bthd->bhd", weights, values).reshape(x.shape) @ layer["o"]
        h = normalize(x)
        return x + (jax.nn.silu(h @ layer["gate"]) * (h @ layer["up"])) @ layer["down"], (keys, values)

    def decode(embedding: Array, layers: Any, caches: Any, token: Array, start: Array) -> Any:
        def step(carry: Any, position: Array) -> Any:
            token, caches = carry
            x, updated = embedding[token], []
            for layer, cache in zip(layers, caches, strict=True):
                x, cache = block(layer, x, cache, position)
                updated.append(cache)
            logits = normalize(x) @ embedding.T
            token = jnp.argmax(logits, axis=-1)
            return (token, updated), (token, logits.max(axis=-1))

        return lax.scan(step, (token, caches), start + jnp.arange(32))[1]

    inputs = Inputs()
    shapes = dict.fromkeys("qkvo", (width, width))
    shapes |= {"gate": (width, hidden), "up": (width, hidden), "down": (hidden, width)}
    layers = [{name: inputs.weights(*shape) for name, shape in shapes.items()} for _ in range(depth)]
    caches = [tuple(inputs.normal(2, scale, context, heads, head_size)) for _ in range(depth)]
    embedding = inputs.normal(vocabulary, width, deviation=0.02)
    return Call(decode, (embedding, layers, caches, inputs.integers(vocabulary, scale), np.int32(100)))


def attention_bf16(scale: int) -> Call:
    def attend(x: Array, projection: Array, output: Array) -> Array:
        query, key, value = jnp.einsum("btw,wshd->sbthd", x, projection)
        mixed = jax.nn.dot_product_attention(query, key, value, is_causal=True)
        return x + mixed.reshape(x.shape) @ output

    inputs = Inputs()
    arguments = (
        inputs.normal(2 * scale, 512, 384),
        inputs.normal(384, 3, 6, 64) / 20,
        inputs.weights(384, 384),
    )
    return Call(attend, tuple(array.astype(jnp.bfloat16) for array in arguments))


def rnn_scan(scale: int) -> Call:
    def run(recurrent: Array, incoming: Array, bias: Array, sequence: Array) -> Any:
        def step(state: Array, x: Array) -> tuple[Array, Array]:
            state = jnp.tanh(state @ recurrent + x @ incoming + bias)
            return state, state

        return lax.scan(step, jnp.zeros_like(bias), sequence)

    inputs = Inputs()
    weights = 0.8 * inputs.weights(48, 48), inputs.weights(12, 48), inputs.normal(48, deviation=0.1)
    return Call(run, (*weights, inputs.normal(10_000 * scale, 12)))


def nearest_neighbours(scale: int) -> Call:
    def search(queries: Array, documents: Array) -> Any:
        queries, documents = (x / jnp.linalg.norm(x, axis=1, keepdims=True) for x in (queries, documents))
        return lax.top_k(queries @ documents.T, 10)

    inputs = Inputs()
    return Call(search, (inputs.normal(200, 96), inputs.normal(20_000 * scale, 96)))
