"""A run's checkpoints: model folders that also hold the optimiser and the data position.

A checkpoint counts only once it is whole, and stops counting before any of it is removed.
"""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Set
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import jax
import optax
import orbax.checkpoint as ocp

from udop_jax.checkpoints import folder
from udop_jax.checkpoints.model import Model
from udop_jax.errors import UdopError, first_line, reading
from udop_jax.folders import absolute, is_remote, new_file, remove_folder
from udop_jax.runner import hosts
from udop_jax.runner.data import DataSettings, Position
from udop_jax.runner.partitioning import DataShard

_POSITION = "data_position_{shard}_{task}.npz"


@dataclasses.dataclass
class Progress:
    """Of the checkpoints with the latest one's `criterion`, the highest `score` is the best.

    `origin` has the settings that the run's first weights and its vocabulary came from. A step is
    saved before it is evaluated, so a run that is resumed may still owe its evaluation.
    """

    step: int
    data: DataSettings
    origin: dict[str, object]
    criterion: str | None
    owes_evaluation: bool
    score: float | None = None


def _by_path(state: optax.OptState) -> dict[str, Any]:
    """Plain names, so that a checkpoint does not depend on Optax's classes."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def restore_optimizer(checkpoint: Path, shapes: optax.OptState, shardings: Any) -> Any:
    names = _by_path(shapes)
    arrays = folder.restore_arrays(checkpoint / "optimizer", names, _by_path(shardings))
    return jax.tree.unflatten(jax.tree.structure(shapes), [arrays[name] for name in names])


def saved_position(checkpoint: Path, settings: DataSettings, shards: range) -> Position:
    files = {
        (shard, name): checkpoint / "run" / _POSITION.format(shard=shard, task=number)
        for shard in shards
        for number, name in enumerate(sorted(settings.rates))
    }
    with reading(checkpoint / "run", "a data position"):
        return {key: file.read_bytes() for key, file in files.items()}


class Checkpointer:
    """Saves in the background, on all hosts. Leaving its `with` block waits for the last save."""

    def __init__(self, model_dir: Path, keep: int, always: Set[int], shard: DataShard) -> None:
        """Keeps the latest `keep` checkpoints, the best, and those of the steps in `always`."""
        self._model_dir, self._keep, self._always = absolute(model_dir), keep, always
        self._shard = shard
        self._orbax = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())
        self._background = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None
        self._remove_unfinished()

    def save(
        self, model: Model, optimizer: optax.OptState, progress: Progress, position: Position
    ) -> None:
        names = sorted(progress.data.rates)
        run = {
            _POSITION.format(shard=shard, task=names.index(name)): state
            for (shard, name), state in position.items()
            if self._shard.is_first_reader
        }
        if hosts.is_primary():
            run[Path(folder.PROGRESS).name] = json.dumps(dataclasses.asdict(progress)).encode()
        items = ocp.args.Composite(
            **folder.items(model),
            optimizer=ocp.args.StandardSave(_by_path(optimizer)),
            run=folder.Files(run),
        )
        self.wait()
        hosts.wait_for_all()
        path = self._path(progress.step)
        with self._saving_to(path):
            self._orbax.save(path, items)
        self._saving = self._background.submit(self._finish, path)

    def record_evaluation(self, step: int, criterion: str | None, score: float | None) -> None:
        def record(saving: Future[None] | None) -> None:
            if saving:
                saving.result()
            news = {"criterion": criterion, "score": score, "owes_evaluation": False}
            progress = folder.read_progress(self._path(step)) | news
            with new_file(self._path(step) / folder.PROGRESS) as partial:
                partial.write_text(json.dumps(progress))
            self._prune()

        if hosts.is_primary():
            self._saving = self._background.submit(record, self._saving)

    def _path(self, step: int) -> Path:
        return self._model_dir / f"{folder.CHECKPOINT_PREFIX}_{step}"

    def check(self) -> None:
        """Raises what went wrong in the background, if anything has."""
        if self._saving and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    @contextlib.contextmanager
    def _saving_to(self, path: Path) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax passes on whatever its many writers raise.
            with contextlib.suppress(Exception):  # Gives the space back, if no writer is left.
                self._remove_unfinished()
            cause = "No space left on device" if "No space" in str(error) else first_line(error)
            raise UdopError(f"{path}: not saved, but earlier steps are whole: {cause}") from error

    def _finish(self, path: Path) -> None:
        with self._saving_to(path):
            self._orbax.wait_until_finished()
        self._prune()

    def _prune(self) -> None:
        if hosts.is_primary():
            saved = folder.checkpoints(self._model_dir)
            kept = {*sorted(saved)[-self._keep :], *self._always, folder.best_step(self._model_dir)}
            for step in saved.keys() - kept:
                _remove(saved[step])

    def _remove_unfinished(self) -> None:
        if hosts.is_primary():
            for path in list(filter(folder.is_unfinished, self._model_dir.iterdir())):
                remove_folder(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._background:
            self.wait()
        self._orbax.close()


def _remove(checkpoint: Path) -> None:
    if is_remote(checkpoint):
        (checkpoint / folder.COMMITTED).unlink()
    else:
        checkpoint = checkpoint.rename(checkpoint.with_name(checkpoint.name + folder.UNFINISHED))
    remove_folder(checkpoint)
