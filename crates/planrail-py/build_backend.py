"""A PEP 517 backend: maturin's, with the `planrail` executable added to the wheel.

maturin builds either an extension module or an executable. The executable goes in the wheel's `scripts` directory,
which installers copy to the environment's `bin`, so the command starts without a Python interpreter.

With the config setting `executable=PATH`, that file is packaged, and only the extension module is built.
"""

import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import build_editable, prepare_metadata_for_build_editable, prepare_metadata_for_build_wheel

__all__ = ["build_editable", "build_wheel", "prepare_metadata_for_build_editable", "prepare_metadata_for_build_wheel"]

PACKAGE_DIRECTORY = Path(__file__).resolve().parent
# maturin packages `{module-name}.data` if it exists.
DATA_DIRECTORY = PACKAGE_DIRECTORY / "planrail._native.data"


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    executable = Path((config_settings or {}).get("executable") or build_executable())
    scripts_directory = DATA_DIRECTORY / "scripts"
    scripts_directory.mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(executable, scripts_directory / ("planrail.exe" if executable.suffix == ".exe" else "planrail"))
        return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    finally:
        shutil.rmtree(DATA_DIRECTORY)


def build_executable() -> str:
    """Builds the command with every feature, and returns its path."""
    command = ["cargo", "build", "--release", "--locked", "--package", "planrail-cli", "--all-features"]
    output = subprocess.check_output([*command, "--message-format", "json-render-diagnostics"], cwd=PACKAGE_DIRECTORY)
    messages = map(json.loads, output.splitlines())
    return next(str(message["executable"]) for message in messages if message.get("executable"))
