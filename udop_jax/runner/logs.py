"""Numbers by step, as JSON lines and as TensorBoard events. Only the primary host writes.

All writing happens in the caller's thread: TensorBoard's own writers block for ever on a full disk.
"""

import json
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from udop_jax.errors import writing
from udop_jax.folders import is_remote, new_file
from udop_jax.runner import hosts

_REMOTE_SECONDS = 60  # Appending to an object in a bucket uploads all of it again.


class MetricLog:
    """Opening it forgets the rows after `last_step`, which a resumed run is about to repeat."""

    def __init__(self, file: Path, events: Path, last_step: int) -> None:
        self._rows, self._events = file, events / f"events.out.tfevents.{time.time():.6f}.udop"
        self._unwritten = {self._rows: b"", self._events: b""}
        self._interval, self._flushed = _REMOTE_SECONDS * is_remote(file), time.monotonic()
        if hosts.is_primary():
            events.mkdir(parents=True, exist_ok=True)
            _forget_after(file, last_step)
        self._add_event(0, file_version="brain.Event:2")
        self._add_event(last_step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, step: int, values: Mapping[str, float], **notes: str) -> None:
        """`notes` go into the JSON line only."""
        row = json.dumps({"step": step, **notes, **values})
        self._unwritten[self._rows] += row.encode() + b"\n"
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        self._add_event(step, summary=Summary(value=scalars))
        if time.monotonic() - self._flushed >= self._interval:
            self.flush()

    def write_image(self, step: int, name: str, image: Image.Image) -> None:
        if hosts.is_primary():
            pixels = np.asarray(image.convert("RGB"))
            self._add_event(step, summary=summary.image(name, pixels, dataformats="HWC"))

    def _add_event(self, step: int, **fields: Any) -> None:
        """As a TFRecord: the length and then the event, each with its checksum."""
        event = Event(wall_time=time.time(), step=step, **fields).SerializeToString()
        for part in (struct.pack("<Q", len(event)), event):
            self._unwritten[self._events] += part + struct.pack("<I", masked_crc32c(part))

    def flush(self) -> None:
        unwritten, self._unwritten = self._unwritten, dict.fromkeys(self._unwritten, b"")
        self._flushed = time.monotonic()
        for path, content in unwritten.items():
            if content and hosts.is_primary():
                with writing(path), path.open("ab") as file:
                    file.write(content)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()


def _forget_after(file: Path, last_step: int) -> None:
    """Also drops a last line that a kill cut short."""
    lines = file.read_bytes().splitlines(keepends=True) if file.exists() else []
    kept = len(lines)
    while kept and not _is_row_until(lines[kept - 1], last_step):
        kept -= 1
    if kept < len(lines):
        with new_file(file) as partial:
            partial.write_bytes(b"".join(lines[:kept]))


def _is_row_until(line: bytes, last_step: int) -> bool:
    return line.endswith(b"}\n") and json.loads(line)["step"] <= last_step
