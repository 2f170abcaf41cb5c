"""What a run tells of itself: its settings, its progress bar, and each step's row."""

import contextlib
import logging
import sys
from collections.abc import Iterable, Mapping

import jax
from flax import traverse_util
from PIL import Image
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from udop_jax.folders import location, new_file
from udop_jax.layers.mode import Mode
from udop_jax.models.protocol import Weights
from udop_jax.runner import hosts
from udop_jax.runner.chips import chip_of
from udop_jax.runner.data import DataSettings
from udop_jax.runner.jobs import TrainJob
from udop_jax.runner.logs import MetricLog
from udop_jax.runner.partitioning import described

_log = logging.getLogger(__name__)


class Journal(contextlib.ExitStack):
    def __init__(self, job: TrainJob, done: int, last_step: int, mode: Mode) -> None:
        super().__init__()
        self._directory, self._mode = location(job.model_dir), mode
        chip = chip_of(jax.local_devices()[0].device_kind)
        self._peak_tflops = job.peak_tflops or (chip and chip.peak_tflops(mode.dtype))
        events = self._directory / "train"
        self._rows = self.enter_context(MetricLog(events / "metrics.jsonl", events, done))
        self.enter_context(logging_redirect_tqdm([logging.getLogger("udop_jax")]))
        bar = tqdm(
            total=last_step,
            initial=done,
            unit="step",
            smoothing=0.05,
            # In a log file, a bar that redraws ten times a second would bury everything else.
            mininterval=0.1 if sys.stderr.isatty() else 30,
            miniters=1,
            disable=not hosts.is_primary(),
        )
        self._bar = self.enter_context(bar)

    def describe(self, config_text: str, weights: Weights) -> None:
        mode = self._mode
        if mode.placement.is_split:
            where = f"{jax.device_count()} devices of {jax.process_count()} host(s)"
            _log.info("Training in %s on %s: %s.", mode.dtype, where, described(mode.placement))
        texts = {"config.gin": config_text, "model-info.txt": _model_info(weights)}
        for name, text in texts.items() if hosts.is_primary() else ():
            with new_file(self._directory / name) as partial:
                partial.write_bytes(text.encode())

    def step(self, number: int, data: DataSettings, measured: Mapping[str, float]) -> None:
        values, task = dict(measured), data.task_at(number)
        seconds = values["seconds_per_step"]
        tflops = values.pop("flops") / 1e12 / seconds / jax.device_count()
        values |= {
            f"loss/{task}": values["loss"],
            "stage": data.stage,
            "batch_size": data.batch_size,
            "pages_per_second": data.batch_size / seconds,
            "tflops_per_device": tflops,
        }
        shown = {"loss": f"{values['loss']:.3f}", "pages/s": f"{data.batch_size / seconds:.1f}"}
        if self._peak_tflops:
            values["mfu"] = tflops / self._peak_tflops
            shown["mfu"] = f"{values['mfu']:.0%}"
        self._rows.write(number, values, task=task)
        self._bar.set_postfix(shown, refresh=False)
        self._bar.update()

    def pictures(self, number: int, named: Iterable[tuple[str, Image.Image]]) -> None:
        for name, picture in named:
            self._rows.write_image(number, name, picture)

    def flush(self) -> None:
        self._rows.flush()


def _model_info(weights: Weights) -> str:
    """Each weight's size and shape, and the shape of a device's part where that is less."""
    flat, rows = traverse_util.flatten_dict(weights, sep="/"), []
    for name, weight in flat.items():
        part = weight.sharding.shard_shape(weight.shape)
        split = f", {part} on each device" * (part != weight.shape)
        rows.append(f"{name:<56}{weight.size:>14,}  {weight.shape}{split}")
    return "\n".join([*rows, f"{'Total':<56}{sum(w.size for w in flat.values()):>14,}", ""])
