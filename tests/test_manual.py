"""The manual against the product."""

import os
import re
import shlex
from pathlib import Path

import pytest
import typer.main
from support import slan

from slan_cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language=""):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)
    return [text for own, text in fenced if own == language]


def commands(command=None, *path):
    command = command or typer.main.get_command(app)
    yield path
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, *path, name)


def test_the_command_reference_is_the_commands_help(monkeypatch):
    """SLAN_REWRITE=1 writes it anew."""
    monkeypatch.setenv("COLUMNS", "80")
    page = ROOT / "docs" / "commands.md"
    parts = ["# Commands\n\nThis is each command's `--help`.\n"]
    for path in commands():
        text = re.sub(
            r"(?m)^Usage: .*?(?= (\[|\{|[A-Z]))",
            " ".join(["Usage: slan", *path]),
            slan(*path, "--help").out,
        )
        parts.append(f"## {' '.join(['slan', *path])}\n\n```\n{text}```\n")
    if os.environ.get("SLAN_REWRITE"):
        page.write_text("\n".join(parts), "utf-8")
    assert page.read_text("utf-8") == "\n".join(parts)


def test_the_readmes_first_command_prints_what_it_shows(monkeypatch):
    monkeypatch.chdir(ROOT)
    typed, shown = blocks(PAGES[0])[:2]
    assert slan(*shlex.split(typed.splitlines()[1])[1:]).out == shown


@pytest.mark.parametrize("code", [code for page in PAGES for code in blocks(page, "python")])
def test_a_python_example_runs(code, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(code, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)(?:#([^)]+))?\)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
        headings = (
            re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text("utf-8")) if anchor else []
        )
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
