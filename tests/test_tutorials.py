"""Runs each tutorial in a real kernel: as it is, and with its one line switched to a provider."""

import itertools
import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.helpers import ROOT
from tests.support.loopback import Say
from tests.support.openai_servers import ChatServer

TUTORIALS = sorted((ROOT / "tutorials").glob("*.ipynb"))
each = pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
_SWITCH = re.compile(r"^MODEL\b.* = None.*$", re.MULTILINE)
# What differs from run to run: ids and keys, and times, in the saved outputs' plain text.
_CHANGING = re.compile(
    r"(?=\w*\d)\w{20,}|\d{4}-\d\d-\d\d|\d\d:\d\d(:\d\d)?|\d+\.\d+|datetime\.datetime\(.*?\)"
)


@pytest.fixture(autouse=True)
def kernel_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))


def executed(notebook):
    return NotebookClient(notebook, timeout=300, startup_timeout=120, coalesce_streams=True).execute()


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def words(output):
    """IPython prints an error in place of a display that fails, and goes on."""
    assert output.output_type != "error" and output.get("name") != "stderr", output
    text = output.get("text") or output.data.get("text/plain", "")
    return [] if text.startswith("Agent(") else _CHANGING.sub("", text).split()


def obliging(body):
    """Calls the last tool with made-up arguments, and then answers."""
    if body["messages"][-1]["role"] == "tool" or "tools" not in body or body.get("tool_choice") == "none":
        return "OK"
    function = body["tools"][-1]["function"]
    fields = function["parameters"]["properties"]
    arguments = {name: 9 if field["type"] == "integer" else "A-1" for name, field in fields.items()}
    return Say(calls=[(function["name"], arguments)])


@each
def test_a_tutorial_says_what_is_scripted_and_its_links_lead_to_files(path):
    notebook = nbformat.read(path, 4)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert "runs offline" in notebook.cells[0].source and "MockModel" in notebook.cells[0].source
    assert all((path.parent / target).exists() for target in re.findall(r"\]\((.*?)\)", prose))


@pytest.mark.slow
@each
def test_a_tutorial_gives_its_saved_outputs(path):
    saved, fresh = nbformat.read(path, 4), executed(nbformat.read(path, 4))
    assert list(map(words, outputs(fresh))) == list(map(words, outputs(saved)))


@pytest.mark.slow
@each
def test_one_line_switches_a_tutorial_to_a_provider(path, monkeypatch):
    notebook, names = nbformat.read(path, 4), (f'"openai-chat/model-{n}"' for n in itertools.count())
    [cell] = [cell for cell in notebook.cells if _SWITCH.search(cell.source)]
    cell.source = _SWITCH.sub(lambda line: re.sub("None", lambda _: next(names), line[0]), cell.source)
    with ChatServer() as server:
        for name, value in server.play(*[obliging] * 200).environment().items():
            monkeypatch.setenv(name, value)
        shown = [words(output) for output in outputs(executed(notebook))]
    assert server.bodies and not server.rejections
    assert not any("mock/" in word for output in shown for word in output)
