"""Pallas kernels run as ordinary programs."""

import jax
import numpy as np
import pytest
from jax.experimental import pallas as pl


@pytest.mark.parametrize("interpret", [True, False])
def test_a_blocked_product(interpret):
    def kernel(left, right, result):
        result[...] = left[...] @ right[...] + pl.program_id(0)

    left, right = np.random.default_rng(0).integers(5, size=(2, 32, 32)).astype(np.float32)
    product = pl.pallas_call(
        kernel,
        out_shape=jax.ShapeDtypeStruct((32, 32), np.float32),
        grid=(2, 2),
        in_specs=[pl.BlockSpec((16, 32), lambda i, j: (i, 0)), pl.BlockSpec((32, 16), lambda i, j: (0, j))],
        out_specs=pl.BlockSpec((16, 16), lambda i, j: (i, j)),
        interpret=interpret,
    )
    np.testing.assert_array_equal(product(left, right), left @ right + np.arange(32)[:, None] // 16)
