"""Refuses the Pallas kernels for Mosaic GPU, whose primitives are one vendor's instructions."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from jax._src import core

_PACKAGE = "jax._src.pallas.mosaic_gpu"


def check(jaxpr: Any) -> None:
    """A kernel that uses none of Mosaic GPU's own primitives passes, whatever its compiler parameters."""
    modules = [sys.modules.get(f"{_PACKAGE}.{name}") for name in ("core", "primitives")]
    values = [value for module in modules if module for value in vars(module).values()]
    own = {value for value in values if isinstance(value, core.Primitive)}
    if names := sorted(primitive.name for primitive in own.intersection(_primitives(jaxpr))):
        _refuse(jaxpr, f"it uses {', '.join(names)}")


def lower_map(general: Callable[..., Any], ctx: Any, /, *args: Any, **params: Any) -> Any:
    """The rule for `mpmd_map`, which `plgpu.kernel` becomes."""
    for mesh, jaxpr in zip(params["meshes"], params["jaxprs"], strict=True):
        if type(mesh).__module__.startswith(_PACKAGE):
            _refuse(jaxpr, "it is launched by plgpu.kernel or on a plgpu.Mesh")
    return general(ctx, *args, **params)


def _primitives(jaxpr: Any) -> Iterator[Any]:
    yield from (equation.primitive for equation in jaxpr.eqns)
    for inner in core.subjaxprs(jaxpr):
        yield from _primitives(inner)


def _refuse(jaxpr: Any, reason: str) -> NoReturn:
    raise NotImplementedError(
        f"The Pallas kernel {jaxpr.debug_info.func_src_info} is written for Mosaic GPU, which Ferrule "
        f"does not serve: {reason}. Write it with pl.pallas_call, block specs and jax.numpy, or run it with "
        "JAX's own CUDA plugin."
    )
