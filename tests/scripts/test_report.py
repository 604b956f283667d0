import csv
import json
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
import yaml

from oppg.agents.analysis.report import tables
from oppg.agents.analysis.report.finding import find_runs
from oppg.agents.analysis.report.grouping import grouped
from oppg.agents.analysis.report.results import Results
from oppg.scripts.main import main


def write_run(path, method="a", env="T", seed=0, score=10.0, steps=1000, **settings):
    """Its training return rises evenly from 0 to `score`, in ten rows."""
    path.mkdir(parents=True)
    env = env if isinstance(env, dict) else {"id": env}
    config = {"method": method, "env": env, "seed": seed, "total_steps": 1000, **settings}
    (path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    rows = [f"{100 * (i + 1)},{i + 1},{score * i / 9}\n" for i in range(10)]
    (path / "progress.csv").write_text("steps,seconds,return_mean\n50,0.5,\n" + "".join(rows))
    if steps:
        summary = {"format_version": 1, "steps": steps, "eval_return_mean": score}
        (path / "summary.json").write_text(json.dumps(summary))
    return path


def results_of(root, thresholds=None, ranges=None):
    return Results(grouped(find_runs(root)), thresholds or {}, ranges or {})


def test_presets_that_differ_by_task_do_not_split_a_method(tmp_path):
    for env, rate in ("T", 0.1), ("U", 0.2):
        for method, alpha in ("a", 0.5), ("a", 0.25), ("b", 1.0):
            for seed in 0, 1:
                operators = {"target": {"alpha": alpha}, "projection": {"alpha": alpha}}
                path = tmp_path / f"{env}{alpha}{seed}"
                write_run(path, method, env, seed, rate=rate, threads=seed, **operators)
    results = results_of(tmp_path)
    assert results.methods == ["a target.alpha=0.25", "a target.alpha=0.5", "b"]
    assert [len(cell.finished) for cell in results.cells.values()] == [2] * 6


def test_kwargs_make_tasks_and_a_backend_does_not(tmp_path):
    for seed, (size, backend) in enumerate([(5, "auto"), (5, "workers"), (9, "auto")]):
        env = {"id": "T", "kwargs": {"size": size}, "backend": backend}
        write_run(tmp_path / str(seed), env=env, seed=seed)
    assert [*results_of(tmp_path).cells] == [("a", "T size=5"), ("a", "T size=9")]


def test_numbers_worked_by_hand(tmp_path):
    for seed, (ours, theirs) in enumerate([(9, 1), (18, 9), (27, 2), (36, 3)]):
        write_run(tmp_path / f"a{seed}", "a", seed=seed, score=ours)
        write_run(tmp_path / f"b{seed}", "b", seed=seed, score=theirs)
    results = results_of(tmp_path, {"T": 12})
    cell = results.cells["a", "T"]
    assert (cell.task.low, cell.task.high, cell.score.value) == (0, 36, 22.5)
    assert cell.to_threshold("steps").tolist() == [float("inf"), 700, 500, 400]
    assert tables.by_task(results).rows[0][-3:] == ["3/4 at 12", "600", "6.0"]
    points, curve = cell.curves["steps"]
    assert curve.value == pytest.approx(22.5 * (points - 100) / 900)
    assert results.iqm["a"].value == pytest.approx(22.5 / 36)
    assert results.profiles["a"].value[[0, 30, 60, 100]].tolist() == [1, 0.75, 0.5, 0.25]
    assert results.improvements["a", "b"].value == 15.5 / 16
    assert results_of(tmp_path, ranges={"T": (-45, 45)}).iqm["a"].value == pytest.approx(0.75)


def test_every_run_is_accounted_for(tmp_path):
    write_run(tmp_path / "good")
    write_run(tmp_path / "same_seed")
    with (write_run(tmp_path / "killed", steps=0, score=99) / "progress.csv").open("a") as file:
        file.write("1100,1")
    write_run(tmp_path / "short", steps=500, score=99)
    (write_run(tmp_path / "raised", steps=0) / "error.txt").write_text("NaN reward")
    (write_run(tmp_path / "damaged") / "summary.json").write_text("{")
    write_run(tmp_path / "study", steps=0, seeds=1, seed=7)
    for name, file, text in ("exact", "config.yaml", "iterations: 5"), ("job", ".job", "No env"):
        (tmp_path / name).mkdir()
        (tmp_path / name / file).write_text(text)
    (tmp_path / "loop").symlink_to(tmp_path)
    results = results_of(tmp_path)
    assert {row[0]: row[1] for row in tables.left_out(results, tmp_path).rows} == {
        "same_seed": "repeated",
        "killed": "unfinished",
        "short": "unfinished",
        "raised": "failed",
        "damaged": "unreadable",
        "study/seed_7": "unfinished",
        "exact": "not training",
        "job": "failed",
    }
    assert results.cells["a", "T"].scores.tolist() == [10]


def test_a_method_that_lacks_a_task_is_not_averaged_with_the_rest(tmp_path):
    for method, env in "aT", "aU", "aV", "bT", "bU", "bV", "cT":
        write_run(tmp_path / (method + env), method, env)
    results = results_of(tmp_path)
    assert [*results.iqm] == ["a", "b"]
    assert next(tables.cautions(results)).endswith("missing scores: c.")


def test_the_command_keeps_names_as_text_and_imports_nothing_they_name(tmp_path):
    root, names = tmp_path / "lr=0.1 é(1)", ["=1+1", r"_<script>$\bad{$&amp;", "a\x1b[2J"]
    for number, name in enumerate(names * 2):
        write_run(root / f"@{number}", name, "plugin:<b>$x^$", seed=number, score=number)
    (tmp_path / "plugin.py").write_text("raise SystemExit('imported')")
    code = "import sys; from oppg.scripts.main import main; "
    code += "assert main() == 0 and 'torch' not in sys.modules"
    command = [sys.executable, "-c", code, "report", str(root)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "\x1b" not in done.stdout

    texts, sources, parser = [], [], HTMLParser()
    parser.handle_data = texts.append
    parser.handle_starttag = lambda tag, attributes: sources.append(dict(attributes).get("src"))
    parser.feed((root / "report.html").read_text("utf-8"))
    assert {*names[:2], "plugin:<b>$x^$"} <= {*texts}
    assert [source[:15] for source in sources if source] == ["data:image/png;"] * 6
    assert len([*root.glob("report/*.pdf")]) == 6
    with (root / "report" / "runs.csv").open(encoding="utf-8") as file:
        assert [*csv.reader(file)][1][:2] == ["'@0", "'=1+1"]


def test_a_study_with_nothing_finished_still_gets_a_page(tmp_path):
    write_run(tmp_path / "a", steps=0)
    assert main(["report", str(tmp_path)]) == 0
    assert "at step 1,000 of 1,000" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "no folder nowhere"),
        (["empty"], "holds no runs"),
        (["a", "thresholds={U:1}"], "no task U. The tasks are T"),
        (["a", "ranges={T:[2,1]}"], "lower first"),
    ],
)
def test_refusals(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "a")
    (tmp_path / "empty").mkdir()
    assert main(["report", *arguments]) == 2
    assert re.search(message, capsys.readouterr().err)
