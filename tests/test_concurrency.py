"""Devices that run side by side, and Ctrl-C.

Work that must not be waited for is endless, so no test times anything.
"""

import textwrap

import pytest

pytestmark = pytest.mark.cpu_only

PRELUDE = """
import faulthandler, gc, os, signal, threading, time, jax, jax.numpy as jnp, numpy as np
from jax import lax
from jax.experimental import io_callback

faulthandler.dump_traceback_later(200, exit=True)
signal.signal(signal.SIGINT, signal.default_int_handler)

def spin(x):
    '''Ends at once if `x` is negative, and otherwise never.'''
    return lax.while_loop(lambda x: x.sum() > 0, lambda x: x * 0.5 + 1, x)

def on(device, value=1.0, size=4):
    return jax.device_put(np.full(size, value, np.float32), jax.devices()[device])

endless = jax.jit(spin)
# Too long for the caller's thread.
slow = jax.jit(lambda x: lax.fori_loop(0, 900_000, lambda _, x: (x * 2 + 2) * 0.5, x))

def works(x):
    return bool((np.asarray(slow(x)) == np.asarray(x) + 900_000).all())
"""

INTERRUPTS = """
def interrupt(action):
    '''Gives the exception, whose traceback holds what the action held.'''
    threading.Timer(0.15, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        action()
    except KeyboardInterrupt as error:
        return error
    raise AssertionError("the action ended by itself")

def warmed(function, size=4):
    '''The function after some short calls.'''
    for _ in range(3):
        jax.block_until_ready(function(on(0, -1, size)))
    return function

def await_rest():
    while True:
        start = time.process_time()
        time.sleep(0.05)
        if time.process_time() - start < 0.002:
            return
"""


@pytest.fixture
def run(run_python):
    def run(script, devices=2, **variables):
        script = PRELUDE + INTERRUPTS + textwrap.dedent(script)
        return run_python(script, JAX_NUM_CPU_DEVICES=devices, **variables).stdout

    return run


def test_no_run_or_copy_waits_for_another_device(run):
    script = """
        busy = warmed(endless)(on(0))
        assert works(on(1)) and works(on(2))

        # A launch on two devices takes its turn on both, and leaves the third alone.
        pair = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:2], "i"), jax.P("i"))
        both = slow(jax.device_put(np.zeros(8, np.float32), pair))
        behind = slow(on(1))
        copy = jax.device_put(slow(on(2)), jax.devices()[0])
        assert np.asarray(copy)[0] == 900_001

        busy.is_ready()
        assert not both.is_ready() and not behind.is_ready()
        del busy
        print(both.sum(), behind[0])
    """
    assert run(script, devices=3, FERRULE_THREADS=1) == "7.2e+06 900001.0\n"


def test_threads_launch_on_overlapping_sets_of_devices(run):
    script = """
        from concurrent.futures import ThreadPoolExecutor

        step = jax.jit(lambda x: lax.fori_loop(0, 300, lambda _, x: x + x.max() - x.min() + 1, x))
        def chain(ids):
            mesh = jax.sharding.Mesh([jax.devices()[at] for at in ids], "i")
            x = jax.device_put(np.zeros(6000, np.float32), jax.NamedSharding(mesh, jax.P("i")))
            for _ in range(40):
                x = step(x)
            return set(np.asarray(x).tolist())

        with ThreadPoolExecutor(5) as pool:
            print(set.union(*pool.map(chain, [(0, 1), (1, 2), (2, 0), (2, 1, 0), (1,)])))
    """
    assert run(script, devices=3) == "{12000.0}\n"


def test_callbacks_of_different_devices_meet(run):
    script = """
        barrier = threading.Barrier(3)
        def meet(x):
            return io_callback(lambda x: x + (barrier.wait() >= 0), x, x)

        print(jax.pmap(meet)(np.arange(3)))

        results, function = {}, jax.jit(meet)
        launch = lambda device: results.update({device: int(function(on(device, device))[0])})
        threads = [threading.Thread(target=launch, args=[device]) for device in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(sorted(results.values()))
    """
    assert run(script, devices=3, FERRULE_THREADS=1) == "[1 2 3]\n[1, 2, 3]\n"


def test_a_forked_child_has_its_own_workers(run):
    script = """
        assert works(on(0)) and works(on(1))
        warmed(endless)
        if os.fork() == 0:
            signal.alarm(120)
            busy = endless(on(0))
            print(busy.is_ready(), works(on(1)), flush=True)
            os._exit(0)
        print(os.wait()[1])
    """
    assert run(script) == "False True\n0\n"


def test_ctrl_c_stops_a_run_that_nothing_refers_to(run):
    script = """
        def after_a_callback(x):
            return spin(io_callback(lambda x: x, x, x, ordered=True))

        def with_callbacks(is_reached):
            def step(x):
                lax.cond((x[0] > 0) == is_reached, lambda: jax.debug.callback(time.time), lambda: None)
                return x * 0.5 + 1
            return lambda x: lax.while_loop(lambda x: x.sum() > 0, step, x)

        def in_a_branch(x):
            count = lambda x: lax.fori_loop(0, 2**30, lambda _, x: jnp.sin(x), x)
            nested = lambda x: lax.fori_loop(0, 2**30, lambda _, x: count(x), x)
            return lax.cond(x[0] > 0, nested, lambda x: x, x)

        def sharded(x):
            mesh = jax.sharding.Mesh(jax.devices(), "i")
            return endless(jax.device_put(x, jax.NamedSharding(mesh, jax.P("i"))))

        def chain(x):
            for _ in range(20):
                x = endless(x)
            return x

        def flood(x):
            while x is not None:
                x = endless(x)

        def in_one_kernel(x):
            def fold(points):
                return lax.reduce(jnp.sin(points[:, None] + points), 0.0, lambda a, b: a / 2 + b, (0, 1))
            return lax.cond(x[0] > 0, lambda: x + fold(jnp.arange(10**6) * x[0]), lambda: x)

        wait, donating = jax.block_until_ready, jax.jit(spin, donate_argnums=0)
        cases = [
            (warmed(jax.jit(lambda x: spin(x))), 4, wait),
            (warmed(donating), 4, wait),
            (warmed(donating, 10_000), 10_000, wait),
            (warmed(jax.jit(in_a_branch)), 4, wait),
            (warmed(jax.jit(after_a_callback)), 4, wait),
            (warmed(jax.jit(with_callbacks(False))), 4, wait),
            (warmed(jax.jit(with_callbacks(True))), 4, wait),
            (warmed(sharded), 4, wait),
            (warmed(chain), 4, wait),
            (flood, 4, wait),
            (jax.jit(in_one_kernel), 4, wait),
            (endless, 4, np.asarray),
            (warmed(jax.jit(lambda x: spin(x)[0])), 4, float),
            (endless, 4, warmed(jax.jit(lambda x: jax.pure_callback(lambda x: x, x, x)))),
        ]
        for function, size, read in cases:
            x = on(0, 1, size)
            interrupt(lambda: read(function(x)))
            gc.collect()
            await_rest()
            assert works(on(0))
            if function is not flood:
                assert (np.asarray(function(on(0, -1, size))) == -1).all()
        jax.effects_barrier()
        print("done")
    """
    assert run(script) == "done\n"


def test_an_interrupted_run_whose_result_is_kept_holds_up_no_other(run):
    script = """
        def flood(x):
            while True:
                x = endless(x)

        endless(on(0, -1))
        kept = []
        for read in (jax.block_until_ready, np.asarray, flood):
            kept.append(interrupt(lambda: read(endless(on(0)))))
            assert works(on(0))
        kept.clear()
        await_rest()
        print("done")
    """
    assert run(script) == "done\n"


def test_ctrl_c_loses_no_result_that_the_program_can_still_use(run):
    script = """
        # The state of a training loop, which is saved after the interrupt.
        states = [on(0, 0)]
        def train():
            while True:
                states[0].block_until_ready()
                states[0] = slow(states[0] * 0)
        slow(states[0] * 0)
        interrupt(train)
        print(states[0][0])

        # A handler that raises nothing lets the run go on.
        seen = []
        signal.signal(signal.SIGINT, lambda *_: seen.append("signal"))
        def send(x):
            signal.raise_signal(signal.SIGINT)
            return x
        print(jax.jit(lambda x: slow(io_callback(send, x, x)))(on(0))[0], seen)

        # A donated argument is whole when a run starts again.
        count = jax.jit(lambda x, n: lax.fori_loop(0, n, lambda _, x: x * 3 + 1, x), donate_argnums=0)
        for n in (1, 1, 1, 2**27):
            x = jnp.zeros(4, jnp.uint32)
            assert int(count(x, n)[0]) == (pow(3, n, 2**33) - 1) // 2 and x.is_deleted()
    """
    assert run(script) == "900000.0\n900001.0 ['signal']\n"
