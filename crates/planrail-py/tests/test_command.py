"""The `planrail` command that the wheel installs."""

import json
import subprocess
import sysconfig
from pathlib import Path

from planrail import Agent

COMMAND = Path(sysconfig.get_path("scripts")) / f"planrail{sysconfig.get_config_var('EXE')}"


def test_command_is_a_native_executable():
    with COMMAND.open("rb") as file:
        assert file.read(2) != b"#!"


def test_command_reads_a_run_that_the_package_stored():
    run = Agent([]).run(plan="return 6 * 7").run
    report = json.loads(subprocess.check_output([COMMAND, "show", run, "--json"]))
    assert report["value"] == 42
