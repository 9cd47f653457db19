"""Lowering rules that turn JAX's linear algebra into Ferrule's library calls."""

from collections.abc import Callable
from typing import Any

#: Lowering rules by primitive name (`"eigh"`, `"spsolve"`), so that no primitive has to be imported.
RULES: dict[str, Callable[..., Any]] = {}

#: The custom call targets that the rules emit; `jax.export` accepts these.
CUSTOM_CALLS: tuple[str, ...] = ()
