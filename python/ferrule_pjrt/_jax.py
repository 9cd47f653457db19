"""Every use of JAX's private API, for all Ferrule plugins.

JAX grants several features only to platform names that it knows. Each function under `register`
obtains one of them for one of our platforms, and keeps to three rules:

- Other platforms behave as before: a wrapper acts on its own platform and passes the rest on.
  That also lets the copies of this module in several wheels stack in one process.
- It imports what it needs itself, so a JAX that lacks a hook loses that feature alone.
- Nothing here opens the library; only the back end's factory does.
"""

import functools
import os
import site
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.extend.backend

from . import _dlpack

Rule = Callable[..., Any]

_CPU_PLATFORM = "ferrule_cpu"

# Below the 0 of XLA's CPU, so that installing a plugin never changes JAX's default.
_PRIORITY = -100

# Primitives whose `cpu` rule suits us: the host callbacks, which have no general rule, and
# convolution, where it turns a complex one into real ones.
_BORROWED_FROM_CPU = frozenset({"debug_callback", "debug_print", "check", "conv_general_dilated"})


def register(
    platform: str,
    library_path: Callable[[], Path],
    options: Mapping[str, int | str],
    *,
    rules: Mapping[str, Rule],
    custom_calls: Collection[str],
) -> None:
    """Register a platform, with `rules` by primitive name and the custom calls that they emit."""
    from jax._src import xla_bridge

    # A user may call `initialize` again.
    if xla_bridge.is_known_platform(platform):
        return
    factory = functools.partial(_create_client, platform, library_path, options)
    jax.extend.backend.register_backend_factory(platform, factory, priority=_PRIORITY, fail_quietly=True)

    features: dict[str, Callable[[str], None]] = {
        "buffer donation": _allow_donation,
        "the persistent compilation cache": _allow_persistent_cache,
        "linear algebra and jax.debug": functools.partial(_add_lowering_rules, rules),
        "host callbacks": _allow_host_callbacks,
        "jax.export of linear algebra": lambda _: _allow_export(custom_calls),
    }
    if platform == _CPU_PLATFORM:
        features["the cpu branch of lax.platform_dependent"] = _take_cpu_branches
        features["DLPack"] = _allow_dlpack
        features["jnp.asarray(copy=False)"] = _allow_asarray_without_copy
    for name, enable in features.items():
        _try_feature(platform, name, enable)


def _try_feature(platform: str, name: str, enable: Callable[[str], None]) -> None:
    try:
        enable(platform)
    except (AttributeError, ImportError, KeyError, TypeError) as error:
        message = f"{platform} cannot offer {name} on jax {jax.__version__}: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _create_client(platform: str, library_path: Callable[[], Path], options: Mapping[str, int | str]) -> Any:
    from jax._src import xla_bridge
    from jax._src.lib import xla_client

    if not xla_client.pjrt_plugin_loaded(platform):
        api = xla_client.load_pjrt_plugin_dynamically(platform, str(library_path()))
        _try_feature(platform, "profiling", lambda _: _register_profiler(api))
    client = xla_bridge.make_pjrt_c_api_client(platform, {**options, **_options_from_settings(platform)})
    _try_feature(platform, "host callbacks without `cpu` in JAX_PLATFORMS", lambda _: _answer_for_cpu())
    return client


def _options_from_settings(platform: str) -> dict[str, Any]:
    settings = jax.config.values
    options: dict[str, Any] = {}
    if platform == _CPU_PLATFORM:
        if settings["jax_num_cpu_devices"] >= 0:
            options["num_devices"] = settings["jax_num_cpu_devices"]
        # Where pip and conda put MPI.
        options["library_folders"] = os.pathsep.join(f"{base}/lib" for base in (sys.prefix, site.getuserbase()))
    elif (visible := settings.get(f"jax_{platform.removeprefix('ferrule_')}_visible_devices", "all")) != "all":
        options["visible_devices"] = [int(ordinal) for ordinal in visible.split(",")]
    if platform not in (settings["jax_platforms"] or "").split(","):
        # A plugin that is merely installed must not hold up the processes of another back end's job.
        options["num_nodes"] = 1
    return options


def _register_profiler(api: Any) -> None:
    from jax._src.lib import _profiler

    _profiler.register_plugin_profiler(api)


def _answer_for_cpu() -> None:
    """Give `jax.devices("cpu")` an answer when `JAX_PLATFORMS` leaves XLA's CPU out.

    JAX asks for it to place a callback's arguments and a scan's NumPy residuals. The table of back ends
    is the one hook that also serves the very call that starts them, and JAX makes a new one whenever
    it clears them, so this runs with each new client.
    """
    from jax._src import xla_bridge

    start_backend = xla_bridge._init_backend

    class Backends(dict[str, Any]):
        def get(self, name: str, default: Any = None) -> Any:
            if name == "cpu" and name not in self:
                if _CPU_PLATFORM in self:
                    return self[_CPU_PLATFORM]
                self[name] = start_backend(name)
            return super().get(name, default)

    xla_bridge._backends = Backends(xla_bridge._backends)


def _allow_donation(platform: str) -> None:
    from jax._src.interpreters import mlir

    mlir._platforms_with_donation.append(platform)


def _allow_persistent_cache(platform: str) -> None:
    from jax._src import compilation_cache, config

    is_cache_used = compilation_cache.is_cache_used
    enabled, folder = config.enable_compilation_cache, config.compilation_cache_dir

    # JAX's own check remembers its first answer for the whole process, so ours must not reach it.
    # Without a folder the answer is no, which saves hashing each program.
    @functools.wraps(is_cache_used)
    def wrapper(backend: Any) -> bool:
        if backend.platform == platform:
            return bool(enabled.value and folder.value)
        return is_cache_used(backend)

    compilation_cache.is_cache_used = wrapper


def _add_lowering_rules(rules: Mapping[str, Rule], platform: str) -> None:
    """Look rules up when a primitive is first lowered: its module may be imported long after us."""
    from jax._src.interpreters import mlir

    tables = mlir._platform_specific_lowerings

    def borrows(primitive: Any) -> bool:
        has_no_other_rule = platform == _CPU_PLATFORM and primitive not in mlir._lowerings
        return has_no_other_rule or primitive.name in _BORROWED_FROM_CPU

    class Table(dict[Any, Any]):
        def get(self, primitive: Any, default: Any = None) -> Any:
            if not super().__contains__(primitive):
                if primitive.name in rules:
                    mlir.register_lowering(primitive, rules[primitive.name], platform=platform)
                elif primitive.name == "pallas_call":
                    rule = functools.partial(_interpret_kernel, mlir._lowerings[primitive].rule)
                    mlir.register_lowering(primitive, rule, platform=platform)
                elif primitive in tables["cpu"] and borrows(primitive):
                    self[primitive] = tables["cpu"][primitive]
            return super().get(primitive, default)

        def __contains__(self, primitive: Any) -> bool:
            return self.get(primitive) is not None

    tables[platform] = Table(tables[platform])


def _interpret_kernel(rule: Rule, ctx: Any, *args: Any, interpret: Any, **params: Any) -> Any:
    """Pallas's compilers need XLA's internals, but its interpreter writes a kernel as ordinary StableHLO."""
    try:
        return rule(ctx, *args, interpret=interpret or True, **params)
    except NotImplementedError as error:
        error.add_note("Ferrule runs a Pallas kernel through Pallas's interpreter, as with interpret=True.")
        raise


class _SeenAsTpu:
    """A module's lowering context, unchanged but for the platform that it names."""

    platforms = ("tpu",)

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def _call_without_mesh(callback: Rule, *args: Any) -> Any:
    """A callback runs on the caller's thread, whose mesh does not fit the host arrays that it is given."""
    if jax.sharding.get_abstract_mesh().empty:
        return callback(*args)
    from jax._src import core

    # An un-jitted `shard_map` still has its axes bound, and `set_mesh` works only where none is.
    axes = core.trace_ctx.axis_env
    core.trace_ctx.set_axis_env(core.top_axis_env)
    try:
        with core.eval_context(), jax.set_mesh(None):
            return callback(*args)
    finally:
        core.trace_ctx.set_axis_env(axes)


def _allow_host_callbacks(platform: str) -> None:
    """Lower callbacks to host `send` and `recv`, as for a TPU.

    The custom call that JAX uses for CPUs and GPUs needs a context that jaxlib gives to no other plugin.
    """
    from jax._src import callback as callbacks

    emit = callbacks.emit_python_callback

    @functools.wraps(emit)
    def wrapper(ctx: Any, callback: Rule, *args: Any, **kwargs: Any) -> Any:
        context = ctx.module_context
        if tuple(context.platforms) == (platform,):
            # On one device, the only shard is the whole array.
            if kwargs.pop("partitioned", False) and getattr(context.axis_context, "num_devices", 1) > 1:
                raise NotImplementedError(f"{platform} has no partitioned callbacks on several devices")
            ctx = ctx.replace(module_context=_SeenAsTpu(context))
            callback = functools.partial(_call_without_mesh, callback)
        return emit(ctx, callback, *args, **kwargs)

    callbacks.emit_python_callback = wrapper
    jax.interpreters.mlir.emit_python_callback = wrapper


def _allow_export(custom_calls: Collection[str]) -> None:
    from jax._src.export import _export

    _export._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE.update(custom_calls)


def _take_cpu_branches(platform: str) -> None:
    """`platform_dependent` is an index and a `cond`, each with the platforms of every branch."""
    from jax._src.interpreters import mlir
    from jax._src.lax.control_flow import conditionals

    def join_cpu_branch(rule: Rule, parameter: str, ctx: Any, *args: Any, **params: Any) -> Any:
        branches = params.get(parameter)  # The default branch has None for its platforms.
        if branches and not any(platform in names for names in branches if names):
            params[parameter] = tuple(
                (*names, platform) if names and "cpu" in names else names for names in branches
            )
        return rule(ctx, *args, **params)

    general_rules = [
        (primitive, mlir._lowerings[primitive].rule, parameter)
        for primitive, parameter in [
            (conditionals.platform_index_p, "platforms"),
            (conditionals.cond_p, "branches_platforms"),
        ]
    ]
    for primitive, rule, parameter in general_rules:
        mlir.register_lowering(primitive, functools.partial(join_cpu_branch, rule, parameter), platform)


def _allow_asarray_without_copy(platform: str) -> None:
    from jax._src.numpy import array_constructors

    get_platform = array_constructors._get_platform

    @functools.wraps(get_platform)
    def wrapper(*args: Any, **kwargs: Any) -> str:
        name = get_platform(*args, **kwargs)
        return "cpu" if name == platform else name

    array_constructors._get_platform = wrapper


def _allow_dlpack(platform: str) -> None:
    """jaxlib exports the arrays of the platforms that it knows by name, and no others."""
    from jax._src import array, dlpack

    array_type: Any = array.ArrayImpl
    export, device_of = array_type.__dlpack__, array_type.__dlpack_device__
    host = (dlpack.DLDeviceType.kDLCPU, 0)

    def is_ours(x: Any) -> bool:
        return [device.platform for device in x.sharding.device_set] == [platform]

    @functools.wraps(export)
    def wrapper(x: jax.Array, **options: Any) -> Any:
        if is_ours(x) and options.get("dl_device") in (None, host):
            return _dlpack.capsule(x.copy() if options.get("copy") else x)
        return export(x, **options)

    array_type.__dlpack__ = wrapper
    array_type.__dlpack_device__ = functools.wraps(device_of)(lambda x: host if is_ours(x) else device_of(x))
