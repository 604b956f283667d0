"""Reads progress.csv, also after a spreadsheet has saved it."""

import csv
import re
from pathlib import Path

from oppg.agents.runs.storage import DamagedFileError


def read_progress(path: Path, needed: list[str]) -> list[dict[str, str]]:
    """Returns the rows, sorted by the first `needed` column. Those hold numbers or nothing."""
    text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    mark = max(",;\t", key=text.partition("\n")[0].count)
    lines, rows = csv.reader(text.split("\n"), delimiter=mark), []
    try:
        names = [name.strip() for name in next(lines)]
        if text and not {*needed} <= {*names}:
            raise ValueError(f"it does not name the columns {', '.join(needed)}")
        whole_lines = text.count("\n")
        for line in lines:
            cells = [cell.strip() for cell in line]
            if mark != ",":
                cells = [re.sub(r"^(-?\d+),(?=\d)", r"\1.", cell) for cell in cells]
            try:
                if any(cells):
                    if len(cells) != len(names):
                        raise ValueError(f"it has {len(cells)} cells for {len(names)} columns")
                    row = dict(zip(names, cells, strict=True))
                    float(row[needed[0]]), [float(row[name] or 0) for name in needed]
                    rows.append(row)
            except ValueError:
                if lines.line_num <= whole_lines:  # a killed process may have left half a line
                    raise
    except (ValueError, csv.Error) as error:
        raise DamagedFileError(
            f"{path} is damaged in line {lines.line_num}: {error!s:.80}. Mend that line, or "
            "delete the file to go on without its rows."
        ) from None
    return sorted(rows, key=lambda row: float(row[needed[0]]))
