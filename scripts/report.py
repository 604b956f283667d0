"""oppg report"""

from pathlib import Path

from oppg.conf.composition import Request
from oppg.conf.schema import ReportConfig, validated
from oppg.errors import UsageError

SCHEMA = ReportConfig
POSITIONAL = "folder"
EXAMPLES = """\
examples:
  oppg report runs/study
  oppg report runs/study 'thresholds={Pendulum-v1:-250}' 'ranges={CartPole-v1:[0,500]}'"""
_MOST_PRINTED = 20  # runs that are not counted; the page has them all


def run(request: Request) -> int:
    config = validated(ReportConfig, request.values)
    root = Path(config.folder).expanduser()
    if not root.is_dir():
        raise UsageError(f"There is no folder {root}.")
    for task, (low, high) in config.ranges.items():
        if low >= high:
            raise UsageError(f"The range of {task} is [{low:g}, {high:g}]. Put the lower first.")

    from oppg.agents.analysis.report import page, tables
    from oppg.agents.analysis.report.finding import find_runs
    from oppg.agents.analysis.report.grouping import grouped
    from oppg.agents.analysis.report.results import Results

    runs = find_runs(root)
    if all(found.status == "not training" for found in runs):
        raise UsageError(f"{root} holds no runs of oppg train.")
    results = Results(grouped(runs), config.thresholds, config.ranges)
    columns, rows = tables.left_out(results, root)
    left_out = tables.Table(columns, rows[:_MOST_PRINTED])
    for table in tables.by_task(results), tables.overall(results), left_out:
        if table.rows:
            print(table.text(), end="\n\n")
    print(page.headline(results), *tables.cautions(results), sep="\n", flush=True)

    from oppg.agents.analysis.report.writing import write_report  # matplotlib is slow to import

    out = Path(config.out).expanduser() if config.out else root
    try:
        print(f"Report: {write_report(results, root, out)}")
    except OSError as error:
        raise UsageError(f"Cannot write to {out}: {error.strerror}. Add out=FOLDER.") from None
    return 0
