import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLANRAIL_HOME", str(tmp_path / "home"))
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def spawn_python():
    """Starts Python with these arguments, and kills it when the test ends."""
    children = []

    def start(*args):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        children.append(subprocess.Popen([sys.executable, *map(str, args)], **pipes))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def start_model(spawn_python):
    """Starts a scripted model with `replies`, and returns its config."""

    def start(*replies):
        Path("replies.json").write_text(json.dumps([{"text": reply} for reply in replies]))
        server = spawn_python(ROOT / "rig/model_server.py", "replies.json", "--log", "requests.jsonl")
        return {"provider": "openai", "name": "scripted", "base_url": server.stdout.readline().strip()}

    return start
