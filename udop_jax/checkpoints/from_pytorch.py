"""Opens a Hugging Face folder of UDOP or T5."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.checkpoints.torch_names import from_torch
from udop_jax.documents.labels import RVL_CDIP_CLASSES
from udop_jax.documents.patches import DEFAULT_IMAGE_SIZE, PATCH_SIZE
from udop_jax.errors import UdopError, first_line, reading
from udop_jax.layers.distances import BUCKETS
from udop_jax.layers.norms import NORM_EPSILON
from udop_jax.models.protocol import Weights
from udop_jax.models.udop.batch import CELLS
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.udop.encoder import SEQUENCE_LIMIT
from udop_jax.models.udop.weights import weight_shapes
from udop_jax.objectives.example import Lengths
from udop_jax.objectives.record import TaskRecord
from udop_jax.text.hugging_face import load_vocabulary
from udop_jax.text.vocabulary import SENTINELS

WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
MANIFEST_KEY = "udop_jax"
"""Where an exported `config.json` keeps the manifest. transformers carries it along."""
VISION_DECODER_FILE = "vision_decoder.safetensors"
"""Holds the part for which transformers has no place, under our own names."""

DIMENSIONS = {
    "width": "d_model",
    "heads": "num_heads",
    "head_size": "d_kv",
    "feed_forward": "d_ff",
    "encoder_layers": "num_layers",
    "decoder_layers": "num_decoder_layers",
}
FIXED_SETTINGS = {
    "feed_forward_proj": "relu",
    "tie_word_embeddings": True,
    "layer_norm_epsilon": NORM_EPSILON,
    "relative_attention_num_buckets": BUCKETS,
    "relative_attention_max_distance": SEQUENCE_LIMIT,
    "relative_bias_args": [{"type": "1d"}, {"type": "horizontal"}, {"type": "vertical"}],
    "max_2d_position_embeddings": CELLS,
    "patch_size": PATCH_SIZE,
}
_AUTHORS_LENGTHS = Lengths(inputs=1024, targets=512)
_AUTHORS_PROMPTS = {
    "joint_text_layout": "joint text and layout reconstruction.",
    "layout_modeling": "layout modeling.",
    "text_recognition": "visual text recognition.",
    "classification": "document classification.",
    "questions": "question answering on DocVQA.",
}


def read_config(folder: Path) -> tuple[str, Manifest]:
    """The model's type, "udop" or "t5", and its description in our terms."""
    with reading(folder / "config.json", "a Hugging Face config"):
        config = json.loads((folder / "config.json").read_bytes())
        return config["model_type"], _manifest(config)


def from_pytorch(folder: Path) -> Model:
    """From T5, the result has only the weights that T5 has."""
    model_type, manifest = read_config(folder)
    if not (folder / VISION_DECODER_FILE).exists():
        manifest = manifest.with_vision_decoder(None)
    vocabulary = load_vocabulary(str(folder))
    architecture = dataclasses.replace(manifest.architecture, vocabulary_size=len(vocabulary))
    tensors = read_tensors(folder)
    with reading(folder, "a model's weights"):
        weights = from_torch(tensors, architecture)
        if model_type == "t5":
            # T5's sentinels have the same ids as ours. The rows after them were never trained.
            known = vocabulary.piece_count + SENTINELS
            weights["token_embedding"] = weights["token_embedding"][:known]
        else:
            if architecture.vision_decoder:
                own = _read_file(folder / VISION_DECODER_FILE)
                weights["vision_decoder"] = traverse_util.unflatten_dict(own, sep="/")
            _check_shapes(weights, architecture)
            if manifest.architecture.paper_variant:
                architecture, weights = _without_zero_extras(architecture, weights)
    return Model(dataclasses.replace(manifest, architecture=architecture), vocabulary, weights)


def _manifest(config: dict[str, Any]) -> Manifest:
    if config["model_type"] not in ("udop", "t5"):
        raise UdopError(f"a {config['model_type']} model; only UDOP and T5 can be read")
    for name, value in FIXED_SETTINGS.items():
        if config.get(name) not in (None, value):
            raise UdopError(f"{name} is {config[name]}, but UDOP, like the first T5, has {value}")
    sizes: dict[str, Any] = {ours: config.get(theirs) for ours, theirs in DIMENSIONS.items()}
    sizes["decoder_layers"] = sizes["decoder_layers"] or sizes["encoder_layers"]
    sizes["vision_decoder"] = None
    if MANIFEST_KEY in config:
        manifest = Manifest.from_json(config[MANIFEST_KEY])
        return dataclasses.replace(
            manifest, image_size=manifest.image_size and config["image_size"]
        )
    if config["model_type"] == "t5":
        return Manifest(UdopConfig(**sizes), None, _AUTHORS_LENGTHS)
    tasks = {
        kind: TaskRecord(kind, prompt, RVL_CDIP_CLASSES if kind == "classification" else ())
        for kind, prompt in _AUTHORS_PROMPTS.items()
    }
    return Manifest(
        UdopConfig(**sizes), config.get("image_size", DEFAULT_IMAGE_SIZE), _AUTHORS_LENGTHS, tasks
    )


def read_tensors(folder: Path) -> dict[str, np.ndarray]:
    files = next(filter(None, (sorted(folder.glob(pattern)) for pattern in WEIGHT_PATTERNS)), None)
    if not files:
        raise UdopError(
            f"{folder}: has no weights, neither model.safetensors nor pytorch_model.bin"
        )
    return {name: tensor for file in files for name, tensor in _read_file(file).items()}


def _read_file(file: Path) -> dict[str, np.ndarray]:
    try:
        return _legacy(file) if file.suffix == ".bin" else safetensors.numpy.load_file(file)
    except ImportError as error:
        raise UdopError(f"{file}: opening a .bin file needs PyTorch installed") from error
    except Exception as error:  # Each reader has its own kinds.
        raise UdopError(f"{file}: not a readable file of weights: {first_line(error)}") from error


def _legacy(file: Path) -> dict[str, np.ndarray]:
    import torch

    tensors = torch.load(file, map_location="cpu", weights_only=True)
    return {name: tensor.float().numpy() for name, tensor in tensors.items()}


def _check_shapes(weights: Weights, architecture: UdopConfig) -> None:
    released = dataclasses.replace(architecture, paper_variant=False)
    found = traverse_util.flatten_dict(weights, sep="/")
    for path, expected in traverse_util.flatten_dict(weight_shapes(released), sep="/").items():
        if path not in found:
            raise UdopError(f"the weights lack {path}")
        if found[path].shape != expected.shape:
            raise UdopError(
                f"{path} has shape {found[path].shape}, "
                f"but the config and the vocabulary need {expected.shape}"
            )


def _without_zero_extras(architecture: UdopConfig, weights: Weights) -> tuple[UdopConfig, Weights]:
    """The paper's variant is exported with zeros for what it lacks, unless trained since."""
    encoder = dict(weights["encoder"])
    extras = [encoder.pop("sequence_bias"), encoder.pop("cell_embedding")]
    if any(weight.any() for weight in jax.tree.leaves(extras)):
        return dataclasses.replace(architecture, paper_variant=False), weights
    return architecture, weights | {"encoder": encoder}
