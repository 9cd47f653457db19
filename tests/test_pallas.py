"""Pallas kernels give what Pallas's interpreter gives, and their grids are spread over the threads."""

import functools
import inspect
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from support import assert_close, assert_same, integers, on_xla, sample, stir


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


WIDTH = 1024
call = functools.partial(pl.pallas_call, interpret=True)


def like(*shape, dtype=np.uint32):
    return jax.ShapeDtypeStruct(shape, dtype)


def rows(index_map, count=8):
    return pl.BlockSpec((count, WIDTH), lambda *indices: (index_map(*indices), 0))


def mix(block):
    """Enough work to share, which cannot be divided by rows or columns."""
    return stir(block + block.sum(), times=4)


def copy(x, out):
    out[...] = mix(x[...])


def plain(x, grid=16, index_map=lambda i: i, kernel=copy, **options):
    specs = {"in_specs": [rows(lambda i, *_: i)], "out_specs": rows(index_map)}
    return call(kernel, like(*x.shape), grid=grid, **specs, **options)(x)


def accumulating(x, order):
    def kernel(x, out):
        @pl.when(pl.program_id(order.index("k")) == 0)
        def _():
            out[...] = jnp.zeros_like(out)

        out[...] = 3 * out[...] + mix(x[...])

    def index(name, indices):
        return indices[order.index(name)]

    in_specs = [rows(lambda *at: 2 * index("i", at) + index("k", at))]
    grid, out_specs = tuple({"i": 8, "k": 2}[name] for name in order), rows(lambda *at: index("i", at))
    return call(kernel, like(64, WIDTH), grid=grid, in_specs=in_specs, out_specs=out_specs)(x)


def running(x, starts_anew):
    def kernel(x, out, total):
        @pl.when(starts_anew(pl.program_id(0), pl.program_id(1)))
        def _():
            total[:, :] = jnp.ones_like(total)

        total[...] += mix(x[...])
        out[...] = total[...]

    spec, scratch = rows(lambda i, k: 2 * i + k), [pltpu.VMEM((8, WIDTH), np.uint32)]
    return call(kernel, like(*x.shape), grid=(8, 2), in_specs=[spec], out_specs=spec, scratch_shapes=scratch)(
        x
    )


def late_scratch(x):
    """What the scratch starts with shows only in the second program of each row."""

    def kernel(x, out, last):
        out[...] = mix(x[...])

        @pl.when(pl.program_id(1) == 1)
        def _():
            out[...] += last[...]
            last[...] = x[...]

    spec, scratch = rows(lambda i, k: 2 * i + k), [pltpu.VMEM((8, WIDTH), np.uint32)]
    return call(kernel, like(*x.shape), grid=(8, 2), in_specs=[spec], out_specs=spec, scratch_shapes=scratch)(
        x
    )


def ragged(x):
    spec = pl.BlockSpec((24, 300), lambda i, j: (i, j))
    return call(copy, like(*x.shape), grid=(6, 4), in_specs=[spec], out_specs=spec)(x)


def squeezed(x):
    def kernel(x, out, sums):
        out[...] = mix(x[...]) + (pl.program_id(1) * pl.num_programs(0)).astype(np.uint32)
        sums[...] = x[...].sum()

    spec = pl.BlockSpec((None, None, WIDTH), lambda i, j: (i, j, 0))
    out_specs = [spec, pl.BlockSpec((None, None), lambda i, j: (j, i))]
    shapes = [like(16, 8, WIDTH), like(8, 16)]
    return call(kernel, shapes, grid=(16, 8), in_specs=[spec], out_specs=out_specs)(x.reshape(16, 8, WIDTH))


def prefetched(x, moves_output):
    looked_up, in_order = rows(lambda i, table: table[i]), rows(lambda i, _: i)
    in_spec, out_spec = (in_order, looked_up) if moves_output else (looked_up, in_order)
    spec = pltpu.PrefetchScalarGridSpec(1, grid=(16,), in_specs=[in_spec], out_specs=out_spec)
    table = (x[:16, 0] % 16).astype(np.int32)
    return call(lambda _, x, out: copy(x, out), like(*x.shape), grid_spec=spec)(table, x)


def sliced_by_hand(x):
    def kernel(x, out):
        part = pl.ds(8 * pl.program_id(0), 8)
        out[part, :] = mix(x[part, :])

    return call(kernel, like(*x.shape), grid=16)(x)


def masked(x):
    from jax._src.pallas.primitives import load, store

    def kernel(x, out):
        mask = lax.broadcasted_iota(np.int32, x.shape, 1) < 50 * pl.program_id(0)
        store(out, ..., mix(load(x, ..., mask=mask, other=np.uint32(7))), mask=~mask)

    return plain(x, kernel=kernel)


def windows(x):
    window = pl.BlockSpec((pl.Element(10, padding=(1, 1)), pl.Element(WIDTH)), lambda i: (8 * i, 0))

    def kernel(x, out):
        out[...] = mix(x[:-2] + x[2:])

    return call(kernel, like(*x.shape), grid=16, in_specs=[window], out_specs=rows(lambda i: i))(x)


def aliased(x, grid, in_map, out_map, kernel=copy):
    specs = {"in_specs": [rows(in_map)], "out_specs": rows(out_map)}
    return call(kernel, like(*x.shape), grid=grid, **specs, input_output_aliases={0: 0})(x), x


def write_input(x, out):
    x[...] = mix(x[...])


def write_both(x, out):
    write_input(x, out)
    out[...] += x[...] + 1


def one_total(x):
    def kernel(x, out):
        out[...] = 3 * out[...] + mix(x[...])

    return plain(x, index_map=lambda i: 0, kernel=kernel)


def scoped(x):
    def kernel(x, out):
        def body(room):
            room[...] = mix(x[...])
            lax.fori_loop(0, 8, lambda row, _: out.__setitem__(row, room[7 - row]), None)

        pl.run_scoped(body, pltpu.VMEM(x.shape, x.dtype))

    return plain(x, kernel=kernel)


def two_passes(x):
    """The second pass reads what the last program of the first left, though each block is a program's own."""

    def kernel(x, out, last):
        @pl.when(pl.program_id(0) == 0)
        def _():
            last[...] = x[...]

        out[...] = x[...] - last[...]

    spec, scratch = rows(lambda _, i: i), [pltpu.VMEM((8, WIDTH), np.uint32)]
    options = {"in_specs": [spec], "out_specs": spec, "scratch_shapes": scratch}
    return call(kernel, like(*x.shape), grid=(2, 16), **options)(x)


SPREAD = {
    "plain": plain,
    "reversed": functools.partial(plain, index_map=lambda i: 15 - i),
    "swizzled": functools.partial(plain, index_map=lambda i: i % 4 * 4 + i // 4),
    "half unwritten": functools.partial(plain, grid=8),
    "reduction last": functools.partial(accumulating, order="ik"),
    "reduction first": functools.partial(accumulating, order="ki"),
    "scratch for each row": functools.partial(running, starts_anew=lambda i, k: k == 0),
    "ragged": ragged,
    "squeezed": squeezed,
    "prefetched input": functools.partial(prefetched, moves_output=False),
    "sliced by hand": sliced_by_hand,
    "masked": masked,
    "windows": windows,
    "scoped": scoped,
    "vmap": lambda x: jax.vmap(functools.partial(accumulating, order="ki"))(jnp.stack([x, x + 1, x + 2])),
    "aliased": lambda x: aliased(x, 12, lambda i: i, lambda i: i),
    "aliased and revisited": lambda x: aliased(x, (2, 16), lambda k, i: i, lambda k, i: i),
    "aliased, both written": lambda x: aliased(x, (16, 2), lambda i, k: i, lambda i, k: i, write_both),
}
IN_ORDER = {
    "one program": functools.partial(plain, grid=1),
    "no program": functools.partial(plain, grid=0),
    "no grid": lambda x: call(copy, like(*x.shape))(x),
    "dynamic grid": lambda x: plain(x, grid=((x[0, 0] % 8 + 4).astype(np.int32),)),
    "beyond the end": functools.partial(plain, index_map=lambda i: i + 4),
    "before the start": functools.partial(plain, index_map=lambda i: 2 * i - 16),
    "each block twice": functools.partial(plain, index_map=lambda i: i // 2),
    "one total": one_total,
    "scratch for all": functools.partial(running, starts_anew=lambda i, k: (i == 0) & (k == 0)),
    "scratch for two rows": functools.partial(running, starts_anew=lambda i, k: (i % 2 == 0) & (k == 0)),
    "two passes": two_passes,
    "late scratch": late_scratch,
    "prefetched output": functools.partial(prefetched, moves_output=True),
}
#: Whether an aliased input and its output see each other's writes depends on the release of JAX.
EITHER = {
    "aliased and shifted": lambda x: aliased(x, 15, lambda i: i, lambda i: i + 1),
    "aliased, input written": lambda x: aliased(x, (16, 2), lambda i, k: i, lambda i, k: i, write_input),
}
KERNELS = SPREAD | IN_ORDER | EITHER


@pytest.mark.parametrize("name", KERNELS)
def test_it_gives_what_the_interpreter_gives(name, beside_xla):
    x = integers(128, WIDTH)
    with warnings.catch_warnings(action="error"):
        assert_same(jax.jit(KERNELS[name])(x), on_xla(KERNELS[name], x))


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", SPREAD | IN_ORDER)
def test_what_is_spread(name, compile_divided):
    _, tasks = compile_divided(KERNELS[name], integers(128, WIDTH))
    assert len(tasks) == (name in SPREAD)


@pytest.mark.parametrize("causal", [False, True])
def test_the_flash_attention_that_jax_has_for_tpus(causal):
    from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention

    def reference(*operands):
        query, key, value = (operand.swapaxes(1, 2) for operand in operands)
        return jax.nn.dot_product_attention(query, key, value, scale=0.1, is_causal=causal).swapaxes(1, 2)

    def with_gradients(attend):
        result, backward = jax.vjp(attend, *(sample(1, 2, 256, 128, seed=seed) for seed in range(3)))
        return result, backward(result)

    kernel = functools.partial(flash_attention, causal=causal, sm_scale=0.1)
    with jax.default_matmul_precision("highest"):
        actual, expected = (jax.jit(functools.partial(with_gradients, it))() for it in (kernel, reference))
    # Each element is a sum of terms of either sign, of up to about this size.
    assert_close(actual, expected, scale=10)


def test_printing_keeps_the_order_of_the_grid():
    def kernel(out):
        jax.debug.callback(lambda *at: seen.append(tuple(map(int, at))), pl.program_id(0), pl.program_id(1))
        out[...] = jnp.zeros_like(out)

    seen = []
    call(kernel, like(24, WIDTH), grid=(2, 3), out_specs=rows(lambda k, i: i))().block_until_ready()
    jax.effects_barrier()
    assert seen == list(np.ndindex(2, 3))


def test_a_kernel_with_semaphores_is_interpreted_with_one_warning():
    def kernel(x, out, semaphore):
        pltpu.async_copy(x, out, semaphore).wait()

    x = integers(8, WIDTH)
    with pytest.warns(UserWarning, match="interprets the Pallas kernel kernel at .* semaphores") as caught:
        result = pl.pallas_call(kernel, like(*x.shape), scratch_shapes=[pltpu.SemaphoreType.DMA])(x)
    assert len(caught) == 1
    np.testing.assert_array_equal(result, x)


def test_a_kernel_with_the_primitives_of_mosaic_gpu_is_refused():
    plgpu = pytest.importorskip("jax.experimental.pallas.mosaic_gpu")

    def plain(x, out):
        out[...] = x[...] + 1

    def own(x, out):
        plain(x, out)
        pl.when(pl.program_id(0) == 0)(plgpu.commit_smem)

    x, options = integers(8, WIDTH), {"grid": 1, "compiler_params": plgpu.CompilerParams()}
    np.testing.assert_array_equal(pl.pallas_call(plain, like(*x.shape), **options)(x), x + 1)
    with pytest.raises(
        NotImplementedError, match=r"kernel own at .* Mosaic GPU, .* not serve: it uses commit_smem"
    ):
        pl.pallas_call(own, like(*x.shape), **options)(x)
    shape = {
        "out_type" if "out_type" in inspect.signature(plgpu.kernel).parameters else "out_shape": like(
            *x.shape
        )
    }
    with pytest.raises(NotImplementedError, match="Mosaic GPU, which Ferrule does not serve"):
        plgpu.kernel(lambda x, out: plgpu.commit_smem(), **shape)(x)
