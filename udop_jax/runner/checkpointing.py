"""A run's checkpoints: model folders that also hold the optimiser and the data position."""

import dataclasses
import json
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any, Self

import jax
import optax
import orbax.checkpoint as ocp
from jax.sharding import Sharding

from udop_jax.checkpoints import folder
from udop_jax.checkpoints.model import Model
from udop_jax.errors import reading
from udop_jax.runner.data import DataSettings, Position

_POSITION = "data_position_{}"


@dataclasses.dataclass
class Progress:
    """Of the checkpoints with the latest one's `criterion`, the highest `score` is the best."""

    step: int
    data: DataSettings
    criterion: str | None
    score: float | None = None


def _by_path(state: optax.OptState) -> dict[str, Any]:
    """Plain names, so that a checkpoint does not depend on Optax's classes."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def restore_optimizer(checkpoint: Path, shapes: optax.OptState, sharding: Sharding) -> Any:
    names = _by_path(shapes)
    arrays = folder.restore_arrays(checkpoint / "optimizer", names, sharding)
    return jax.tree.unflatten(jax.tree.structure(shapes), [arrays[name] for name in names])


def saved_position(checkpoint: Path, settings: DataSettings) -> Position | None:
    """Where the data stood, unless it was read with other settings."""
    if folder.read_progress(checkpoint)["data"] != dataclasses.asdict(settings):
        return None
    with reading(checkpoint / "run", "a data position"):
        return {
            name: (checkpoint / "run" / _POSITION.format(number)).read_bytes()
            for number, name in enumerate(sorted(settings.rates))
        }


@dataclasses.dataclass
class _Keeping:
    model_dir: Path
    latest: int
    always: Set[int]

    def should_preserve(self, checkpoints: Sequence[Any], *, context: object) -> list[bool]:
        steps = [checkpoint.step for checkpoint in checkpoints]
        kept = {*sorted(steps)[-self.latest :], *self.always, folder.best_step(self.model_dir)}
        return [step in kept for step in steps]


class Checkpointer:
    """Saves in the background. Leaving its `with` block waits for the last save."""

    def __init__(self, model_dir: Path, keep: int, always: Set[int]) -> None:
        """Keeps the latest `keep` checkpoints, the best, and those of the steps in `always`."""
        options = ocp.CheckpointManagerOptions(
            step_prefix=folder.CHECKPOINT_PREFIX,
            preservation_policy=_Keeping(model_dir, keep, always),
            cleanup_tmp_directories=True,
        )
        self._manager = ocp.CheckpointManager(model_dir.resolve(), options=options)

    def save(
        self, model: Model, optimizer: optax.OptState, progress: Progress, position: Position
    ) -> None:
        run = {
            Path(folder.PROGRESS).name: json.dumps(dataclasses.asdict(progress)).encode(),
            **{_POSITION.format(n): position[name] for n, name in enumerate(sorted(position))},
        }
        items = ocp.args.Composite(
            **folder.items(model),
            optimizer=ocp.args.StandardSave(_by_path(optimizer)),
            run=folder.Files(run),
        )
        self._manager.save(progress.step, args=items, force=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.close()
