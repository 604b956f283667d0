"""One HTML page that needs no other file, and runs no script."""

import base64
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from oppg.agents.analysis.report import tables
from oppg.agents.analysis.report.grouping import printable
from oppg.agents.analysis.report.results import Results

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { font-size: 1.15rem; margin: 2rem 0 .3rem }
p, figcaption { color: #555; margin: .3rem 0 .6rem }
.caution { color: #000; background: #fff6dd; border-left: 3px solid #e69f00; padding: .3em .7em }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .2rem 1.3rem .2rem 0; border-bottom: 1px solid #e4e4e4 }
th { border-color: #1c1c1c }
.figures { display: flex; flex-wrap: wrap; gap: 1.5rem 1rem }
figure { margin: 0; max-width: 100% }
img { width: 100% }
</style>"""
_PIXELS_AN_INCH = 145
_OVERALL = (
    "IQM is the mean of the middle half of all runs' normalised scores. Each task weighs the same."
)
_BY_TASK = (
    "The mean final evaluation return, and how many runs' training return reached the threshold. "
    "Steps and seconds are medians to that point, over all finished runs."
)
_SCALES = (
    "A normalised score is (return − return at 0) / (return at 1 − return at 0). Unless ranges= "
    "sets them, 0 is the lowest return that any finished run had on the task, during training or "
    "after it, and 1 is the best run's final return. So they change when runs are added."
)


def headline(results: Results) -> str:
    counts = Counter(entry.run.status for entry in results.entries)
    runs = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    return f"Methods: {len(results.methods)}. Tasks: {len(results.tasks)}. Runs: {runs}."


def page(results: Results, root: Path, pictures: Iterable[tuple[str, float, bytes]]) -> str:
    """`pictures` holds each figure's caption, width in inches and PNG."""
    title = _tag("title", name := printable([root.resolve().name]))
    figures = "".join(_figure(*picture) for picture in pictures)
    parts = [
        *(_HEAD, title, _tag("h1", name), _tag("p", headline(results))),
        *(f'<p class="caution">{escape(text)}</p>' for text in tables.cautions(results)),
        _section("Over all tasks", _OVERALL, tables.overall(results)),
        _section("By task", _BY_TASK, tables.by_task(results)),
        f'<h2>Figures</h2><div class="figures">{figures}</div>' if figures else "",
        _section("Runs that are not counted", "", tables.left_out(results, root)),
        _section("Settings that differ within a task", "", tables.variants(results)),
        _section("Normalisation", _SCALES, tables.scales(results)),
    ]
    return "\n".join(parts) + "\n</html>\n"


def _section(title: str, explanation: str, table: tables.Table) -> str:
    if not table.rows:
        return ""
    rows = "\n".join([_row("th", table.columns), *(_row("td", row) for row in table.rows)])
    heading = _tag("h2", title) + (_tag("p", explanation) if explanation else "")
    return f'{heading}<div class="table"><table>{rows}</table></div>'


def _row(tag: str, texts: Sequence[str]) -> str:
    return f"<tr>{''.join(_tag(tag, text) for text in texts)}</tr>"


def _figure(caption: str, inches: float, png: bytes) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return (
        f'<figure style="width:{inches * _PIXELS_AN_INCH:.0f}px">'
        f'<img alt="{escape(caption)}" src="{source}">{_tag("figcaption", caption)}</figure>'
    )


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"
