"""The manual against the product."""

import hashlib
import os
import re
import shlex
import shutil

import pytest
import typer.main
from support import ROOT, slan
from support.messages import Server

from slan_cli.main import app
from slan_runtime.datasets.fetch import DATA_SETS
from slan_runtime.simulator.cohort import simulate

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


def as_published(folder):
    """Simulated stays in the layout of PhysioNet 2012."""
    measurements, labels = simulate(150, seed=5)
    minutes = (measurements["time"] * 60).astype(int)
    measurements["time"] = minutes.map(lambda total: "{:02}:{:02}".format(*divmod(total, 60)))
    outcomes = ["RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death"]
    folder.mkdir(parents=True)
    for number, (_, rows) in enumerate(measurements.groupby("patient")):
        lines = rows.drop(columns="patient").to_csv(header=False, index=False)
        record = f"Time,Parameter,Value\n00:00,RecordID,{number}\n{lines}"
        (folder / f"{number}.txt").write_text(record)
        outcomes.append(f"{number},-1,-1,9,-1,{labels['death'][number]}")
    (folder / "Outcomes-a.txt").write_text("\n".join(outcomes))
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}


def test_every_command_of_the_readme_runs_in_order(tmp_path, monkeypatch):
    """`slan fetch` finds its files there already, and a small slan.toml keeps training short."""
    checksums = as_published(tmp_path / "data" / "physionet2012")
    monkeypatch.setitem(DATA_SETS["physionet2012"], "sha256", checksums)
    monkeypatch.setitem(DATA_SETS["physionet2012"], "url", "unreachable://")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "slan.toml").write_text("model = {hidden = 16}\ntraining = {epochs = 2}\n")
    monkeypatch.chdir(tmp_path)
    lines = re.findall(r"(?m)^slan (.*)", "".join(blocks(PAGES[0])))
    assert len(lines) >= 8
    for name, *rest in (shlex.split(line, comments=True) for line in lines):
        if name == "serve":
            with Server(tmp_path, *rest) as server:
                assert server.get("patients")["demo"]
        else:
            assert (outcome := slan(name, *rest)).code == 0, outcome.err


@pytest.mark.parametrize("code", [code for page in PAGES for code in blocks(page, "python")])
def test_a_python_example_runs(code, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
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
