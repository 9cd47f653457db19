"""Hatchling's build hook: builds the plugin's library and lays out `xla_plugins/<the project's name>/`.

`FERRULE_BUILD_LIBRARY` names a library that is already built, in which case cargo does not run.
"""

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# No `.pth` file can give a folder another name, so an editable install is this one module instead.
EDITABLE_MODULE = '''\
"""An editable install: the package and its library are those of a checkout."""

import importlib.util
import pathlib
import sys

spec = importlib.util.spec_from_file_location(__name__, {source!a})
module = sys.modules[__name__] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
module._library = pathlib.Path({library!a})
'''


class PluginHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = "xla_plugins/" + self.metadata.name.replace("-", "_")
        source = Path(self.root, "python", "ferrule_pjrt")
        built = os.environ.get("FERRULE_BUILD_LIBRARY")
        library = Path(built).absolute() if built else self.build_library()

        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
        if version == "editable":
            self.scratch = tempfile.TemporaryDirectory()
            module = Path(self.scratch.name, "__init__.py")
            module.write_text(
                EDITABLE_MODULE.format(source=str(source / "__init__.py"), library=str(library))
            )
            build_data["force_include_editable"][str(module)] = f"{package}/__init__.py"
        else:
            for file in [*sorted(source.glob("*.py")), source / "py.typed", library]:
                build_data["force_include"][str(file)] = f"{package}/{file.name}"

    def build_library(self) -> Path:
        crate = self.config["crate"]
        cargo = shutil.which(os.environ.get("CARGO", "cargo"))
        if cargo is None:
            raise RuntimeError("building Ferrule needs cargo on the PATH; https://rustup.rs installs it")
        command = [
            cargo,
            "build",
            "--release",
            "--package",
            crate,
            "--message-format=json-render-diagnostics",
        ]
        output = subprocess.run(command, cwd=self.root, stdout=subprocess.PIPE, check=True).stdout
        files = (Path(file) for line in output.splitlines() for file in json.loads(line).get("filenames", ()))
        name = f"lib{crate.replace('-', '_')}.so"
        library = next((file for file in files if file.name == name), None)
        if library is None:
            raise RuntimeError(f"cargo built no {name}; Ferrule's plugins are for Linux")
        return library
