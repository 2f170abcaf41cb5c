"""Writes a folder for transformers' `UdopForConditionalGeneration` and `UdopProcessor`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.checkpoints.tensors import MANIFEST_KEY, write_folder
from udop_jax.checkpoints.torch_names import to_torch
from udop_jax.checkpoints.udop_card import model_card
from udop_jax.checkpoints.udop_import import DIMENSIONS, FIXED_SETTINGS, VISION_DECODER_FILE
from udop_jax.checkpoints.udop_names import never_used, pairs
from udop_jax.documents.patches import DEFAULT_IMAGE_SIZE
from udop_jax.layers.distances import BUCKETS
from udop_jax.layers.patches import IMAGE_DEVIATION, IMAGE_MEAN
from udop_jax.models.protocol import Weights
from udop_jax.models.udop.batch import CELLS
from udop_jax.models.udop.config import UdopConfig
from udop_jax.text.hugging_face import tokenizer_json
from udop_jax.text.vocabulary import EOS, PAD, Vocabulary


def export(model: Model, destination: Path) -> None:
    config, vocabulary = model.manifest.architecture, model.vocabulary
    assert isinstance(config, UdopConfig) and isinstance(vocabulary, Vocabulary)
    own = to_torch(_released_weights(model.weights, config), pairs(config))
    tensors = {"model.safetensors": own | never_used(own)}
    if config.vision_decoder:
        flat = traverse_util.flatten_dict(model.weights["vision_decoder"], sep="/")
        tensors[VISION_DECODER_FILE] = flat
    descriptions = _descriptions(model.manifest, vocabulary)
    files = {name: json.dumps(own, indent=2).encode() for name, own in descriptions.items()}
    files |= {
        "README.md": model_card(model.manifest).encode(),
        "spiece.model": vocabulary.to_bytes(),
    }
    write_folder(destination, files, tensors)


def _released_weights(weights: Weights, config: UdopConfig) -> Weights:
    """transformers always has the 1D bias and the cell embedding. As zeros they add nothing."""
    cells = np.zeros((CELLS, config.width), np.float32)
    zeros = {
        "sequence_bias": np.zeros((BUCKETS, config.heads), np.float32),
        "cell_embedding": {"x": cells, "y": cells},
    }
    return weights | {"encoder": zeros | weights["encoder"]}


def _descriptions(manifest: Manifest, vocabulary: Vocabulary) -> dict[str, Any]:
    architecture, image_size = (
        manifest.architecture,
        manifest.image_size or DEFAULT_IMAGE_SIZE,
    )
    special_ids = {"pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": PAD}
    return {
        "config.json": {
            "model_type": "udop",
            "architectures": ["UdopForConditionalGeneration"],
            "dtype": "float32",
            "vocab_size": len(vocabulary),
            "image_size": image_size,
            **{theirs: getattr(architecture, ours) for ours, theirs in DIMENSIONS.items()},
            **FIXED_SETTINGS,
            **special_ids,
            MANIFEST_KEY: manifest.to_json(),
        },
        "generation_config.json": special_ids,
        "tokenizer.json": tokenizer_json(vocabulary),
        "tokenizer_config.json": {
            "tokenizer_class": "UdopTokenizer",
            "processor_class": "UdopProcessor",
            "pad_token": "<pad>",
            "eos_token": "</s>",
            "sep_token": "</s>",
            "unk_token": "<unk>",
            "model_max_length": manifest.lengths.inputs,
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
