"""Chooses the lowering rule of each primitive, under either of a plugin's names.

A program is lowered in the same way under both. JAX's rules for the counterpart are tuned for XLA, or call
into it, so they serve only where there is no other, and in what is exported for `cpu`, which XLA should run.
"""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.backend

from . import _linalg, _names

Rule = Callable[..., Any]

# Primitives whose `cpu` rule suits us: the host callbacks, which have no general rule, and
# convolution, where it turns a complex one into real ones.
_BORROWED_FROM_CPU = frozenset({"debug_callback", "debug_print", "check", "conv_general_dilated"})

# Our rules for these give plain StableHLO. JAX's for `cpu` cannot be exported, or is a slow loop.
_EXPORTED_AS_OURS = frozenset({"bcsr_dot_general", "pallas_call", "threefry2x32"})


class SeenAs:
    """A module's lowering context, unchanged but for the platform that it names."""

    def __init__(self, platform: str, context: Any) -> None:
        self.platforms, self.actual = (platform,), context

    def __getattr__(self, name: str) -> Any:
        return getattr(self.actual, name)


def stands_in(platform: str, context: Any) -> bool:
    """Whether a module is being lowered for the plugin under its counterpart's name."""
    return _names.COUNTERPARTS.get(platform) in context.platforms and _names.stands_in(
        platform, jax.extend.backend.get_backend(context.backend)
    )


def _is_for_xla_too(platform: str, context: Any) -> bool:
    """Only the CPU plugin serves the custom calls of JAX's rules for its counterpart."""
    return platform == _names.CPU and context.lowering_parameters.for_export


def add_rules(platform: str) -> None:
    """Give the plugin's own name its rules."""
    counterpart = _names.COUNTERPARTS.get(platform)

    def find(primitive: Any) -> Any:
        entry = _chosen(platform, primitive)
        is_borrowed = entry and entry is _registered(counterpart, primitive)
        if counterpart and is_borrowed and not _is_from_jax(primitive, entry.rule):
            return dataclasses.replace(entry, rule=functools.partial(_lower_as, counterpart, entry.rule))
        return entry

    _look_up_with(platform, find)


def take_over_rules(platform: str) -> None:
    """Give the counterpart's name the same rules, in the modules that are the plugin's."""
    from jax._src.interpreters import mlir

    counterpart = _names.COUNTERPARTS[platform]

    def lower(name: str, ours: Any, theirs: Any, ctx: Any, /, *args: Any, **params: Any) -> Any:
        context = ctx.module_context
        is_ours = stands_in(platform, context) and not (
            _is_for_xla_too(platform, context)
            and theirs
            and name not in _EXPORTED_AS_OURS
            and _linalg.exports_for_xla(name, params)
        )
        entry = ours if is_ours else theirs
        if entry is None:
            raise NotImplementedError(f"the primitive {name!r} has no lowering rule for {counterpart}")
        return entry.rule(ctx, *args, **params)

    def find(primitive: Any) -> Any:
        general, registered = mlir._lowerings.get(primitive), _registered(counterpart, primitive)
        ours, theirs = _chosen(platform, primitive) or general, registered or general
        if ours is None or ours is theirs:
            return registered
        return dataclasses.replace(ours, rule=functools.partial(lower, primitive.name, ours, theirs))

    _look_up_with(counterpart, find)


def _look_up_with(platform: str, find: Callable[[Any], Any]) -> None:
    """Look rules up when a primitive is lowered: its module may be imported long after us."""
    from jax._src.interpreters import mlir

    class Table(dict[Any, Any]):
        def get(self, primitive: Any, default: Any = None) -> Any:
            return find(primitive) or default

        def __getitem__(self, primitive: Any) -> Any:
            return find(primitive) or super().__getitem__(primitive)

        def __contains__(self, primitive: Any) -> bool:
            return find(primitive) is not None

    tables = mlir._platform_specific_lowerings
    tables[platform] = Table(tables[platform])


def _registered(platform: str | None, primitive: Any) -> Any:
    from jax._src.interpreters import mlir

    return dict.get(mlir._platform_specific_lowerings.get(platform or "", {}), primitive)


def _chosen(platform: str, primitive: Any) -> Any:
    """The plugin's entry for a primitive, or None for the general one."""
    from jax._src.interpreters import mlir

    if entry := _registered(platform, primitive):
        return entry
    general, for_cpu = mlir._lowerings.get(primitive), _registered("cpu", primitive)
    theirs = _registered(_names.COUNTERPARTS.get(platform), primitive)
    if theirs and not _is_from_jax(primitive, theirs.rule):
        return theirs
    if primitive.name in _linalg.RULES and any(_defines(module, primitive) for module in _linalg.MODULES):
        entry = general or for_cpu
        rule = _linalg.RULES[primitive.name] or entry.rule
        return dataclasses.replace(entry, rule=functools.partial(_lower_routine, primitive.name, rule))
    if primitive.name == "pallas_call" and general:
        from . import _pallas

        return dataclasses.replace(general, rule=functools.partial(_pallas.lower, general.rule))
    if primitive.name == "mpmd_map" and general:
        from . import _pallas_mosaic

        return dataclasses.replace(general, rule=functools.partial(_pallas_mosaic.lower_map, general.rule))
    if platform == _names.CPU and primitive.name == "digamma" and general and _can_use_doubles(general.rule):
        # It would compute in pairs of `float32`s. On a CPU, `float64` is as accurate in far fewer steps.
        return dataclasses.replace(general, rule=functools.partial(general.rule, use_f64_for_f32=True))
    if primitive.name == "erf" and general:
        return dataclasses.replace(general, rule=functools.partial(_lower_erf, general.rule))
    if primitive.name in _BORROWED_FROM_CPU:
        return for_cpu
    return None if general else theirs


def _lower_erf(rule: Rule, ctx: Any, /, *args: Any, **params: Any) -> Any:
    """jaxlib cannot put the op into a portable artifact if its type is narrower than 16 bits."""
    dtype = ctx.avals_in[0].dtype
    if dtype.itemsize == 1:
        rule = jax.interpreters.mlir.lower_fun(
            lambda x: jax.lax.erf(x.astype("float32")).astype(dtype), False
        )
    return rule(ctx, *args, **params)


def _can_use_doubles(rule: Rule) -> bool:
    return "use_f64_for_f32" in inspect.signature(rule).parameters


def _is_from_jax(primitive: Any, rule: Rule) -> bool:
    """JAX defines a rule beside its primitive. A library may make its own with JAX's functions."""
    while isinstance(rule, functools.partial):
        rule = rule.func
    name = getattr(rule, "__module__", None) or ""
    if name.partition(".")[0] != "jax":
        return False
    if name == jax.interpreters.mlir.lower_fun.__module__ and inspect.isfunction(rule):
        function = inspect.getclosurevars(rule).nonlocals.get("fun")
        return callable(function) and _is_from_jax(primitive, function)
    return _defines(name, primitive)


@functools.cache
def _defines(module: str, primitive: Any) -> bool:
    return module in sys.modules and any(
        value is primitive for value in [*vars(sys.modules[module]).values()]
    )


def _lower_as(platform: str, rule: Rule, ctx: Any, /, *args: Any, **params: Any) -> Any:
    """A library's rule often asks which of its platforms it is lowering for."""
    return rule(ctx.replace(module_context=SeenAs(platform, ctx.module_context)), *args, **params)


def _lower_routine(name: str, rule: Rule, ctx: Any, /, *args: Any, **params: Any) -> Any:
    _linalg.check_type(name, ctx.avals_in[0].dtype)
    _allow_export(ctx)
    return rule(ctx, *args, **params)


def _allow_export(ctx: Any) -> None:
    """`jax.export` refuses the custom calls that are not on its list. Ours join it when an export has one."""
    if ctx.module_context.lowering_parameters.for_export:
        from jax._src.export import _export

        _export._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE.update(_linalg.CUSTOM_CALLS)


def match_both_names(platform: str) -> None:
    """Under either name, take what a program has for the plugin's own, or else what it has for `cpu`.

    That is a branch of `platform_dependent`, which is an index and a `cond`, or a form of an export.
    """
    from jax._src.export import _export
    from jax._src.interpreters import mlir
    from jax._src.lax.control_flow import conditionals

    counterpart = _names.COUNTERPARTS[platform]

    def renaming(ctx: Any, offered: list[str]) -> tuple[str, str] | None:
        """The name that is being lowered for, and the offered one that should serve it."""
        context = ctx.module_context
        if platform in offered:
            is_left_to_xla = counterpart in offered and _is_for_xla_too(platform, context)
            return (counterpart, platform) if stands_in(platform, context) and not is_left_to_xla else None
        is_ours = platform == _names.CPU and platform in (ctx.platforms or context.platforms)
        return (platform, counterpart) if is_ours and counterpart in offered else None

    def choose_branch(ctx: Any, branches: Any) -> Any:
        # The default branch has None for its platforms.
        names = renaming(ctx, [name for branch in branches for name in branch or ()])
        if not names:
            return branches
        ours, serving = names
        return tuple(
            branch and (*(name for name in branch if name != ours), *[ours] * (serving in branch))
            for branch in branches
        )

    def choose_form(ctx: Any, exported: Any) -> Any:
        if b"ferrule." in exported.mlir_module_serialized:
            _allow_export(ctx)
        names = renaming(ctx, exported.platforms)
        if not names or len(ctx.platforms or ctx.module_context.platforms) > 1:
            return exported
        exchange = dict([names, names[::-1]])
        platforms = tuple(exchange.get(name, name) for name in exported.platforms)
        return dataclasses.replace(exported, platforms=platforms)

    def lower(rule: Rule, parameter: str, choose: Rule, ctx: Any, /, *args: Any, **params: Any) -> Any:
        if params.get(parameter):
            params[parameter] = choose(ctx, params[parameter])
        return rule(ctx, *args, **params)

    for primitive, parameter, choose in [
        (conditionals.platform_index_p, "platforms", choose_branch),
        (conditionals.cond_p, "branches_platforms", choose_branch),
        (_export.call_exported_p, "exported", choose_form),
    ]:
        entry = mlir._lowerings[primitive]
        rule = functools.partial(lower, entry.rule, parameter, choose)
        mlir._lowerings[primitive] = dataclasses.replace(entry, rule=rule)
