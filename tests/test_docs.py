"""Runs the examples in the manual.

Each page gets a folder of its own that holds a small `judgments.csv` and `fresh.csv` (other
queries). Its `sh` blocks of rankloop commands, and its `python` and `pycon` blocks, run in order.
"""

import doctest
import re
import shlex
from pathlib import Path

import polars as pl
import pytest

from rankloop.demo.generator import generate_judgments

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(kind, code) for kind, code in blocks if kind != "sh" or code.startswith("rankloop ")]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = generate_judgments(rows=3000, seed=1).table
    is_fresh = pl.col("query_id").rank("dense") % 4 == 0
    table.filter(~is_fresh).write_csv("judgments.csv")
    table.filter(is_fresh).write_csv("fresh.csv")
    names = {}
    for kind, code in examples(page):
        if kind == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "rankloop"
                cli(*arguments)
        elif kind == "python":
            exec(code, names)
        else:
            test = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), 0)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
            assert not runner.run(test, clear_globs=False).failed
            names = test.globs


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
