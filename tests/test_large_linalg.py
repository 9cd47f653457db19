"""Decompositions and FFTs that are large enough to be cut into tasks, against NumPy in double precision."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


def random(*shape, dtype=np.float32):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def wide(array):
    return np.asarray(array).astype(np.result_type(array.dtype, np.float64))


def error(found, expected):
    return np.linalg.norm(wide(found) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_factors_multiply_back(dtype):
    a = random(1100, 1100, dtype=dtype)
    p, lower, upper = map(wide, jax.scipy.linalg.lu(a))
    assert error(a, p @ lower @ upper) < 1e-4
    q, r = map(wide, jnp.linalg.qr(a[:, :600]))
    assert error(a[:, :600], q @ r) < 1e-5
    definite = (a + a.conj().T + 200 * np.eye(1100)).astype(dtype)
    factor = wide(jnp.linalg.cholesky(definite))
    assert error(definite, factor @ factor.conj().T) < 1e-5


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_spectra(dtype):
    a = random(600, 600, dtype=dtype)
    hermitian = a + a.conj().T
    values, vectors = map(wide, jnp.linalg.eigh(hermitian))
    assert error(hermitian, vectors * values @ vectors.conj().T) < 2e-5
    assert error(jnp.linalg.svdvals(a), np.linalg.svdvals(wide(a))) < 1e-5


def test_a_decomposition_on_a_thread_of_its_own():
    a = random(1000, 1000)
    u, s, vh = map(wide, jnp.linalg.svd(a))
    assert error(a, u * s @ vh) < 2e-5


@pytest.mark.parametrize("shape", [(1 << 20,), (3, 1_200_000)])
def test_long_transforms(shape):
    x, z = random(*shape), random(*shape, dtype=np.complex64)
    for name, operand in [("fft", z), ("ifftn", z), ("rfft", x), ("irfftn", z[..., : shape[-1] // 2 + 1])]:
        assert error(getattr(jnp.fft, name)(operand), getattr(np.fft, name)(wide(operand))) < 1e-6, name
