"""Runs the examples in README.md and docs/.

A page's `python` blocks are one script, run in an empty directory. If the page has `sql` blocks, the script
runs once for each database, with PIXAGENT_DB set, and the SQL runs after it. A `sql` block that starts with
"-- SQLite" or "-- PostgreSQL" runs on that database only.
"""

import os
import re
import subprocess
import sys
import textwrap

import pytest
import sqlalchemy

from tests.support.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    """The code of each block, and how many lines come before it."""
    text = page.read_text(encoding="utf-8")
    found = [match for match in _BLOCK.finditer(text) if match[2] == language]
    return [(textwrap.dedent(match[3]), text.count("\n", 0, match.start(3))) for match in found]


def pages(condition):
    chosen = [pytest.param(page, id=page.name, marks=pytest.mark.slow) for page in PAGES if condition(page)]
    return pytest.mark.parametrize("page", chosen)


def run_python(page, directory, **variables):
    """The script keeps the page's line numbers, for tracebacks."""
    source = ""
    for code, line in blocks(page, "python"):
        source += "\n" * (line - source.count("\n")) + code
    script, empty = directory / f"{page.name}.py", directory / "empty"
    script.write_text(source, encoding="utf-8")
    empty.mkdir()
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1", **variables}
    subprocess.run([sys.executable, script], cwd=empty, env=environment, check=True, timeout=300)


def statements(page, db):
    other = "-- PostgreSQL" if db.startswith("sqlite") else "-- SQLite"
    chosen = [code for code, _ in blocks(page, "sql") if not code.startswith(other)]
    return [statement for code in chosen for statement in code.split(";\n") if statement.strip()]


@pages(lambda page: blocks(page, "python") and not blocks(page, "sql"))
def test_python_examples(page, tmp_path):
    run_python(page, tmp_path)


@pages(lambda page: blocks(page, "sql"))
def test_python_and_sql_examples(page, tmp_path, db):
    run_python(page, tmp_path, PIXAGENT_DB=db)
    engine = sqlalchemy.create_engine(db, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        for statement in statements(page, db):
            result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
            rows = result.all() if result.returns_rows else []
            assert rows or page.name != "cookbook.md", f"This recipe finds nothing:\n{statement}"


def test_the_readme_shows_what_its_example_prints(tmp_path, capfd):
    run_python(PAGES[0], tmp_path)
    assert capfd.readouterr().out == blocks(PAGES[0], "text")[0][0]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "llms.txt"], ids=lambda p: p.name)
def test_links_lead_to_files(page):
    prose = _BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", re.sub(r"`[^`\n]*`", "", prose))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_tests_that_pages_cite_exist():
    code = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").glob("test_*.py"))
    cited = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text(encoding="utf-8"))}
    assert cited - set(re.findall(r"^def (test_\w+)", code, re.MULTILINE)) == set()
