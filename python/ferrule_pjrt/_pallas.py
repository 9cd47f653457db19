"""Lowers `pallas_call` to loops of plain StableHLO, with the results of Pallas's interpreter.

That interpreter carries every operand through one loop, and reads and writes back each block at each step.
Here only written arrays are carried. A block stays in hand while it does not move, and is not read from its
array if it is visited once. So the compiler can see that the steps of the outermost loop are independent.
"""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax._src import core, state
from jax._src.pallas import core as pallas
from jax._src.pallas.hlo_interpreter import kernel_to_hlo_jaxpr
from jax._src.pallas.primitives import uninitialized_value

from . import _pallas_mosaic
from ._pallas_grid import Grid, Placement

#: Whether the interpreter lets an aliased input see what earlier programs wrote to its output.
_ALIASES_SHARE = jax.__version_info__ >= (0, 11, 2)


def lower(interpreter: Callable[..., Any], ctx: Any, /, *args: Any, interpret: Any, **params: Any) -> Any:
    """`interpreter` is JAX's rule."""
    # Anything but a flag chooses the simulator of a TPU or a GPU.
    if interpret and not isinstance(interpret, int):
        return interpreter(ctx, *args, interpret=interpret, **params)
    _pallas_mosaic.check(params["jaxpr"])
    try:
        if reason := _obstacle(**params):
            results = interpreter(ctx, *args, interpret=True, **params)
            kernel = params["jaxpr"].debug_info.func_src_info
            warnings.warn(f"Ferrule interprets the Pallas kernel {kernel}, since {reason}.", stacklevel=1)
            return results
        return jax.interpreters.mlir.lower_fun(functools.partial(_run, **params))(ctx, *args)
    except NotImplementedError as error:
        error.add_note("Ferrule runs the Pallas kernels that Pallas's interpreter does with interpret=True.")
        raise


def _obstacle(jaxpr: Any, grid_mapping: Any, input_output_aliases: Any, **_: Any) -> str | None:
    dimensions = [dimension for mapping in grid_mapping.block_mappings for dimension in mapping.block_shape]
    for dimension in dimensions:
        if not isinstance(dimension, pallas.Blocked | pallas.Squeezed | pallas.Element):
            return f"a block has a dimension of the kind {type(dimension).__name__}"
    if input_output_aliases and any(_padding(dimension) != (0, 0) for dimension in dimensions):
        return "it has both aliases and padded blocks"
    if any(jax.dtypes.issubdtype(ref.aval.dtype, pallas.semaphore_dtype) for ref in jaxpr.invars):
        return "it has semaphores"
    sizes = [size for mapping in grid_mapping.block_mappings for size in mapping.array_aval.shape]
    if any(map(jax.export.is_symbolic_dim, [*sizes, *grid_mapping.grid])):
        return "its shapes are symbolic"
    if grid_mapping.local_grid_env is not None:
        return "it numbers its programs in its own way"
    return None


def _padding(dimension: Any) -> tuple[int, int]:
    return dimension.padding if isinstance(dimension, pallas.Element) else (0, 0)


class _Blocks:
    """How an operand is cut. Its array is padded to whole blocks."""

    def __init__(self, mapping: Any) -> None:
        self.mapping, dimensions = mapping, mapping.block_shape
        self.shape = pallas._get_block_shape(dimensions)
        self._units = [it.block_size if isinstance(it, pallas.Blocked) else 1 for it in dimensions]
        self._squeezed = [at for at, it in enumerate(dimensions) if isinstance(it, pallas.Squeezed)]
        self._sizes, paddings = mapping.array_aval.shape, [_padding(it) for it in dimensions]
        self._lows = [low for low, _ in paddings]
        lengths = zip(self._sizes, paddings, self.shape, strict=True)
        self.padded_shape = tuple(
            -(-(size + sum(padding)) // block) * block for size, padding, block in lengths
        )

    def placement(self, grid: Grid) -> Placement:
        return grid.placement(self.mapping.index_map_jaxpr, self._units, self.shape, self.padded_shape)

    def pad(self, array: Array) -> Array:
        if array.shape == self.padded_shape:
            return array
        lengths = zip(self._lows, self._sizes, self.padded_shape, strict=True)
        widths = [(low, padded - size - low, 0) for low, size, padded in lengths]
        return lax.pad(array, uninitialized_value((), array.dtype), widths)

    def crop(self, array: Array) -> Array:
        if array.shape == self._sizes:
            return array
        return lax.slice(
            array, self._lows, [low + size for low, size in zip(self._lows, self._sizes, strict=True)]
        )

    def starts(self, indices: Sequence[Any], scalars: Sequence[Array]) -> list[Array]:
        starts = self.mapping.compute_start_indices_interpret(indices, *scalars)
        return [jnp.asarray(start, jnp.int32) for start in starts]

    def read(self, array: Array, starts: list[Array]) -> Array:
        return lax.squeeze(lax.dynamic_slice(array, starts, self.shape), self._squeezed)

    def write(self, array: Array, block: Array, starts: list[Array]) -> Array:
        return lax.dynamic_update_slice(array, lax.expand_dims(block, self._squeezed), starts)


@dataclasses.dataclass
class _Target:
    """An array that the kernel writes through the operand `writer`."""

    writer: int
    initial: Array
    placement: Placement
    #: An aliased operand that is the same array, and whether its block is always the writer's.
    twin: int | None = None
    twin_is_aligned: bool = True
    #: How many loops lie around the place where its block is taken and put back.
    depth: int = 0
    #: Whether that happens once for each block, so that the block can be taken from `initial`.
    is_visited_once: bool = False


@dataclasses.dataclass
class _Call:
    kernel: Any
    constants: Sequence[Any]
    grid: Grid
    scalars: Sequence[Array]
    #: For each input and output. The arrays are as the call finds them.
    blocks: list[_Blocks]
    arrays: list[Array]
    scratch: Sequence[Any]
    targets: list[_Target] = dataclasses.field(default_factory=list)
    loops: list[list[int]] = dataclasses.field(default_factory=list)
    #: How many loops lie around the place where the scratch starts anew.
    scratch_depth: int = 0

    def plan(self, keeps_order: bool) -> None:
        grid, placements = self.grid, [target.placement for target in self.targets]
        keeps_order |= not all(target.twin_is_aligned for target in self.targets)
        apart = [[axis for axis in grid.axes if grid.separates(axis, it)] for it in placements]
        outer = [axis for axis in grid.axes if not keeps_order and all(axis in it for it in apart)]
        written = [len(self.scalars) + target.writer for target in self.targets]
        carries = functools.partial(grid.carries_scratch, self.kernel, len(self.scratch), written)
        if self.scratch and outer and carries(grid.axes):
            # A program reads what the one before it left, so no loop may move outwards.
            while outer and (outer != [*grid.axes][: len(outer)] or carries(outer)):
                outer.pop()
        self.loops, self.scratch_depth = grid.loops(outer, placements), int(bool(outer))
        for target, axes in zip(self.targets, apart, strict=True):
            moving = target.placement.axes if target.twin_is_aligned else {*grid.axes}
            target.depth = max((at + 1 for at, loop in enumerate(self.loops) if moving & {*loop}), default=0)
            around = [axis for loop in self.loops[: target.depth] for axis in loop]
            # Reading `initial` costs a copy of it, which a few blocks of a large array are not worth.
            visited = math.prod(self.blocks[target.writer].shape) * target.placement.numbers.size
            is_worthwhile = bool(outer) and 8 * visited >= target.initial.size
            target.is_visited_once = is_worthwhile and all(axis in axes for axis in around)

    def environment(self, indices: Sequence[Any]) -> Any:
        axes = map(pallas.GridAxis, indices, self.grid.sizes)
        return pallas.grid_env(tuple(self.grid.visible([*axes])))

    def starts(self, operand: int, indices: Sequence[Any]) -> list[Array]:
        with self.environment(indices):
            return self.blocks[operand].starts(indices, self.scalars)

    def nest(self, depth: int, indices: list[Any], held: list[Array], scratch: list[Array]) -> Any:
        """All that lies inside `depth` loops. `held` has each target's array, or its block once taken."""
        taken = [
            (at, it, self.starts(it.writer, indices))
            for at, it in enumerate(self.targets)
            if it.depth == depth
        ]
        inner = list(held)
        for at, target, starts in taken:
            source = target.initial if target.is_visited_once else held[at]
            inner[at] = self.blocks[target.writer].read(source, starts)
        if depth == self.scratch_depth:
            scratch = [uninitialized_value(aval.shape, aval.dtype) for aval in self.scratch]
        if depth < len(self.loops):
            inner, scratch = self.loop(depth, indices, inner, scratch)
        else:
            inner, scratch = self.program(indices, held, inner, scratch)
        for at, target, starts in taken:
            inner[at] = self.blocks[target.writer].write(held[at], inner[at], starts)
        return inner, scratch if depth > self.scratch_depth else []

    def loop(self, depth: int, indices: list[Any], held: list[Array], scratch: list[Array]) -> Any:
        axes = self.loops[depth]
        sizes = [jnp.int32(self.grid.sizes[axis]) for axis in axes]

        def step(carry: Any) -> Any:
            number, *rest = carry
            inner, digits = list(indices), number
            for axis, size in zip(axes[:0:-1], sizes[:0:-1], strict=True):
                inner[axis], digits = lax.rem(digits, size), lax.div(digits, size)
            inner[axes[0]] = digits
            return number + 1, *self.nest(depth + 1, inner, *rest)

        count = functools.reduce(lax.mul, sizes)
        return lax.while_loop(lambda carry: carry[0] < count, step, (np.int32(0), held, scratch))[1:]

    def program(
        self, indices: list[Any], arrays: list[Array], held: list[Array], scratch: list[Array]
    ) -> Any:
        """`arrays` has the whole of each target whose block was taken for this program alone."""
        given, sources = {}, list(self.arrays)
        for target, array, block in zip(self.targets, arrays, held, strict=True):
            given[target.writer] = block
            if target.twin is not None and target.twin_is_aligned:
                given[target.twin] = block
            elif target.twin is not None:
                sources[target.twin] = array
        operands = [
            given[at] if at in given else self.blocks[at].read(source, self.starts(at, indices))
            for at, source in enumerate(sources)
        ]
        with self.environment(indices):
            results = core.eval_jaxpr(self.kernel, self.constants, *self.scalars, *operands, *scratch)
        results = results[len(self.scalars) :]
        return [results[target.writer] for target in self.targets], results[len(operands) :]


def _used(jaxpr: Any, *kinds: Any) -> set[int]:
    """The positions of the refs that have one of these effects."""
    refs = {effect.input for effect in jaxpr.effects if isinstance(effect, kinds)}
    return {at for at, ref in enumerate(jaxpr.invars) if ref in refs}


def _run(
    *args: Any, jaxpr: Any, grid_mapping: Any, input_output_aliases: Any, debug: bool, **_: Any
) -> list[Array]:
    rest = iter(args)
    sizes = [next(rest) if size is pallas.dynamic_grid_dim else int(size) for size in grid_mapping.grid]
    grid = Grid(sizes, grid_mapping.vmapped_dims)
    operands = [_in_plain_memory(operand) for operand in rest]
    kernel, constants, scratch = kernel_to_hlo_jaxpr(jaxpr, (), grid_mapping)
    if debug:
        print(f"\nThe kernel {jaxpr.debug_info.func_src_info}, without its refs:\n{kernel}")

    # Operands are numbered from the first input that has blocks.
    skipped, blocks = grid_mapping.num_index_operands, [_Blocks(it) for it in grid_mapping.block_mappings]
    written = {at - skipped for at in _used(jaxpr, state.WriteEffect, state.AccumEffect)}
    read = {at - skipped for at in _used(jaxpr, state.ReadEffect)}
    outputs = range(len(operands) - skipped, len(blocks))
    aliases = {outputs[output]: operand - skipped for operand, output in input_output_aliases}
    arrays = [cut.pad(array) for cut, array in zip(blocks, operands[skipped:], strict=False)]
    for at in outputs:
        if at in aliases:
            arrays.append(blocks[at].pad(operands[aliases[at] + skipped]))
        else:
            arrays.append(uninitialized_value(blocks[at].padded_shape, blocks[at].mapping.array_aval.dtype))

    call = _Call(kernel, constants, grid, operands[:skipped], blocks, arrays, scratch)
    twins = _twins(aliases, written) if _ALIASES_SHARE else {}
    for writer in sorted(written & {*range(len(blocks))} - {*twins.values()}):
        target = _Target(writer, arrays[writer], blocks[writer].placement(grid))
        if (twin := twins.get(writer)) is not None and twin in read | written:
            target.twin, target.twin_is_aligned = twin, _are_aligned(grid, blocks[writer], blocks[twin])
        call.targets.append(target)
    results = dict(enumerate(arrays))
    if not any(isinstance(size, int) and size == 0 for size in sizes):
        call.plan(keeps_order=any(not isinstance(effect, state.RefEffect) for effect in jaxpr.effects))
        held, _ = call.nest(0, [np.int32(0)] * len(sizes), [target.initial for target in call.targets], [])
        for target, array in zip(call.targets, held, strict=True):
            results[target.writer] = results[twins.get(target.writer, target.writer)] = array
    return [blocks[at].crop(results[at]) for at in outputs]


def _twins(aliases: dict[int, int], written: set[int]) -> dict[int, int]:
    """For the operand of each aliased pair whose writes count, the other one."""
    pairs = [
        (operand, output) if operand in written else (output, operand) for output, operand in aliases.items()
    ]
    return {writer: twin for writer, twin in pairs if min(writer, twin) >= 0}


def _are_aligned(grid: Grid, first: _Blocks, second: _Blocks) -> bool:
    if first.mapping.block_shape != second.mapping.block_shape:
        return False
    ours, theirs = first.placement(grid), second.placement(grid)
    return ours.is_exact and theirs.is_exact and bool(np.all(ours.numbers == theirs.numbers))


def _in_plain_memory(operand: Array) -> Array:
    """Memory spaces are hints for other devices."""
    if getattr(jax.typeof(operand), "memory_space", None) in (None, core.MemorySpace.Device):
        return operand
    return jax.device_put(operand, core.MemorySpace.Device)
