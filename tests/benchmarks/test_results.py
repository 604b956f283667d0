"""The command that repeats the learning results, with the training left out."""

import pytest

from benchmarks.results import __main__ as command
from benchmarks.results import tasks
from benchmarks.results.measuring import Stopper
from benchmarks.results.record import Result
from benchmarks.results.rows import Return, Threshold

HEADER = "table,task,agent,label,seed,steps,seconds,score,commit\n"


@pytest.fixture(autouse=True)
def _small_tables(monkeypatch, tmp_path):
    own = {"seeds": [1, 2, 3], "agents": ["alpha"]}
    pole = Threshold("pole", "Pole", 100_000, 475, seeds=[1, 2, 3], agents=["sb3", "alpha"])
    monkeypatch.setattr(tasks, "THRESHOLDS", [pole])
    monkeypatch.setattr(tasks, "RETURNS", [Return("maze", "Maze", 10**6, "0.1", 0.5, 0.9, **own)])
    monkeypatch.setattr(tasks, "HELD_OUT", [Return("lava", "Lava", 10**6, floor=0.8, **own)])
    monkeypatch.setattr(tasks, "ABLATIONS", [("maze", "alpha", "short, myopic", {"gamma": 0.5})])
    monkeypatch.setattr(command, "CSV", tmp_path / "runs.csv")
    monkeypatch.setattr(command, "PAGE", tmp_path / "page.md")


def test_it_goes_on_seed_by_seed_after_an_interruption_and_a_failure(monkeypatch):
    started = []

    def outcomes(jobs, at_once):
        for job in jobs:
            started.append(f"{job.row.task.name} {job.seed}")
            if len(started) == 3:
                raise KeyboardInterrupt
            yield job, None if len(started) == 2 else Result(1000, 1.0, 0.5)

    monkeypatch.setattr(command, "outcomes", outcomes)
    command.CSV.write_text(HEADER + "returns,maze,alpha,,1,1000,1.0,0.5,")
    assert [command.main(["returns", "lava"]) for _ in range(3)] == [1, 0, 0]
    assert started == ["lava 1", "maze 2", "lava 2", "maze 2", "lava 2", "maze 3", "lava 3"]
    assert len(command.CSV.read_text().splitlines()) == 1 + 6


def test_the_tables_fill_the_page():
    command.CSV.write_text(
        HEADER
        + "".join(f"thresholds,pole,sb3,,{seed},40000,{9 + seed},480,\n" for seed in (1, 2, 3))
        + "thresholds,pole,alpha,,1,10000,1.1,475,\n"
        + "thresholds,pole,alpha,,2,30000,2.0,490,\n"
        + "thresholds,pole,alpha,,3,9000,0.9,474,\n"
        + "".join(f"returns,maze,alpha,,{seed},1000000,20,0.6,\n" for seed in (1, 2, 3, 100))
        + 'ablations,maze,alpha,"short, myopic",2,50000,3,0.95,\n'
    )
    marked = "<!-- thresholds -->\nstale\n<!-- /thresholds -->\n"
    marked += "<!-- ablations --><!-- /ablations -->"
    command.PAGE.write_text(f"Before.\n{marked}\nAfter.\n")
    assert command.main(["--print"]) == 0 and "stale" in command.PAGE.read_text()
    assert command.main(["thresholds"]) == 0
    lines = command.PAGE.read_text("utf-8").splitlines()
    assert (lines[0], lines[-1]) == ("Before.", "After.") and "stale" not in lines
    assert [line for line in lines if line.startswith(("| Pole", "| Maze"))] == [
        "| Pole, 475 | SB3's PPO | 40k | 11.0 (10.0–12.0) |  |  |  |",
        "| Pole, 475 | `alpha` | 30k (10k–never) | 2.00 (1.10–never) | 0.75 | 0.182 | floor |",
        "| Maze, 1M | `alpha` | 0.6 [0.6, 0.6] | 0.6, 0.6, 0.6 | 1M | 20.0 | 0.1 | 0.5 | 0.9 | floor |",  # noqa: E501
        "| Maze, 1M | `alpha`, short, myopic (1 of 3 seeds) | 0.95 | 0.95 | 50k | 3.00 | 0.1 | 0.5 | 0.9 |  |",  # noqa: E501
    ]


@pytest.mark.parametrize(
    ("budget", "level", "episodes", "last"),
    [(10**6, 1, 20, 10), (10**6, 1, 200, 48), (10**6, 0.5, 200, 40), (2050, None, 200, 20)],
)
def test_a_run_stops_once_it_holds_the_level_and_within_its_budget(budget, level, episodes, last):
    """Each iteration has 100 steps and 5 episodes. Their mean is 1 from the tenth on."""
    stopper = Stopper(budget, level, episodes)
    for number in range(1, 100):
        mean = {"return_mean": float(number >= 10)} if number >= 4 else {}
        if stopper({"steps": 100 * number, "episodes": 5 * number, **mean}):
            break
    assert number == last
