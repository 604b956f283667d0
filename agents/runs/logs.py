"""A run's two logs: progress.csv and TensorBoard's events."""

import csv
import io
import math
import os
import textwrap
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.progress import read_progress
from oppg.agents.runs.storage import write_atomically

# The "Custom Scalars" page: sections of charts, each with patterns for the tags that it draws.
Layout = Mapping[str, Mapping[str, Sequence[str]]]


class RunLog:
    """Rows of named numbers. The first of `columns` is the step, which grows from row to row."""

    def __init__(
        self, folder: RunFolder, columns: Sequence[str], layout: Layout, after: int = -1
    ) -> None:
        """Keeps the rows up to step `after`, and drops those that a lost stretch of work wrote."""
        self._path = folder.progress_file
        self._columns = list(columns)
        self._step_name = columns[0]
        self._rewrite_table(after)
        # TensorBoard reads files in the order of their names.
        name = f"events.out.tfevents.{time.time_ns():020d}.{os.getpid()}"
        self._events_path, self._events = folder.path / name, io.BytesIO()
        self._event(0, file_version="brain.Event:2")
        self._event(after + 1, session_log=SessionLog(status=SessionLog.START))
        self._string(0, "custom_scalars__config__", "custom_scalars", _serialised(layout))
        # As an indented block, it is shown and never read as Markdown.
        config = textwrap.indent(folder.config_file.read_text("utf-8"), "    ")
        self._string(0, "configuration", "text", config.encode())
        self.flush()

    def write(self, row: Mapping[str, float], to_tensorboard: bool = True) -> None:
        row = {name: value for name, value in row.items() if math.isfinite(value)}
        if new := [name for name in row if name not in self._columns]:
            self.flush()
            self._columns += new
            self._rewrite_table(math.inf)
        self._writer.writerow(row)
        if to_tensorboard:
            values = [
                Summary.Value(tag=name if "/" in name else f"run/{name}", simple_value=value)
                for name, value in row.items()
                if name != self._step_name
            ]
            self._event(int(row[self._step_name]), summary=Summary(value=values))
            self.flush()

    def write_image(self, step: int, tag: str, png: bytes) -> None:
        image = Summary.Image(encoded_image_string=png)
        self._event(step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def flush(self) -> None:
        """No file stays open, as a study may have more seeds than a process may have files."""
        pending = (
            (self._path, self._table.getvalue().encode()),
            (self._events_path, self._events.getvalue()),
        )
        for buffer in self._table, self._events:
            buffer.seek(0)
            buffer.truncate()
        for path, content in pending:
            with path.open("ab") as file:
                file.write(content)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.flush()

    def _rewrite_table(self, last_step: float) -> None:
        old = read_progress(self._path, [self._step_name])
        rows = [row for row in old if float(row[self._step_name]) <= last_step]
        if rows:
            self._columns = list(dict.fromkeys([*rows[0], *self._columns]))
        table = io.StringIO()
        writer = csv.DictWriter(table, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self._path, table.getvalue().encode())
        self._table = io.StringIO()
        self._writer = csv.DictWriter(self._table, self._columns, lineterminator="\n")

    def _string(self, step: int, tag: str, plugin: str, content: bytes) -> None:
        value = Summary.Value(tag=tag, tensor={"dtype": "DT_STRING", "string_val": [content]})
        value.metadata.plugin_data.plugin_name = plugin
        self._event(step, summary=Summary(value=[value]))

    def _event(self, step: int, **content: Any) -> None:
        event = Event(wall_time=time.time(), step=step, **content)
        RecordWriter(self._events).write(event.SerializeToString())


def _serialised(layout: Layout) -> bytes:
    sections = [
        {
            "title": section,
            "chart": [
                {"title": title, "multiline": {"tag": tags}} for title, tags in charts.items()
            ],
        }
        for section, charts in layout.items()
    ]
    serialised: bytes = layout_pb2.Layout(category=sections).SerializeToString()
    return serialised
