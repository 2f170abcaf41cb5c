"""Numbers by step, as JSON lines and as TensorBoard events."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image
from tensorboardX import SummaryWriter


class MetricLog:
    """Opening it forgets the rows after `last_step`, which a resumed run is about to repeat."""

    def __init__(self, file: Path, events: Path, last_step: int) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        self._file = file.open("a+b")
        self._file.seek(0)
        kept = 0
        for line in self._file:
            if not line.endswith(b"\n") or json.loads(line)["step"] > last_step:
                break
            kept += len(line)
        self._file.truncate(kept)
        self._events = SummaryWriter(str(events), purge_step=last_step + 1, flush_secs=10)

    def write(self, step: int, values: Mapping[str, float], **notes: str) -> None:
        """`notes` go into the JSON line only."""
        self._file.write(json.dumps({"step": step, **notes, **values}).encode() + b"\n")
        self._file.flush()
        for name, value in values.items():
            self._events.add_scalar(name, value, step)

    def write_image(self, step: int, name: str, image: Image.Image) -> None:
        self._events.add_image(name, np.asarray(image.convert("RGB")), step, dataformats="HWC")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self._events.close()
