"""Train one small transformer on one device, and then on all devices in three ways, with plain JAX.

JAX_PLATFORMS=ferrule_cpu JAX_NUM_CPU_DEVICES=8 python examples/train_sharded.py
JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES=8 python examples/train_sharded.py     # the same on XLA
JAX_PLATFORMS=ferrule_cpu mpiexec -n 2 python examples/train_sharded.py      # in two processes
"""

import os
import sys
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

VOCABULARY, LAYERS, HEADS = 64, 4, 4
BATCH_SIZE, LENGTH = 16, 32
LEARNING_RATE = 0.1

Parameters = dict[str, Any]


class Scheme(NamedTuple):
    """How the batch and the weights are spread over a mesh with the axes `data` and `model`."""

    batch: P
    weights: dict[str, P]


ALL = ("data", "model")
SCHEMES = {
    "data parallel": Scheme(P(ALL), {}),
    "fully sharded": Scheme(
        P(ALL), {"embedding": P(ALL), "heads": P(ALL), "mix": P(None, ALL), "up": P(ALL), "down": P(ALL)}
    ),
    "tensor parallel": Scheme(
        P("data"),
        {"heads": P(None, None, "model"), "mix": P("model"), "up": P(None, "model"), "down": P("model")},
    ),
}


def initial_parameters(width: int) -> Parameters:
    random = np.random.default_rng(0)

    def weights(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32) / (2 * width**0.5)

    shapes = {
        "heads": (width, 3, HEADS, width // HEADS),
        "mix": (HEADS, width // HEADS, width),
        "up": (width, 4 * width),
        "down": (4 * width, width),
    }
    layers = [{name: weights(*shape) for name, shape in shapes.items()} for _ in range(LAYERS)]
    return {"embedding": weights(VOCABULARY, width), "layers": layers}


def train_step(parameters: Parameters, tokens: Array) -> tuple[Parameters, Array]:
    def loss(parameters: Parameters) -> Array:
        x = parameters["embedding"][tokens[:, :-1]]
        for layer in parameters["layers"]:
            query, key, value = jnp.einsum("btd,dshk->sbthk", x, layer["heads"])
            attended = jax.nn.dot_product_attention(query, key, value, is_causal=True)
            x += jnp.einsum("bthk,hkd->btd", attended, layer["mix"])
            x += jax.nn.gelu(x @ layer["up"]) @ layer["down"]
        scores = jax.nn.log_softmax(jax.nn.standardize(x) @ parameters["embedding"].T)
        return -jnp.take_along_axis(scores, tokens[:, 1:, None], 2).mean()

    value, gradient = jax.value_and_grad(loss)(parameters)
    return jax.tree.map(lambda weight, change: weight - LEARNING_RATE * change, parameters, gradient), value


class Outcome(NamedTuple):
    parameters: Parameters
    loss: float
    compile_seconds: float
    step_seconds: float
    #: What the compiler plans and estimates for one device.
    planned_bytes: int
    flops: float


def train(scheme: Scheme, devices: list[Any], width: int = 256, steps: int = 10) -> Outcome:
    """Learn to count. The step's time is the shortest."""
    mesh = Mesh(np.reshape(devices, (-1, np.gcd(len(devices), HEADS))), ALL)
    parameters = initial_parameters(width)
    shardings = jax.tree.map_with_path(
        lambda path, _: NamedSharding(mesh, scheme.weights.get(path[-1].key, P())), parameters
    )
    parameters = jax.device_put(parameters, shardings)
    counting = (4 * np.arange(BATCH_SIZE)[:, None] + np.arange(LENGTH + 1)) % VOCABULARY
    tokens = jax.device_put(counting.astype(np.int32), NamedSharding(mesh, scheme.batch))

    lowered = jax.jit(train_step, out_shardings=(shardings, None), donate_argnums=0).lower(parameters, tokens)
    start = time.perf_counter()
    step = lowered.compile()
    compile_seconds, step_seconds = time.perf_counter() - start, []
    for _ in range(steps):
        start = time.perf_counter()
        parameters, loss = jax.block_until_ready(step(parameters, tokens))
        step_seconds.append(time.perf_counter() - start)
    sizes: Any = step.memory_analysis()
    costs: Any = step.cost_analysis()
    planned_bytes = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes
    return Outcome(parameters, float(loss), compile_seconds, min(step_seconds), planned_bytes, costs["flops"])


def main() -> None:
    if "PMI_RANK" in os.environ:  # Set by MPICH's `mpiexec`. JAX finds its own way under Slurm.
        address = os.environ.get("JAX_COORDINATOR_ADDRESS", "localhost:29500")
        jax.distributed.initialize(address, int(os.environ["PMI_SIZE"]), int(os.environ["PMI_RANK"]))
    devices = jax.devices()
    outcomes = {"one device": train(Scheme(P(), {}), jax.local_devices()[:1])}
    outcomes |= {name: train(scheme, devices) for name, scheme in SCHEMES.items()}
    if jax.process_index() > 0:
        return
    print(f"{f'{len(devices)} devices':16}{'loss':>8}{'compile':>12}{'step':>12}{'memory each':>14}")
    for name, outcome in outcomes.items():
        print(
            f"{name:16}{outcome.loss:8.4f}{outcome.compile_seconds * 1e3:9.0f} ms"
            f"{outcome.step_seconds * 1e3:9.1f} ms{outcome.planned_bytes / 2**20:10.1f} MiB"
        )
    if not np.allclose(
        [outcome.loss for outcome in outcomes.values()], outcomes["one device"].loss, rtol=1e-2
    ):
        sys.exit("The losses differ.")


if __name__ == "__main__":
    main()
