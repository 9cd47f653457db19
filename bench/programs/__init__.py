"""Whole programs, written as their users write them. They are a yardstick, so they do not change.

A program imports its own libraries, so that a missing one costs that program alone.
"""

from ..workload import Workload
from . import arrays, inference, simulation, statistics, training, wide

PROGRAMS = {
    "transformer_train": Workload(training.transformer, product_bound=True),
    "cnn_train": Workload(training.residual_cnn, product_bound=True),
    "autoencoder_train": Workload(training.autoencoder, product_bound=True),
    "lstm_train": Workload(training.lstm, product_bound=True),
    "graph_network_train": Workload(training.graph_network),
    "llm_decode": Workload(inference.llm_decode, product_bound=True),
    "attention_bf16": Workload(inference.attention_bf16, product_bound=True, tolerance=2e-2),
    "rnn_scan": Workload(
        inference.rnn_scan, serial_because="one sequence, whose small steps need each other"
    ),
    "nearest_neighbours": Workload(inference.nearest_neighbours, product_bound=True, tolerance=1e-2),
    "nuts": Workload(
        statistics.nuts, x64=True, serial_because="one chain, with a small gradient at each step"
    ),
    "gaussian_process": Workload(statistics.gaussian_process, x64=True, tolerance=1e-8),
    "kalman_filter": Workload(statistics.kalman_filter, serial_because="one recursion on 6 by 6 matrices"),
    "particle_filter": Workload(statistics.particle_filter, x64=True),
    "kmeans": Workload(statistics.kmeans, tolerance=1e-2),
    "scalar_ode": Workload(simulation.scalar_ode, serial_because="one trajectory of two numbers"),
    "adaptive_ode": Workload(simulation.adaptive_ode, x64=True, tolerance=1e-6),
    "spectral_flow": Workload(simulation.spectral_flow),
    "wave_stencil": Workload(simulation.wave_stencil),
    "molecular_dynamics": Workload(simulation.molecular_dynamics),
    "cartpole_rollout": Workload(simulation.cartpole_rollout, tolerance=2e-2),
    "elementwise_chain": Workload(arrays.elementwise_chain),
    "softmax": Workload(arrays.softmax),
    "option_pricing": Workload(arrays.option_pricing),
}

#: These show how well work is divided among cores, and are no part of the yardstick.
WIDE_PROGRAMS = {
    "ode_ensemble": Workload(wide.ode_ensemble),
    "environments": Workload(wide.environments, tolerance=2e-2),
    "slice_sampling": Workload(wide.slice_sampling, x64=True, tolerance=1e-6),
    "adaptive_ensemble": Workload(wide.adaptive_ensemble, x64=True, tolerance=1e-6),
    "long_cumsum": Workload(wide.long_cumsum),
    "long_argmax": Workload(wide.long_argmax),
    "large_scatter": Workload(wide.large_scatter),
    "batched_cholesky": Workload(wide.batched_cholesky),
    "batched_eigh": Workload(wide.batched_eigh),
    "batched_fft": Workload(wide.batched_fft),
    "long_sort": Workload(wide.long_sort),
    "large_copy": Workload(wide.large_copy),
    "independent_branches": Workload(wide.independent_branches),
}
