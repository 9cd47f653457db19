"""The CPU's memory: what is freed goes back to the system, and what does not fit is an error."""

import json

import jax
import jax.numpy as jnp
import pytest
from jax import lax

pytestmark = pytest.mark.cpu_only

MIB = 2**20

PRELUDE = """
        import gc, json, os, resource, signal, time, jax, jax.numpy as jnp, numpy as np
        from jax import lax
        MIB = 2**20
        def mapped_and_resident():
            counts = open("/proc/self/statm").read().split()[:2]
            return [int(pages) * resource.getpagesize() for pages in counts]
        def leave_room(size):
            resource.setrlimit(resource.RLIMIT_AS, (mapped_and_resident()[0] + size, resource.RLIM_INFINITY))
        def resident():
            return mapped_and_resident()[1] // MIB
        def settles_below(mebibytes):
            deadline = time.monotonic() + 20
            while resident() >= mebibytes and time.monotonic() < deadline:
                time.sleep(0.1)
            return resident() < mebibytes
"""


def test_freed_memory_goes_back_without_another_call(run_python):
    """Each kind takes about 100 MiB or more, so any one that stayed would show."""
    script = """
        def work(scale):
            for device in jax.devices():
                (jnp.ones(scale << 20, device=device) + 1).block_until_ready()
            add = jax.jit(lambda x: x + 1)
            samples = map(jnp.ones, [8000, 50_000, MIB])
            arrays = [[add(x) for _ in range(scale * MIB // x.size)] for x in samples]
            jnp.argsort(jnp.arange(scale << 18)[::-1]).block_until_ready()
            jnp.fft.fft(jnp.ones(scale << 19, np.complex64)).block_until_ready()
            jnp.linalg.qr(jnp.ones((scale << 17, 8)), mode="r").block_until_ready()
            x = jnp.ones(scale << 20)
            jax.pure_callback(lambda x: x, x, x).block_until_ready()
            constant = np.arange(scale << 19, dtype=np.float32)
            jax.jit(lambda x: x + constant)(1.0).block_until_ready()
            # Allocated last and kept, so that `malloc` cannot shrink its heap from the end.
            return add(jnp.ones(8000)), jax.block_until_ready(arrays)[0][-1]
        work(1)
        before = resident()
        kept = work(32)
        gc.collect()
        print(settles_below(before + 80), resident() - before)
    """
    report = run_python(PRELUDE + script, JAX_NUM_CPU_DEVICES=3, FERRULE_THREADS=2).stdout
    assert report.startswith("True"), report


def test_a_forked_child_gives_memory_back(run_python):
    script = """
        fill = jax.jit(lambda x: jnp.full(50 * MIB, x))
        fill(1.0).block_until_ready()
        if os.fork() == 0:
            signal.alarm(120)
            array = fill(2.0).block_until_ready()
            full = resident()
            del array
            os._exit(0 if settles_below(full - 150) else 1)
        print(os.wait()[1])
    """
    assert run_python(PRELUDE + script).stdout == "0\n"


def test_a_steady_loop_faults_in_no_new_pages(run_python):
    script = """
        x, signal = jnp.eye(200) + 1, jnp.ones(100_000)
        def step():
            results = [x @ x, jnp.sort(signal), jnp.fft.rfft(signal), jnp.linalg.svd(x), signal + 1]
            jax.block_until_ready(results)
        faults = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(20):
            step()
        before = faults()
        for _ in range(50):
            step()
        print(faults() - before)
    """
    # One step touches more than a thousand pages.
    assert int(run_python(PRELUDE + script, FERRULE_THREADS=1).stdout) < 1000


def test_no_room_is_an_error_and_the_stated_room_is_enough(run_python):
    """Each call fails with room for its results alone, survives tighter and looser limits, and then works."""
    script = """
        from jax.experimental.sparse.linalg import spsolve
        eye, ones, n = jnp.eye, jnp.ones, 200_000
        window = lambda x, w: lax.conv_general_dilated(x, w, (1, 1), "SAME")
        diagonals = [ones(10 * n) * k for k in (0, 1, 0)]
        CASES = {
            "svd": (jnp.linalg.svd, eye(900)),
            "batch of svd": (lambda x: jnp.linalg.svd(x, compute_uv=False), ones((4, 1_000_000, 3))),
            "eig": (jnp.linalg.eig, eye(600)),
            "eigh": (lambda x: jnp.linalg.eigh(x, symmetrize_input=False), eye(1024)),
            "schur": (jax.scipy.linalg.schur, eye(1000)),
            "qr": (jnp.linalg.qr, eye(60_000, 64)),
            "lu": (lax.linalg.lu, eye(400_000, 16)),
            "cholesky": (lambda x: lax.linalg.cholesky(x, symmetrize_input=False), eye(2300)),
            "tridiagonal": (lax.linalg.tridiagonal_solve, *diagonals, ones((10 * n, 1))),
            "sparse": (spsolve, ones(n), jnp.arange(n), jnp.arange(n + 1), ones(n)),
            "fft": (jnp.fft.rfft, ones(1 << 23)),
            "prime fft": (jnp.fft.rfft, ones(300_007)),
            "fft of columns": (jnp.fft.irfft2, ones((1 << 17, 17), np.complex64)),
            "sort": (jnp.argsort, jnp.arange(1 << 21)[::-1]),
            "convolution": (window, ones((1, 8, 1000, 1000)), ones((8, 8, 3, 3))),
        }
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        def attempt(function, arguments, room):
            # A request that cannot be met leaves no idle memory, which would count as used.
            try:
                jax.block_until_ready(impossible())
            except jax.errors.JaxRuntimeError:
                pass
            leave_room(room)
            try:
                jax.block_until_ready(function(*arguments))
                return "works"
            except jax.errors.JaxRuntimeError as error:
                return "exhausted" if "RESOURCE_EXHAUSTED" in str(error) else str(error)
            finally:
                resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        impossible = jax.jit(lambda: jnp.zeros((1 << 23, 1 << 22))).lower().compile()
        outcomes = {}
        for name, (function, *arguments) in CASES.items():
            compiled = jax.jit(function).lower(*jax.block_until_ready(arguments)).compile()
            needs = compiled.memory_analysis()
            room = lambda share: needs.output_size_in_bytes + int(share * needs.temp_size_in_bytes) + 8 * MIB
            outcomes[name] = [attempt(compiled, arguments, room(share)) for share in (0, 0.3, 0.6, 0.9)]
            # From its first product on, each thread has a buffer of `faer`'s, which belongs to no call.
            jax.block_until_ready(compiled(*arguments))
            outcomes[name].append(attempt(compiled, arguments, room(1)))
        print(json.dumps(outcomes))
    """
    outcomes = json.loads(run_python(PRELUDE + script, FERRULE_THREADS=2).stdout)
    assert len(outcomes) == 15
    for name, (first, *between, last) in outcomes.items():
        assert (first, last) == ("exhausted", "works") and set(between) <= {"exhausted", "works"}, name


def test_no_room_for_a_constant_is_an_error(run_python):
    """Through pypjrt, since JAX itself aborts when it has no room to copy a program."""
    script = """
        import pypjrt, xla_plugins.ferrule_cpu_pjrt as plugin
        ty = f"tensor<{8 * MIB}xi32>"
        code = f'''func.func @main() -> {ty} {{
            %c = stablehlo.constant dense<"0x{np.arange(8 * MIB, dtype=np.int32).tobytes().hex()}"> : {ty}
            return %c : {ty}
        }}'''.encode()
        with pypjrt.Client.create(str(plugin.library_path())) as client:
            for room in (len(code) + 16 * MIB, 1000 * MIB):
                leave_room(room)
                try:
                    client.compile(code).close()
                    print("works")
                except Exception as error:
                    print("Out of memory" in str(error))
    """
    assert run_python(PRELUDE + script).stdout == "True\nworks\n"


def test_the_analysis_counts_the_largest_working_space_once():
    def temporaries(function):
        matrix = jax.ShapeDtypeStruct((2000, 2000), jnp.float32)
        return jax.jit(function).lower(matrix, matrix).compile().memory_analysis().temp_size_in_bytes

    def factor(x):
        return lax.linalg.cholesky(x, symmetrize_input=False)

    assert 15 * MIB < temporaries(lambda x, y: factor(x)) < 32 * MIB
    assert temporaries(lambda x, y: (factor(x), factor(y))) == temporaries(lambda x, y: factor(x))
