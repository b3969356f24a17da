"""Installed away from the checkout, the package makes its database and runs a turn."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.helpers import ROOT

pytestmark = pytest.mark.slow

PROGRAM = """
import json, pathlib, pixagent
from pixagent import Agent, MockModel, ToolCall, sql

def order_status(order_id: str) -> str:
    return "shipped"

model = MockModel([ToolCall("order_status", {"order_id": "A-1"}), "It shipped."])
Agent("support", model=model, tools=[order_status]).tool_call("Where is A-1?")
home = pathlib.Path(pixagent.__file__).parent
print(json.dumps([str(home), sql("SELECT * FROM support_memory")["content"]]))
"""


def run(*command, cwd=None):
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
    return subprocess.run(
        command, cwd=cwd, env=variables, check=True, text=True, stdout=subprocess.PIPE
    ).stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the working tree, without what git ignores."""
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "source" / name)
    return tmp_path / "source"


def wheel(source):
    run(sys.executable, "-m", "build", "--outdir", "dist", source)  # by way of the source archive
    return next(source.parent.glob("dist/*.whl"))


def git_url(source):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_installed_with_only_its_own_dependencies(package, source, tmp_path):
    run(sys.executable, "-m", "venv", "venv")
    programs = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    run(programs / "pip", "install", "--quiet", "--no-compile", package(source))
    shutil.rmtree(source, ignore_errors=True)

    home, memory = json.loads(run(programs / "python", "-c", PROGRAM))
    assert memory == ["Where is A-1?", "It shipped."]
    assert home.startswith(str(tmp_path / "venv"))
    assert {"py.typed", "migrations"} <= set(os.listdir(home))  # noqa: PTH208
    assert (tmp_path / ".pixagent" / "agents.db").is_file()
    assert "MockModel" in run(programs / "pixagent", "demo")
