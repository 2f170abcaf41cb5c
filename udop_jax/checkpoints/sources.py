"""Opens a model from wherever a user points: our folders, Hugging Face's, or the hub."""

import json
from pathlib import Path
from types import ModuleType
from typing import Any

from udop_jax.checkpoints import (
    dalle_import,
    folder,
    layoutlmv3_export,
    layoutlmv3_import,
    udop_export,
    udop_import,
)
from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.checkpoints.tensors import WEIGHT_PATTERNS
from udop_jax.checkpoints.warm_start import completed
from udop_jax.errors import UdopError, reading
from udop_jax.folders import check_unused, location
from udop_jax.models.layoutlmv3.config import LayoutLMv3Config
from udop_jax.models.protocol import Sharder
from udop_jax.models.udop.config import UdopConfig
from udop_jax.text.hub import hugging_face_folder

_IMPORTERS = {
    name: importer
    for importer in (udop_import, layoutlmv3_import, dalle_import)
    for name in importer.MODEL_TYPES
}
_EXTRA_FILES = [udop_import.VISION_DECODER_FILE, layoutlmv3_import.HEADS_FILE]


def open_model(source: str, sharder: Sharder | None = None) -> Model:
    """A model folder, a run's MODEL_DIR, or a Hugging Face model, which stays in host memory."""
    path = hugging_face_folder(source, WEIGHT_PATTERNS, _EXTRA_FILES)
    if own := folder.model_folder(path):
        return folder.load_model(own, sharder)
    importer, config, manifest = _described(path, source)
    return importer.model(path, config, manifest)


def open_manifest(source: str) -> Manifest:
    """Of any model that `open_model` takes, without fetching its weights."""
    path = hugging_face_folder(source)
    own = folder.model_folder(path)
    return folder.read_manifest(own) if own else _described(path, source)[2]


def _described(path: Path, source: str) -> tuple[ModuleType, dict[str, Any], Manifest]:
    if not (path / "config.json").exists():
        raise UdopError(f"{source}: no model here: no {folder.MANIFEST}, checkpoint or config.json")
    with reading(path / "config.json", "a Hugging Face config"):
        config = json.loads((path / "config.json").read_bytes())
        if not (importer := _IMPORTERS.get(config["model_type"])):
            raise UdopError(
                f"a {config['model_type']} model; only {', '.join(_IMPORTERS)} can be read"
            )
        return importer, config, importer.manifest(config)


def export(model: Model, destination: Path) -> None:
    match model.manifest.architecture:
        case UdopConfig(dual=False):
            udop_export.export(model, destination)
        case LayoutLMv3Config():
            layoutlmv3_export.export(model, destination)
        case other:
            name = "UDOP-Dual" if isinstance(other, UdopConfig) else "image tokenizer"
            raise UdopError(f"cannot be exported: transformers has no {name} class")


def convert(source: str, destination: Path) -> str:
    """Ours becomes Hugging Face's, and theirs becomes ours. Returns a report of what was done."""
    check_unused(destination)
    model = open_model(source)
    if folder.model_folder(location(source)):
        export(model, destination)
        return f"Wrote a Hugging Face folder to {destination}; its README.md shows how to use it."
    start = completed(model)
    folder.save_model(Model(model.manifest, model.vocabulary, start.weights), destination)
    return f"{start.report}\nWrote a model folder to {destination}."
