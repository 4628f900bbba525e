import csv
import json
import re
import shutil
import subprocess
import sys

import pytest
import typer
from reports.synthetic_runs import write_run, write_scores
from typer.testing import CliRunner

from coach_lite.commands.report import report as command
from coach_lite.errors import InputError
from coach_lite.reports import watch
from coach_lite.reports.build import report
from coach_lite.reports.exports import joined
from coach_lite.reports.table_latex import latex_parts


@pytest.fixture
def runs(tmp_path):
    write_run(tmp_path / "runs/a", "a", score=-2.5)
    write_run(tmp_path / "runs/b", r"$\b$", score=3)
    return tmp_path / "runs"


def test_the_command_writes_page_table_and_figures_and_can_be_repeated(runs):
    app = typer.Typer()
    app.command()(command)
    (runs / "notes").mkdir()
    for _ in range(2):
        result = CliRunner().invoke(app, [str(runs), "--out", str(runs / "r.html"), "--figures", str(runs / "figures")])
        assert result.exit_code == 0, result.exception
        assert "-2.500" in result.output
        assert result.output.count("Left out") == 1
        assert f"Left out {runs / 'notes'}" in result.output
    figures = {path.name: path.read_bytes() for path in (runs / "figures").glob("*.pdf")}
    curves = {f"{level}training_return_by_{axis}.pdf" for level in ("", "Hopper_") for axis in ("steps", "time")}
    assert set(figures) == {"scores.pdf", *curves}
    assert not any(b"/Subtype /Image" in pdf or b"/Type3" in pdf for pdf in figures.values())


def test_names_stay_text_in_the_csv_and_the_terminal(tmp_path, capsys):
    write_run(tmp_path / "a", "=1+1", "@x", score=-2.5)
    write_run(tmp_path / "b", "[red]\x1b[2J", "@x")
    report(tmp_path, tmp_path / "r.html")
    row, _ = csv.DictReader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines())
    assert (row["level"], row["method"], row["baseline"], row["iqm"]) == ("'@x", "'=1+1", "'=1+1", "-2.5")
    assert r"[red]\x1b[2J" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["r.html", "r.csv", "scores.pdf", "scores.tex"])
def test_other_files_are_not_overwritten_and_nothing_is_written(runs, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} exists and is not from a report"):
        report(runs, tmp_path / "r.html", figures=tmp_path)
    assert (tmp_path / name).read_text() == "mine"
    assert {path.name for path in tmp_path.iterdir()} == {name, "runs"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"directories": "nowhere"}, "nowhere is not a directory"),
        ({"directories": "empty"}, "No runs were found.*\nLeft out empty"),
        ({"out": "r.csv"}, "does not end in .html"),
        ({"out": "runs/a/run.json/r.html"}, "Cannot write"),
        ({"baseline": "aa"}, "Did you mean 'a'"),
        ({"figures": "f", "figure_metrics": ["training"]}, "Did you mean 'training_return'"),
        ({"figure_metrics": ["training_return"]}, "no folder"),
        ({"smoothing": 0.9}, "whole percentage of a curve, from 0 to 40"),
        ({"port": 8000}, "Give --watch too"),
        ({"watch": True, "port": 70000}, "Cannot listen on port 70000"),
        ({"watch": True, "baseline": "aa"}, "Did you mean 'a'"),
    ],
)
def test_bad_arguments_are_explained(runs, monkeypatch, options, message):
    monkeypatch.chdir(runs.parent)
    (runs.parent / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        report(**{"directories": runs, **options})


def test_the_terminal_table_reads_at_80_columns(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    long = "half_cheetah_ppo_trl (learning_rate=0.0003)"
    write_scores(tmp_path, {"base": range(-1205, -1200), long: range(-905, -900), "late": [-1500, -1400, None]})
    report(tmp_path, tmp_path / "r.html")
    lines = capsys.readouterr().out.partition("Wrote")[0].splitlines()
    assert max(map(len, lines)) <= 80
    assert any("-1,203 [-1,205, -1,201]" in line and line.endswith("baseline") for line in lines)
    assert {f"Highest IQM: {long}.", f"Significantly better: {long}."} <= set(map(str.strip, lines))
    assert "Note on late: no comparison while seeds are missing; 1 unfinished." in map(str.strip, lines)


def latex_of(folder):
    return joined(latex_parts(report(folder, folder / "r.html", baseline="base")))


ODD_NAME = r"[\input{x}]_5%&$#^~<--"


def test_the_highest_iqm_does_not_read_the_same_as_the_next(tmp_path):
    write_scores(tmp_path, {"a": [500.0], "b": [499.98], "c": [20]})
    (section,) = report(tmp_path, tmp_path / "r.html").sections()
    assert [section.iqm(row).value for row in section.rows] == ["500.00", "499.98", "20.00"]


def test_latex_denies_no_difference_that_could_not_be_tested(tmp_path):
    write_scores(tmp_path, {"base": [1, 2, 3], "b": [7, 8, 9]})
    assert "No difference" not in latex_of(tmp_path)


def test_watching_waits_for_the_baseline_and_keeps_each_methods_colour(tmp_path, monkeypatch, capsys):
    def colours(page):
        data = json.loads(re.search(rb'id="data">(.*?)</script>', page)[1])
        return {method["name"]: method["colour"] for method in data["methods"]}

    def follow(pages, port):
        before = colours(pages["update"]())
        write_scores(tmp_path, {"a": [None]})
        after = colours(pages["update"]())
        assert after["b"] == before["b"] != after["a"]

    monkeypatch.setattr(watch, "serve_until_interrupted", follow)
    write_scores(tmp_path, {"b": [None]})
    assert report(tmp_path, tmp_path / "r.html", baseline="a", watch=True).baseline == "a"
    assert "No run of 'a' has started" in capsys.readouterr().err


def test_latex_marks_the_results_and_keeps_names_as_text(tmp_path):
    write_scores(tmp_path, {"base": range(998, 1006, 2), ODD_NAME: range(2000, 2008, 2), "poor": range(-7, 0, 2)})
    name = r"{[\textbackslash{}input\{x\}]\_5\%\&\$\#\textasciicircum{}\textasciitilde{}\textless{}-{}-}"
    assert {
        name + r" & ${\uparrow}\,{\mathbf{2{,}003}}$ \\",
        r"{base} & $1{,}001$ \\",
        r"{poor} & ${\downarrow}\,{-4}$ \\",
    } <= set(latex_of(tmp_path).splitlines())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on PATH")
def test_a_large_latex_table_compiles_and_fits_the_page(tmp_path):
    for level in ["HalfCheetah-v4", "BreakoutNoFrameskip-v4", ODD_NAME, *"abcdefgh"]:
        scores = {name: [-1234.5, None] for name in ["base", ODD_NAME, "ppo_trl (learning_rate=0.0003)", *"abcd"]}
        write_scores(tmp_path, scores, level)
    text = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{latex_of(tmp_path)}\end{{document}}"
    (tmp_path / "paper.tex").write_text(text)
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Overfull" not in done.stdout and "too large" not in done.stdout, done.stdout


def test_neither_torch_nor_a_runs_code_is_imported(runs):
    (runs / "a/preset.py").write_text("raise SystemExit(3)")
    code = (
        "import sys; from coach_lite.reports.build import report;"
        "report(sys.argv[1], sys.argv[1] + '/r.html'); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code, runs], capture_output=True).returncode == 0
