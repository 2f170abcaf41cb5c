"""Writes a folder for transformers' `UdopForConditionalGeneration` and `UdopProcessor`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from udop_jax.checkpoints.from_pytorch import (
    DIMENSIONS,
    FIXED_SETTINGS,
    MANIFEST_KEY,
    VISION_DECODER_FILE,
)
from udop_jax.checkpoints.model import Model
from udop_jax.checkpoints.model_card import model_card
from udop_jax.checkpoints.torch_names import to_torch
from udop_jax.documents.patches import DEFAULT_IMAGE_SIZE
from udop_jax.folders import new_folder
from udop_jax.layers.distances import BUCKETS
from udop_jax.layers.patches import IMAGE_DEVIATION, IMAGE_MEAN
from udop_jax.models.protocol import Weights
from udop_jax.models.udop.batch import CELLS
from udop_jax.text.hugging_face import tokenizer_json
from udop_jax.text.vocabulary import EOS, PAD


def to_pytorch(model: Model, destination: Path) -> None:
    descriptions = _descriptions(model)
    with new_folder(destination) as folder:
        folder.mkdir()
        for name, content in descriptions.items():
            (folder / name).write_text(json.dumps(content, indent=2))
        (folder / "spiece.model").write_bytes(model.vocabulary.sentencepiece_model)
        (folder / "README.md").write_text(model_card(model.manifest), encoding="utf-8")
        files = {
            "model.safetensors": to_torch(_released_weights(model), model.manifest.architecture)
        }
        if model.manifest.architecture.vision_decoder:
            own = traverse_util.flatten_dict(model.weights["vision_decoder"], sep="/")
            files[VISION_DECODER_FILE] = {name: np.asarray(x) for name, x in own.items()}
        for name, tensors in files.items():
            safetensors.numpy.save_file(tensors, folder / name, {"format": "pt"})
            (folder / name).chmod((folder / "config.json").stat().st_mode)


def _released_weights(model: Model) -> Weights:
    """transformers always has the 1D bias and the cell embedding. As zeros they add nothing."""
    config = model.manifest.architecture
    cells = np.zeros((CELLS, config.width), np.float32)
    zeros = {
        "sequence_bias": np.zeros((BUCKETS, config.heads), np.float32),
        "cell_embedding": {"x": cells, "y": cells},
    }
    return model.weights | {"encoder": zeros | model.weights["encoder"]}


def _descriptions(model: Model) -> dict[str, Any]:
    architecture, image_size = (
        model.manifest.architecture,
        model.manifest.image_size or DEFAULT_IMAGE_SIZE,
    )
    special_ids = {"pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": PAD}
    return {
        "config.json": {
            "model_type": "udop",
            "architectures": ["UdopForConditionalGeneration"],
            "dtype": "float32",
            "vocab_size": architecture.vocabulary_size,
            "image_size": image_size,
            **{theirs: getattr(architecture, ours) for ours, theirs in DIMENSIONS.items()},
            **FIXED_SETTINGS,
            **special_ids,
            MANIFEST_KEY: model.manifest.to_json(),
        },
        "generation_config.json": special_ids,
        "tokenizer.json": tokenizer_json(model.vocabulary),
        "tokenizer_config.json": {
            "tokenizer_class": "UdopTokenizer",
            "processor_class": "UdopProcessor",
            "pad_token": "<pad>",
            "eos_token": "</s>",
            "sep_token": "</s>",
            "unk_token": "<unk>",
            "model_max_length": model.manifest.lengths.inputs,
        },
        "preprocessor_config.json": {
            "image_processor_type": "LayoutLMv3ImageProcessor",
            "processor_class": "UdopProcessor",
            "apply_ocr": False,
            "size": {"height": image_size, "width": image_size},
            "image_mean": IMAGE_MEAN,
            "image_std": IMAGE_DEVIATION,
        },
    }
