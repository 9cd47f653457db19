"""What cannot run is an exception that names the cause, and the process goes on."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest


@pytest.fixture(autouse=True)
def the_platform_still_works():
    yield
    assert jnp.arange(5).sum() == 10


def test_an_unknown_custom_call_names_its_target_and_source_line():
    def model(x):
        return jax.ffi.ffi_call("no_such_kernel", x)(x)

    with pytest.raises(jax.errors.JaxRuntimeError) as caught:
        jax.jit(model)(np.ones(3, np.float32))
    assert "no_such_kernel" in str(caught.value)
    assert f"test_errors.py:{inspect.getsourcelines(model)[1] + 1}" in str(caught.value)


def test_running_out_of_memory():
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jax.jit(lambda x: jnp.full((1 << 24, 1 << 24), x))(1.0).block_until_ready()


def test_a_deleted_array():
    x = jnp.ones(3)
    x.delete()
    with pytest.raises((RuntimeError, ValueError), match="deleted"):
        jax.jit(jnp.sin)(x)


def test_debug_nans_finds_the_operation():
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="log"):
        jnp.log(-jnp.ones(3))


def test_exit_while_a_program_runs(run_python):
    script = """
        import jax, jax.numpy as jnp
        jax.jit(lambda x: jax.lax.fori_loop(0, 50, lambda _, a: a @ x, x))(jnp.eye(500))
    """
    assert run_python(script).stderr == ""
