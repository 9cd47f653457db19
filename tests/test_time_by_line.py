"""`FERRULE_PROFILE` prints where a program's time went, by the user's own lines."""

import re
import textwrap

import pytest

# Each line that should cost time ends with a comment that names it.
PROGRAM = """
    import jax, jax.numpy as jnp, numpy as np
    from layers import activate

    @jax.jit
    def model(x):
        x = x @ x  # product
        x = activate(x)  # installed
        x = jnp.sort(x)  # shared function
        x = jnp.fft.fft(x).real  # host routine
        waves = jnp.sin(x)  # fused
        return waves.sum()

    def step(state):
        count, x, y = state
        x = x @ jnp.tanh(x)  # in a loop
        y = jax.lax.cond(
            count < 0,
            lambda y: jnp.cos(y @ y),  # never
            lambda y: y,
            y,
        )
        return count + 1, x, y

    model(np.ones((100, 100), np.float32)).block_until_ready()
    loop = jax.jit(lambda *state: jax.lax.while_loop(lambda state: state[0] < STEPS, step, state))
    print(int(loop(0, np.eye(12), np.eye(12))[0]))
"""


def rows(report):
    """The share of each line, by the file's name and the line's comment."""
    found = re.findall(r"(?m)^ *([\d.]+)% +[\d.]+ [mµ]?s  (\S+):\d+ .*?(?:# (.*))?$", report)
    return {(file, comment): float(share) for share, file, comment in found}


@pytest.mark.parametrize("setting", ["1", " On "])
def test_time_goes_to_the_users_lines(run_python, platform, tmp_path, setting):
    packages, steps = tmp_path / "site-packages", 300_000 if platform == "ferrule_cpu" else 20
    packages.mkdir()
    (packages / "layers.py").write_text("import jax\nactivate = lambda x: jax.nn.softmax(x)")
    (tmp_path / "model.py").write_text(textwrap.dedent(PROGRAM).replace("STEPS", str(steps)))
    folders = [str(tmp_path), str(packages)]
    script = f"import os, sys; os.chdir({str(tmp_path)!r}); sys.path[:0] = {folders}; import model"
    process = run_python(script, FERRULE_PROFILE=setting)
    assert process.stdout == f"{steps}\n"
    assert re.search(f"{platform} ran programs for .*, compiled for ", process.stderr)
    shares = rows(process.stderr)
    assert {file for file, _ in shares} == {"model.py"}
    assert {"product", "installed", "shared function", "host routine", "fused"} <= {
        name for _, name in shares
    }
    if platform == "ferrule_cpu":
        assert ("model.py", "in a loop") in shares and ("model.py", "never") not in shares


@pytest.mark.cpu_only
def test_collectives_have_their_line(run_python):
    script = """
        import jax, numpy as np
        jax.config.update("jax_num_cpu_devices", 2)
        total = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(np.ones((jax.device_count(), 1000)))
        assert total[0, 0] == jax.device_count()
    """
    assert re.search(r"<string>:4 +psum", run_python(script, FERRULE_PROFILE=1).stderr)


@pytest.mark.cpu_only
def test_only_the_parent_of_a_fork_prints(run_python):
    script = """
        import os, sys, jax, warnings
        warnings.simplefilter("ignore")
        loop = jax.jit(lambda x: jax.lax.fori_loop(0, 1000, lambda _, x: x + 1, x))
        assert loop(0) == 1000
        if os.fork() == 0:
            sys.exit(int(loop(1)) - 1001)
        # The oldest jaxlib crashes as a forked child exits, with any back end.
        assert os.wait()[1] == 0 or jax.__version_info__ < (0, 11)
    """
    assert run_python(script, FERRULE_PROFILE=1).stderr.count("ran programs for") == 1


def test_other_settings(run_python):
    script = "import jax; jax.numpy.tanh(0.5).block_until_ready()"
    for off in [None, "", "0", "OFF"]:
        assert run_python(script, FERRULE_PROFILE=off).stderr == ""
    assert 'FERRULE_PROFILE is "lines"' in run_python(script, check=False, FERRULE_PROFILE="lines").stderr
