"""The model folder: `config/` holds the manifest and the vocabulary, `weights/` an Orbax tree.

A training checkpoint is a model folder with more items in it.
"""

import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import SingleDeviceSharding

from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.errors import UdopError, first_line, reading
from udop_jax.folders import absolute, is_remote, new_folder
from udop_jax.models.architectures import TextArchitecture
from udop_jax.models.protocol import Sharder
from udop_jax.models.weights import weight_shapes
from udop_jax.text.encoder_vocabulary import AnyVocabulary
from udop_jax.text.vocabulary import Vocabulary

MANIFEST = "config/model.json"
CHECKPOINT_PREFIX = "checkpoint"
PROGRESS = "run/progress.json"
COMMITTED, UNFINISHED = "commit_success.txt", ".orbax-checkpoint-tmp"


class _FilesHandler(ocp.CheckpointHandler):
    def save(self, directory: epath.Path, args: "Files") -> None:
        for name, content in args.contents.items():
            (directory / name).write_bytes(content)

    def restore(self, directory: epath.Path, args: "Files | None" = None) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in directory.iterdir()}


@ocp.args.register_with_handler(_FilesHandler, for_save=True, for_restore=True)
@dataclasses.dataclass
class Files(ocp.args.CheckpointArgs):
    """Plain files as an Orbax item, committed with the arrays. Each host writes its own."""

    contents: Mapping[str, bytes]


def items(model: Model) -> dict[str, ocp.args.CheckpointArgs]:
    config = {
        Path(MANIFEST).name: json.dumps(model.manifest.to_json(), indent=2).encode(),
        model.vocabulary.file_name: model.vocabulary.to_bytes(),
    }
    own = config if jax.process_index() == 0 else {}
    return {"config": Files(own), "weights": ocp.args.StandardSave(model.weights)}


def save_model(model: Model, destination: Path) -> None:
    with new_folder(destination) as folder, ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as c:
        c.save(folder, ocp.args.Composite(**items(model)))


def checkpoints(model_dir: Path) -> dict[int, Path]:
    """A run's finished checkpoints by step. A folder that cannot be listed is an error."""
    steps = ((_step_in(path.name), path) for path in model_dir.iterdir())
    return {step: path for step, path in steps if step is not None and not is_unfinished(path)}


def _step_in(name: str) -> int | None:
    found = re.fullmatch(rf"{CHECKPOINT_PREFIX}_(\d+)({re.escape(UNFINISHED)}.*)?", name)
    return int(found[1]) if found else None


def is_unfinished(path: Path) -> bool:
    """On a disk, Orbax gives such a checkpoint a longer name. In a bucket it marks the others."""
    if _step_in(path.name) is None:
        return False
    return UNFINISHED in path.name or (is_remote(path) and not (path / COMMITTED).exists())


def read_progress(checkpoint: Path) -> dict[str, Any]:
    with reading(checkpoint / PROGRESS, "a checkpoint's record"):
        return dict(json.loads((checkpoint / PROGRESS).read_bytes()))


def best_step(model_dir: Path) -> int | None:
    """The highest-scoring checkpoint of those scored as the last one is. The later wins a tie."""
    saved = [read_progress(path) for _, path in sorted(checkpoints(model_dir).items())]
    scores = [
        (each["score"], each["step"])
        for each in saved
        if each["score"] is not None and each["criterion"] == saved[-1]["criterion"]
    ]
    return max(scores)[1] if scores else None


def model_folder(path: Path) -> Path | None:
    """`path` if it is a model folder; a run's best checkpoint, or else its last; otherwise None."""
    if (path / "config").is_dir() or (path / "weights").is_dir():
        return path
    saved = checkpoints(path) if path.is_dir() else {}
    return saved[best_step(path) or max(saved)] if saved else None


def restore_arrays(path: Path, shapes: Any, shardings: Any) -> Any:
    """Each device reads only its own part of an Orbax tree, whatever mesh wrote it."""
    target = jax.tree.map(
        lambda x, own: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=own), shapes, shardings
    )
    try:
        with ocp.StandardCheckpointer() as checkpointer:
            return checkpointer.restore(absolute(path), target)
    except Exception as error:  # Orbax wraps read errors in plain `Exception`.
        cause = first_line(error)
        raise UdopError(f"{path}: damaged, or not what the config describes: {cause}") from error


def read_manifest(folder: Path) -> Manifest:
    with reading(folder / MANIFEST, "a model's config"):
        return Manifest.from_json(json.loads((folder / MANIFEST).read_bytes()))


def read_vocabulary(folder: Path, manifest: Manifest) -> AnyVocabulary:
    file = folder / "config" / manifest.vocabulary_type.file_name
    with reading(file, "a vocabulary"):
        vocabulary = manifest.vocabulary_type.from_bytes(file.read_bytes())
        config = manifest.architecture
        if isinstance(config, TextArchitecture) and len(vocabulary) != config.vocabulary_size:
            raise UdopError("not this model's vocabulary; the sizes differ")
    return vocabulary


def load_model(folder: Path, sharder: Sharder | None = None) -> Model:
    kind = read_manifest(folder).vocabulary_type if (folder / MANIFEST).exists() else Vocabulary
    parts = (MANIFEST, f"config/{kind.file_name}", "weights")
    if missing := [name for name in parts if not (folder / name).exists()]:
        raise UdopError(f"{folder}: an incomplete model folder, without {' and '.join(missing)}")
    manifest = read_manifest(folder)
    vocabulary = read_vocabulary(folder, manifest)
    shapes, device = weight_shapes(manifest.architecture), jax.local_devices()[0]
    own = (
        sharder(shapes) if sharder else jax.tree.map(lambda _: SingleDeviceSharding(device), shapes)
    )
    return Model(manifest, vocabulary, restore_arrays(folder / "weights", shapes, own))
