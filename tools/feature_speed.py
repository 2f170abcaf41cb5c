"""Times what transformers has no peer for, at two sizes: `python tools/feature_speed.py`.

The models have random weights. Commands are timed whole.
The large model needs 12 GB of memory and 15 GB of disk.
"""

import argparse
import dataclasses
import functools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import sides
from benchmark import apart, peak_gigabytes
from workloads import Workload, udop_command

from udop_jax.documents import synthetic
from udop_jax.documents.files import write_page
from udop_jax.objectives.reconstruction import ImageReconstruction
from udop_jax.objectives.record import TaskRecord
from udop_jax.process import set_up_process

if TYPE_CHECKING:
    from udop_jax.checkpoints.model import Model

Seconds = dict[str, float]


def _seconds(run: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    run(*arguments)
    return time.perf_counter() - started


def _model(size: str, draws: bool = False) -> "Model":
    from udop_jax.checkpoints.model import Model
    from udop_jax.models.udop.config import VisionDecoderConfig
    from udop_jax.models.weights import initial_weights

    work = Workload(size, image_size=512 if draws else 224)
    manifest = work.manifest()
    if draws:
        decoder = VisionDecoderConfig(width=256, heads=8, feed_forward=1024, layers=4)
        config = dataclasses.replace(sides.architecture(size), vision_decoder=decoder)
        tasks = {"drawing": TaskRecord(ImageReconstruction.kind, ImageReconstruction.prompt)}
        manifest = dataclasses.replace(manifest, architecture=config, tasks=tasks)
    return Model(manifest, work.vocabulary(), initial_weights(manifest.architecture, 0))


def _write_model(size: str, folder: Path, draws: bool = False) -> None:
    from udop_jax.checkpoints.folder import save_model

    save_model(_model(size, draws), folder)


def convert(size: str, folder: Path) -> Seconds:
    apart(_write_model, size, folder / "ours")
    return {
        "to PyTorch": _seconds(udop_command, "convert", folder / "ours", folder / "theirs"),
        "back": _seconds(udop_command, "convert", folder / "theirs", folder / "back"),
    }


def edit(count: int, folder: Path) -> Seconds:
    """Replaces so many words, with the small model at 512 pixels."""
    apart(_write_model, "small", folder / "model", True)
    (page,) = synthetic.page(0).pages
    write_page(page, folder / "page.png")
    boxes = (",".join(map(str, box)) for box in page.boxes[:count].tolist())
    edits = [part for box in boxes for part in ("--replace", box, "1")]
    run = functools.partial(udop_command, "edit", folder / "model", folder / "page.png", *edits)
    return {own: _seconds(run, f"--out={folder / own}.png") for own in ("first", "second")}


def inspect(count: int, folder: Path) -> Seconds:
    given = ["--gin_file=experiments/demo_pretrain.gin", f"--examples={count}"]
    return {"whole": _seconds(udop_command, "inspect", *given, f"--html={folder / 'out.html'}")}


def dual(batch_size: int, _: Path) -> Seconds:
    """A training step of the small model at 224 pixels."""
    from udop_jax.checkpoints.model import Manifest
    from udop_jax.layers.mode import Mode
    from udop_jax.models.udop.config import VisionEncoderConfig
    from udop_jax.models.weights import initial_weights

    encoder = VisionEncoderConfig(width=384, heads=6, feed_forward=1536, layers=6)
    config = dataclasses.replace(sides.architecture("small"), vision_encoder=encoder)
    compiled = sides.our_training(Manifest(config, 224, sides.LENGTHS), Mode(), batch_size)
    step = compiled.start(initial_weights(config, 0))
    return {"a step": statistics.median(sides.timed(step, batch_size, 5, sides.LENGTHS)[0])}


def save(size: str, folder: Path) -> Seconds:
    """A checkpoint, whose optimiser has as much to compress as the weights twice over."""
    from udop_jax.runner.checkpointing import Checkpointer, Progress
    from udop_jax.runner.data import DataSettings
    from udop_jax.runner.partitioning import DataShard

    model = _model(size)
    lengths, collator = model.manifest.lengths, model.manifest.collator
    data = DataSettings({"any": 1}, "", "train", False, lengths, collator, 1, 1, 0, 0, 1)
    state = model, [model.weights] * 2, Progress(1, data, {}, None, False), {}
    with Checkpointer(folder, 1, set(), DataShard()) as saver:
        return {"training waits": _seconds(saver.save, *state), "the rest": _seconds(saver.wait)}


SIZES = {
    convert: ("small", "large"),
    edit: (1, 10),
    inspect: (12, 120),
    dual: (1, 10),
    save: ("small", "large"),
}


def _described(feature: Callable[..., Seconds], size: object) -> str:
    with tempfile.TemporaryDirectory() as folder:
        times = [f"{name} {own:.1f} s" for name, own in feature(size, Path(folder)).items()]
    return f"{feature.__name__} {size}: {', '.join(times)}; {peak_gigabytes():.1f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=[own.__name__ for own in SIZES])
    only = parser.parse_args().only
    set_up_process()
    for feature, sizes in SIZES.items():
        for size in sizes if not only or feature.__name__ in only else ():
            print(apart(_described, feature, size), flush=True)


if __name__ == "__main__":
    main()
