"""Serves `jax.nn.dot_product_attention(implementation="cudnn")` with plain ops, which the compiler fuses."""

import functools
from typing import Any

import jax
import jax.extend.backend
import jax.numpy as jnp

from . import _names


def serve_cudnn_attention(platform: str) -> None:
    """JAX asks for cuDNN while it traces, when no device is known yet. So this goes by the default one."""
    from jax._src.lib import cuda_versions
    from jax._src.nn import functions

    theirs, plain = functions.cudnn_dot_product_attention, functions._dot_product_attention_xla

    @functools.wraps(theirs)
    def attend(*arrays: Any, **options: Any) -> Any:
        # Without JAX's own CUDA plugin, its function only raises an error.
        if cuda_versions is not None and not _is_default():
            return theirs(*arrays, **options)
        query, key, value, bias, mask, query_lengths, key_lengths = arrays
        window = options["sliding_window_length"]
        results = plain(
            query,
            key,
            value,
            bias,
            mask,
            is_causal="CAUSAL" in options["mask_type"].name,
            scale=options["scale"],
            # Hiding these rows whole would make each of them attend to all keys.
            q_seqlen=None,
            kv_seqlen=key_lengths,
            local_window_size=None if window is None else (window - 1, 0),
            return_residual=options["return_residual"],
        )
        result, residual = results if options["return_residual"] else (results, None)
        if query_lengths is not None:
            is_inside = jnp.arange(query.shape[1]) < query_lengths[:, None]
            result = jnp.where(is_inside[:, :, None, None], result, 0)
        return result if residual is None else (result, residual.transpose(0, 2, 1))

    functions.cudnn_dot_product_attention = attend


def _is_default() -> bool:
    device = jax.config.values["jax_default_device"]
    backend = getattr(device, "client", None) or jax.extend.backend.get_backend(device)
    return any(_names.is_ours(platform, backend) for platform in _names.COUNTERPARTS)
