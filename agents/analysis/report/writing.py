"""Writes a report's files."""

from pathlib import Path

from oppg.agents.analysis.report import figures, tables
from oppg.agents.analysis.report.page import page
from oppg.agents.analysis.report.results import Results


def write_report(results: Results, root: Path, out: Path) -> Path:
    """Gives the page. The figures and tables go into `report/` beside it."""
    folder = out / "report"
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.in_full(results, root).items():
        (folder / f"{name}.csv").write_text(table.csv(), "utf-8", newline="")
    for name in figures.NAMES:  # an earlier report may have had more to show
        for suffix in "pdf", "png":
            (folder / f"{name}.{suffix}").unlink(missing_ok=True)
    pictures = []
    with figures.style():
        for name, caption, figure in figures.drawings(results):
            figure.savefig(png := folder / f"{name}.png")
            figure.set_layout_engine(None)  # it is laid out now, which is half of the work
            figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
            pictures.append((caption, figure.get_figwidth(), png.read_bytes()))
    (file := out / "report.html").write_text(page(results, root, pictures), "utf-8")
    return file
