"""Every use of JAX's private API, for all Ferrule plugins.

JAX grants several features only to platform names that it knows. Each function under `register`
obtains one of them for one of our platforms, and keeps to three rules:

- Other platforms behave as before: a wrapper acts on its own platform and passes the rest on.
  That also lets the copies of this module in several wheels stack in one process.
- It imports what it needs itself, so a JAX that lacks a hook loses that feature alone.
- Nothing here opens the library; only the back end's factory does.
"""

import dataclasses
import functools
import os
import site
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import jax.extend.backend
import numpy as np

from . import _dlpack, _ffi

Rule = Callable[..., Any]

_CPU_PLATFORM = "ferrule_cpu"

# The platform of XLA's whose foreign handlers and lowering rules suit each of ours.
_COUNTERPARTS = {_CPU_PLATFORM: "cpu", "ferrule_cuda": "cuda", "ferrule_rocm": "rocm"}

_DLPACK_DEVICE_TYPES = {_CPU_PLATFORM: "kDLCPU", "ferrule_cuda": "kDLCUDA", "ferrule_rocm": "kDLROCM"}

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
    handlers = _Handlers()
    factory = functools.partial(_create_client, platform, library_path, options, handlers)
    jax.extend.backend.register_backend_factory(platform, factory, priority=_PRIORITY, fail_quietly=True)

    features: dict[str, Callable[[str], None]] = {
        "buffer donation": _allow_donation,
        "the persistent compilation cache": _allow_persistent_cache,
        "linear algebra and jax.debug": functools.partial(_add_lowering_rules, rules),
        "host callbacks": _allow_host_callbacks,
        "jax.export of linear algebra": lambda _: _allow_export(custom_calls),
        "jax.ffi": handlers.collect,
    }
    if platform in _DLPACK_DEVICE_TYPES:
        features["DLPack"] = _allow_dlpack
    if platform == _CPU_PLATFORM:
        features["the cpu branch of lax.platform_dependent"] = _take_cpu_branches
        features["DLPack imports that need a copy"] = _allow_dlpack_copies
        features["jnp.asarray(copy=False)"] = _allow_asarray_without_copy
    for name, enable in features.items():
        _try_feature(platform, name, enable)


def _try_feature(platform: str, name: str, enable: Callable[[str], None]) -> None:
    try:
        enable(platform)
    except (AttributeError, ImportError, KeyError, TypeError) as error:
        message = f"{platform} cannot offer {name} on jax {jax.__version__}: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _create_client(
    platform: str, library_path: Callable[[], Path], options: Mapping[str, int | str], handlers: "_Handlers"
) -> Any:
    from jax._src import xla_bridge
    from jax._src.lib import xla_client

    if not xla_client.pjrt_plugin_loaded(platform):
        api = xla_client.load_pjrt_plugin_dynamically(platform, str(library_path()))
        _try_feature(platform, "profiling", lambda _: _register_profiler(api))
        handlers.deliver(_ffi.Registry(platform, library_path()))
    client = xla_bridge.make_pjrt_c_api_client(platform, {**options, **_options_from_settings(platform)})
    _try_feature(platform, "host callbacks without `cpu` in JAX_PLATFORMS", lambda _: _answer_for_cpu())
    if platform in _DLPACK_DEVICE_TYPES and platform != _CPU_PLATFORM and _is_named(platform):
        _try_feature(platform, "DLPack imports", _take_dlpack_imports)
    return client


def _is_named(platform: str) -> bool:
    return platform in (jax.config.values["jax_platforms"] or "").split(",")


def _options_from_settings(platform: str) -> dict[str, Any]:
    settings = jax.config.values
    options: dict[str, Any] = {}
    if platform == _CPU_PLATFORM:
        if settings["jax_num_cpu_devices"] >= 0:
            options["num_devices"] = settings["jax_num_cpu_devices"]
        # Where pip and conda put MPI.
        options["library_folders"] = os.pathsep.join(
            f"{base}/lib" for base in (sys.prefix, site.getuserbase())
        )
    elif (
        visible := settings.get(f"jax_{platform.removeprefix('ferrule_')}_visible_devices", "all")
    ) != "all":
        options["visible_devices"] = [int(ordinal) for ordinal in visible.split(",")]
    if not _is_named(platform):
        # A plugin that is merely installed must not hold up the processes of another back end's job.
        options["num_nodes"] = 1
    return options


def _register_profiler(api: Any) -> None:
    from jax._src.lib import _profiler

    _profiler.register_plugin_profiler(api)


class _Handlers:
    """Copies what is registered through `jax.ffi`, for the platform itself or for its counterpart."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Rule, str, Any]] = []
        self._registry: _ffi.Registry | None = None

    def deliver(self, registry: _ffi.Registry) -> None:
        self._registry = registry
        for add, name, value in self._waiting:
            # Its caller has long returned, and the other handlers must still arrive.
            try:
                add(registry, name, value)
            except (KeyError, TypeError, ValueError) as error:
                warnings.warn(f"jax.ffi: {name!r} is left out: {error}", RuntimeWarning, stacklevel=1)

    def _add(self, add: Rule, name: str, value: Any) -> None:
        if self._registry:
            add(self._registry, name, value)
        else:
            self._waiting.append((add, name, value))

    def collect(self, platform: str) -> None:
        from jax._src.lib import xla_client

        def canonical(name: str) -> str:
            return xla_client.xla_platform_names.get(name, name).lower()

        ours = {platform, canonical(_COUNTERPARTS.get(platform, platform))}

        def on_type(type_name: str, type_id: Any, platform: str = "cpu") -> None:
            if canonical(platform) in ours:
                self._add(_ffi.Registry.add_type, type_name, type_id)

        def on_target(
            name: str, fn: Any, platform: str = "cpu", api_version: int = 0, traits: Any = 0
        ) -> None:
            if canonical(platform) in ours and api_version == 1:
                self._add(_ffi.Registry.add_handler, name, fn)

        def follow(register: Rule, listener: Rule) -> Rule:
            @functools.wraps(register)
            def wrapper(*args: Any, **kwargs: Any) -> None:
                register(*args, **kwargs)
                listener(*args, **kwargs)

            return wrapper

        # jaxlib keeps what has been registered until XLA's back ends start, which is after this.
        for name, types in xla_client._custom_type_id.items():
            for type_name, type_id in types:
                on_type(type_name, type_id, name)
        for name, targets in xla_client._custom_callback.items():
            for target, handler, api_version, _ in targets:
                on_target(target, handler, name, api_version)
        xla_client.register_custom_type = follow(xla_client.register_custom_type, on_type)
        xla_client.register_custom_call_target = follow(xla_client.register_custom_call_target, on_target)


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

    def borrowed(primitive: Any) -> Any:
        if primitive.name in _BORROWED_FROM_CPU:
            return tables["cpu"].get(primitive)
        counterpart = _COUNTERPARTS.get(platform)
        entry = tables[counterpart].get(primitive) if counterpart else None
        if counterpart and entry and _is_from_a_library(entry.rule):
            return dataclasses.replace(entry, rule=functools.partial(_lower_as, counterpart, entry.rule))
        return None if primitive in mlir._lowerings else entry

    class Table(dict[Any, Any]):
        def get(self, primitive: Any, default: Any = None) -> Any:
            if not super().__contains__(primitive):
                if primitive.name in rules:
                    mlir.register_lowering(primitive, rules[primitive.name], platform=platform)
                elif primitive.name == "pallas_call":
                    rule = functools.partial(_interpret_kernel, mlir._lowerings[primitive].rule)
                    mlir.register_lowering(primitive, rule, platform=platform)
                elif entry := borrowed(primitive):
                    self[primitive] = entry
            return super().get(primitive, default)

        def __contains__(self, primitive: Any) -> bool:
            return self.get(primitive) is not None

    tables[platform] = Table(tables[platform])


def _is_from_a_library(rule: Rule) -> bool:
    """JAX's own rules for a platform are tuned for XLA, or call into it."""
    while isinstance(rule, functools.partial):
        rule = rule.func
    return (getattr(rule, "__module__", None) or "jax").partition(".")[0] not in ("jax", "jaxlib")


def _lower_as(platform: str, rule: Rule, ctx: Any, *args: Any, **params: Any) -> Any:
    """A library's rule often asks which of its platforms it is lowering for."""
    return rule(ctx.replace(module_context=_SeenAs(platform, ctx.module_context)), *args, **params)


def _interpret_kernel(rule: Rule, ctx: Any, *args: Any, interpret: Any, **params: Any) -> Any:
    """Pallas's compilers need XLA's internals, but its interpreter writes a kernel as ordinary StableHLO."""
    try:
        return rule(ctx, *args, interpret=interpret or True, **params)
    except NotImplementedError as error:
        error.add_note("Ferrule runs a Pallas kernel through Pallas's interpreter, as with interpret=True.")
        raise


class _SeenAs:
    """A module's lowering context, unchanged but for the platform that it names."""

    def __init__(self, platform: str, context: Any) -> None:
        self.platforms, self._context = (platform,), context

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
            ctx = ctx.replace(module_context=_SeenAs("tpu", context))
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
    from jax._src.lib import _jax

    array_type: Any = array.ArrayImpl
    export, device_of = array_type.__dlpack__, array_type.__dlpack_device__
    host, device_type = (dlpack.DLDeviceType.kDLCPU, 0), dlpack.DLDeviceType[_DLPACK_DEVICE_TYPES[platform]]

    def place_of(x: Any) -> Any:
        device, *others = x.sharding.device_set
        if others or device.platform != platform:
            return None
        return host if platform == _CPU_PLATFORM else (device_type, device.local_hardware_id)

    @functools.wraps(export)
    def wrapper(x: jax.Array, **options: Any) -> Any:
        own = place_of(x)
        wanted, copy = options.get("dl_device") or own, options.get("copy")
        if own is None or wanted not in (own, host):
            return export(x, **options)
        if wanted == host:
            if own != host and copy is False:
                raise BufferError(f"an array on {platform} reaches the host only as a copy, but copy=False")
            # NumPy's view of an array outlives its deletion or donation.
            owner = np.array(x, copy=copy or None)
            return _dlpack.capsule(x, owner, owner.ctypes.data, host)
        # So does a second array of the same device memory. Asking for the address waits for the contents,
        # after which the consumer's stream may read them.
        x = x.copy() if copy else x
        first = _dlpack.capsule(x, x, x.unsafe_buffer_pointer(), own)
        second = _jax.dlpack_managed_tensor_to_buffer(first, *x.devices(), None, False, int(device_type))
        return _dlpack.capsule(x, second, second.unsafe_buffer_pointer(), own)

    array_type.__dlpack__ = wrapper
    array_type.__dlpack_device__ = functools.wraps(device_of)(lambda x: place_of(x) or device_of(x))


def _allow_dlpack_copies(platform: str) -> None:
    """Before 0.12, jaxlib asks for the copy in a way that its own client of the C API refuses."""
    from jax._src.lib import _jax

    take = _jax.dlpack_managed_tensor_to_buffer

    def wrapper(capsule: Any, device: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return take(capsule, device, *args, **kwargs)
        except jax.errors.JaxRuntimeError as error:
            if device.platform != platform or "HostBufferSemantics" not in str(error):
                raise
        return jax.device_put(np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule)).copy(), device)

    if jax.__version_info__ < (0, 12):
        _jax.dlpack_managed_tensor_to_buffer = wrapper


def _take_dlpack_imports(platform: str) -> None:
    from jax._src import dlpack

    dlpack._DL_DEVICE_TO_PLATFORM[dlpack.DLDeviceType[_DLPACK_DEVICE_TYPES[platform]]] = platform
