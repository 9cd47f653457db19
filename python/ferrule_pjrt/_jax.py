"""Registers a plugin with JAX.

JAX grants several features only to platform names that it knows. The CPU plugin has most of them when it is
alone, since it is then called `cpu`. The rest come from hooks into JAX's private API, with three rules:

- Other platforms behave as before: a wrapper acts on its own platform and passes the rest on.
  That also lets the copies of this package in several wheels stack in one process.
- A hook imports what it needs itself, so a JAX that lacks it loses that feature alone.
- No hook opens the library; only the back end's factory does.
"""

import functools
import os
import site
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.extend.backend

from . import (
    _attention,
    _callbacks,
    _compile,
    _dlpack,
    _enclosure,
    _ffi,
    _interrupts,
    _lowering,
    _names,
    _own_name,
)
from ._handlers import Handlers

Features = dict[str, Callable[[str], None]]

# Below the 0 of XLA's CPU, so that installing a plugin never changes JAX's default.
_PRIORITY = -100

# A process may start its back ends more than once.
_enabled: set[str] = set()


def register(platform: str, library_path: Callable[[], Path], options: Mapping[str, int | str]) -> None:
    from jax._src import xla_bridge

    # A user may call `initialize` again.
    if xla_bridge.is_known_platform(platform):
        return
    handlers = Handlers()
    factory = functools.partial(_create_client, platform, library_path, options, handlers)
    describe = functools.partial(_create_topology, platform, library_path, options)
    jax.extend.backend.register_backend_factory(
        platform, factory, priority=_PRIORITY, fail_quietly=True, make_topology=describe
    )

    # A function may be exported for a platform that has no client, so these do not wait for one.
    features: Features = {
        "staying selected when a library selects `cpu`": _names.keep_selection,
        "buffer donation": _own_name.allow_donation,
        "linear algebra and jax.debug": _lowering.add_rules,
        "jax.ffi": handlers.collect,
    }
    if platform in _names.COUNTERPARTS:
        features["branches and exports for its other name"] = _lowering.match_both_names
    _enable(platform, features)


def _features_of_a_compiler(platform: str) -> Features:
    features: Features = {
        "host callbacks": _callbacks.lower_to_transfers,
        "checks of compiler options": _compile.check_options,
        "Lowered.cost_analysis": _compile.offer_lowered_costs,
    }
    if platform in _names.COUNTERPARTS and platform != _names.CPU:
        features["attention that asks for cuDNN"] = _attention.serve_cudnn_attention
    return features


def _features_of_a_client(platform: str, is_alone: bool, registry: _ffi.Registry) -> Features:
    features: Features = {
        **_features_of_a_compiler(platform),
        "the persistent compilation cache": _compile.allow_persistent_cache,
        "Ctrl-C while an array is read": _interrupts.wait_before_reading,
    }
    if platform in _names.COUNTERPARTS:
        features["quicker compiles"] = _enclosure.enclose_programs
    if is_alone:
        features["its own lowering rules"] = _lowering.take_over_rules
    if platform == _names.CPU:
        features["DLPack imports that need a copy"] = _dlpack.allow_copies
        if is_alone:
            features["an error for HLO transformations"] = _compile.refuse_transformations
            features["host callbacks as `cpu`"] = functools.partial(_callbacks.serve_custom_calls, registry)
            return features
        features["jnp.asarray(copy=False)"] = _own_name.allow_asarray_without_copy
    if platform in _dlpack.DEVICE_TYPES:
        features["DLPack"] = _dlpack.allow_export
        if platform != _names.CPU and _names.is_named(platform) and not is_alone:
            features["DLPack imports"] = _dlpack.take_imports
    return features


def _enable(platform: str, features: Features) -> None:
    for name, enable in features.items():
        if name not in _enabled:
            _enabled.add(name)
            _try_feature(platform, name, enable)


def _try_feature(platform: str, name: str, enable: Callable[[str], None]) -> None:
    try:
        enable(platform)
    except (AttributeError, ImportError, KeyError, TypeError) as error:
        message = f"{platform} cannot offer {name} on jax {jax.__version__}: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _load(platform: str, library_path: Callable[[], Path]) -> None:
    from jax._src.lib import xla_client

    if not xla_client.pjrt_plugin_loaded(platform):
        api = xla_client.load_pjrt_plugin_dynamically(platform, str(library_path()))
        _try_feature(platform, "profiling", lambda _: _register_profiler(api))
        _try_feature(platform, "custom_partitioning", lambda _: _compile.register_partitioners(api))


def _create_topology(
    platform: str,
    library_path: Callable[[], Path],
    options: Mapping[str, int | str],
    name: str,
    /,
    **given: Any,
) -> Any:
    """Serves `jax.experimental.topologies`, which needs no client, and so no device."""
    from jax._src.lib import _jax, xla_client

    if given:
        raise TypeError(
            f"{platform} takes only a topology's name, such as 'h100:8', and not {', '.join(given)}"
        )
    _load(platform, library_path)
    if not xla_client.pjrt_plugin_initialized(platform):
        xla_client.initialize_pjrt_plugin(platform)
    _enable(platform, _features_of_a_compiler(platform))
    return _jax.get_default_c_api_topology(platform, name, dict(options))


def _create_client(
    platform: str, library_path: Callable[[], Path], options: Mapping[str, int | str], handlers: Handlers
) -> Any:
    from jax._src import xla_bridge

    _load(platform, library_path)
    registry = _ffi.Registry(platform, library_path())
    handlers.deliver(registry)
    settings = {"interrupt_question": _interrupts.question_address(), **_options_from_settings(platform)}
    client = xla_bridge.make_pjrt_c_api_client(platform, {**options, **settings})
    _try_feature(platform, "its devices by both names", lambda _: _names.answer_to_both_names())
    _enable(platform, _features_of_a_client(platform, _names.is_alone(platform), registry))
    return client


def _options_from_settings(platform: str) -> dict[str, Any]:
    settings = jax.config.values
    options: dict[str, Any] = {}
    if platform == _names.CPU:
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
    if _names.is_alone(platform):
        options["platform_name"] = _names.COUNTERPARTS[platform]
    if not _names.is_named(platform):
        # A plugin that is merely installed must not hold up the processes of another back end's job.
        options["num_nodes"] = 1
    return options


def _register_profiler(api: Any) -> None:
    from jax._src.lib import _profiler

    _profiler.register_plugin_profiler(api)
