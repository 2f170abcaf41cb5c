"""Opens a model from wherever a user points: our folders, Hugging Face's, or the hub."""

from pathlib import Path

from udop_jax.checkpoints import folder
from udop_jax.checkpoints.from_pytorch import (
    VISION_DECODER_FILE,
    WEIGHT_PATTERNS,
    from_pytorch,
    read_config,
)
from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.checkpoints.to_pytorch import to_pytorch
from udop_jax.checkpoints.warm_start import warm_start
from udop_jax.errors import UdopError
from udop_jax.folders import check_unused, location
from udop_jax.models.protocol import Sharder
from udop_jax.text.hub import hugging_face_folder


def open_model(source: str, sharder: Sharder | None = None) -> Model:
    """A model folder, a run's MODEL_DIR, or a Hugging Face model, which stays in host memory."""
    path = hugging_face_folder(source, WEIGHT_PATTERNS, [VISION_DECODER_FILE])
    if own := folder.model_folder(path):
        return folder.load_model(own, sharder)
    if not (path / "config.json").exists():
        raise UdopError(f"{source}: no model here: no {folder.MANIFEST}, checkpoint or config.json")
    return from_pytorch(path)


def open_manifest(source: str) -> Manifest:
    """Of any model that `open_model` takes, without fetching its weights."""
    path = hugging_face_folder(source)
    own = folder.model_folder(path)
    return folder.read_manifest(own) if own else read_config(path)[1]


def convert(source: str, destination: Path) -> str:
    """Ours becomes Hugging Face's, and theirs becomes ours. Returns a report of what was done."""
    check_unused(destination)
    model = open_model(source)
    if folder.model_folder(location(source)):
        if model.manifest.architecture.dual:
            raise UdopError(f"{source}: cannot be exported: transformers has no UDOP-Dual class")
        to_pytorch(model, destination)
        return f"Wrote a Hugging Face folder to {destination}; its README.md shows how to use it."
    start = warm_start(model, model.manifest.architecture, seed=0)
    folder.save_model(Model(model.manifest, model.vocabulary, start.weights), destination)
    return f"{start.report}\nWrote a model folder to {destination}."
