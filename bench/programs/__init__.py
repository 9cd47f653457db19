"""Whole programs, written as their users write them. They are a yardstick, so they do not change.

A program imports its own libraries, so that a missing one costs that program alone.
"""

from ..workload import Workload
from . import arrays, inference, simulation, statistics, training

PROGRAMS = {
    "transformer_train": Workload(training.transformer, product_bound=True),
    "cnn_train": Workload(training.residual_cnn, product_bound=True),
    "autoencoder_train": Workload(training.autoencoder, product_bound=True),
    "lstm_train": Workload(training.lstm, product_bound=True),
    "graph_network_train": Workload(training.graph_network),
    "llm_decode": Workload(inference.llm_decode, product_bound=True),
    "attention_bf16": Workload(inference.attention_bf16, product_bound=True, tolerance=2e-2),
    "rnn_scan": Workload(inference.rnn_scan),
    "nearest_neighbours": Workload(inference.nearest_neighbours, product_bound=True, tolerance=1e-2),
    "nuts": Workload(statistics.nuts, x64=True),
    "gaussian_process": Workload(statistics.gaussian_process, x64=True, tolerance=1e-8),
    "kalman_filter": Workload(statistics.kalman_filter),
    "particle_filter": Workload(statistics.particle_filter, x64=True),
    "kmeans": Workload(statistics.kmeans, tolerance=1e-2),
    "scalar_ode": Workload(simulation.scalar_ode),
    "adaptive_ode": Workload(simulation.adaptive_ode, x64=True, tolerance=1e-6),
    "spectral_flow": Workload(simulation.spectral_flow),
    "wave_stencil": Workload(simulation.wave_stencil),
    "molecular_dynamics": Workload(simulation.molecular_dynamics),
    "cartpole_rollout": Workload(simulation.cartpole_rollout, tolerance=2e-2),
    "elementwise_chain": Workload(arrays.elementwise_chain),
    "softmax": Workload(arrays.softmax),
    "option_pricing": Workload(arrays.option_pricing),
}
