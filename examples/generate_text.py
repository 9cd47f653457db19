"""Continue a text by greedy decoding with DistilGPT-2, in plain JAX with a key-value cache.

    JAX_PLATFORMS=ferrule_cpu python examples/generate_text.py "The quick brown fox"

The first run downloads the weights (350 MB) from Hugging Face.
"""

import argparse
import functools
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import Array, lax
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Tokenizer

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS, HEAD_SIZE, CONTEXT = 6, 12, 64, 1024

Weights = dict[str, Any]
Cache = list[tuple[Array, Array]]


def load() -> tuple[CompiledTokenizer, Weights]:
    tensors = load_file(hf_hub_download(MODEL, "model.safetensors"))
    weights = {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}
    return Tokenizer.from_pretrained(MODEL).compile(), weights


def forward(weights: Weights, cache: Cache, tokens: Array, start: Array | int) -> tuple[Array, Cache]:
    """Read `tokens`, which begin at position `start`, and choose the one that follows them."""

    def dense(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def normalize(name: str, x: Array) -> Array:
        return jax.nn.standardize(x, epsilon=1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    positions = start + jnp.arange(len(tokens))
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    updated = []
    for layer, (keys, values) in enumerate(cache):
        projected = dense(f"h.{layer}.attn.c_attn", normalize(f"h.{layer}.ln_1", x))
        query, key, value = jnp.unstack(projected.reshape(-1, 3, HEADS, HEAD_SIZE), axis=1)
        keys = lax.dynamic_update_slice_in_dim(keys, key, start, axis=0)
        values = lax.dynamic_update_slice_in_dim(values, value, start, axis=0)
        updated.append((keys, values))
        visible = jnp.arange(len(keys)) <= positions[:, None]
        mixed = jax.nn.dot_product_attention(query, keys, values, mask=visible[None])
        x += dense(f"h.{layer}.attn.c_proj", mixed.reshape(x.shape))
        hidden = jax.nn.gelu(dense(f"h.{layer}.mlp.c_fc", normalize(f"h.{layer}.ln_2", x)))
        x += dense(f"h.{layer}.mlp.c_proj", hidden)
    return jnp.argmax(weights["wte.weight"] @ normalize("ln_f", x[-1])), updated


@functools.partial(jax.jit, static_argnames="count")
def generate(weights: Weights, prompt: Array, count: int) -> Array:
    """The `count` likeliest tokens after the prompt, chosen one at a time."""

    def step(state: tuple[Array, Cache], position: Array) -> Any:
        token, cache = forward(weights, state[1], state[0][None], position)
        return (token, cache), token

    empty = jnp.zeros((len(prompt) + count, HEADS, HEAD_SIZE))
    first, cache = forward(weights, [(empty, empty)] * LAYERS, prompt, 0)
    _, rest = lax.scan(step, (first, cache), len(prompt) + jnp.arange(count - 1))
    return jnp.concatenate([first[None], rest])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="The history of the steam engine begins")
    parser.add_argument("--tokens", type=int, default=40, help="how many to add (default: %(default)s)")
    options = parser.parse_args()

    tokenizer, weights = load()
    prompt = np.array(tokenizer.encode(options.prompt).ids, np.int32)
    if not len(prompt) or not 0 < options.tokens <= CONTEXT - len(prompt):
        parser.error(f"the prompt and --tokens need at least one token each, and at most {CONTEXT} together")

    weights = jax.block_until_ready(jax.device_put(weights))
    lowered = generate.lower(weights, prompt, count=options.tokens)
    start = time.perf_counter()
    compiled = lowered.compile()
    ready = time.perf_counter()
    tokens = compiled(weights, prompt).tolist()
    rate = len(tokens) / (time.perf_counter() - ready)
    print(options.prompt + tokenizer.decode(tokens))
    print(f"\n{jax.default_backend()}: compiled in {ready - start:.2f} s, {rate:.1f} tokens a second")


if __name__ == "__main__":
    main()
