"""DLPack shares host memory in both directions, and either side may let go first."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint32, np.float16, np.float32, np.complex64])
@pytest.mark.parametrize("shape", [(), (3, 5)])
def test_numpy_shares_an_array(dtype, shape):
    x = jnp.arange(np.prod(shape)).reshape(shape).astype(dtype)
    shared = np.from_dlpack(x)
    np.testing.assert_array_equal(shared, x, strict=True)
    assert shared.ctypes.data == x.unsafe_buffer_pointer()


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2])
def test_xla_shares_a_type_that_numpy_lacks(dtype):
    x = jnp.arange(64).astype(dtype)
    shared = jax.dlpack.from_dlpack(x)
    assert (shared.dtype, shared.device.platform) == (x.dtype, "cpu")
    assert shared.unsafe_buffer_pointer() == x.unsafe_buffer_pointer()


def test_a_copy_and_an_empty_array():
    x = jnp.arange(4.0)
    assert np.from_dlpack(x, copy=True).ctypes.data != x.unsafe_buffer_pointer()
    assert np.from_dlpack(jnp.zeros((0, 3))).shape == (0, 3)


def test_a_packed_type_is_refused():
    with pytest.raises(BufferError, match="int4"):
        np.from_dlpack(jnp.zeros(4, jnp.int4))


def test_the_consumer_outlives_the_array():
    x = jnp.arange(1000.0)
    shared = np.from_dlpack(x)
    x.delete()
    del x
    gc.collect()
    jnp.ones(1000).block_until_ready()
    np.testing.assert_array_equal(shared, np.arange(1000.0))


def test_an_import_shares_and_outlives_its_source(run_python):
    run_python("""
        import gc, jax, numpy as np

        raw = np.zeros(1016, np.float32)
        source = raw[-raw.ctypes.data % 64 // 4 :][:1000]
        source[:] = np.arange(1000)
        x = jax.dlpack.from_dlpack(source)
        assert (x.device.platform, x.unsafe_buffer_pointer()) == ("ferrule_cpu", source.ctypes.data)
        del raw, source
        gc.collect()
        np.testing.assert_array_equal(x + 1, np.arange(1000) + 1)
    """)
