"""Writes a folder for one of transformers' LayoutLMv3 classes, by the head that the model has."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from udop_jax.checkpoints.layoutlmv3_card import model_card
from udop_jax.checkpoints.layoutlmv3_import import (
    DIMENSIONS,
    FIXED_SETTINGS,
    HEADS_FILE,
    head_of,
    with_one_head,
)
from udop_jax.checkpoints.layoutlmv3_names import pairs
from udop_jax.checkpoints.model import Model
from udop_jax.checkpoints.tensors import MANIFEST_KEY, write_folder
from udop_jax.checkpoints.torch_names import to_torch
from udop_jax.models.layoutlmv3.config import IMAGE_SIZE, LayoutLMv3Config
from udop_jax.models.weights import weight_shapes
from udop_jax.objectives.encoder.heads import Head
from udop_jax.text.encoder_vocabulary import EncoderVocabulary


def export(model: Model, destination: Path) -> None:
    config, vocabulary = model.manifest.architecture, model.vocabulary
    assert isinstance(config, LayoutLMv3Config) and isinstance(vocabulary, EncoderVocabulary)
    shown = dataclasses.replace(with_one_head(config), layout=True)
    # transformers always has the 2D embeddings. As zeros they add nothing.
    zeros = {
        name: np.zeros(own.shape, np.float32)
        for name, own in weight_shapes(shown)["layout"].items()
    }
    head = head_of(model.manifest)
    weights = {"layout": zeros} | model.weights
    prefix = "layoutlmv3." if head.name else ""
    tensors = {"model.safetensors": to_torch(weights, pairs(shown, prefix))}
    if others := {part: own for part, own in weights.items() if part not in weight_shapes(shown)}:
        tensors[HEADS_FILE] = traverse_util.flatten_dict(others, sep="/")
    texts = {name: json.dumps(own, indent=2) for name, own in _descriptions(model, head).items()}
    texts |= {"README.md": model_card(model.manifest), "tokenizer.json": vocabulary.tokenizer_json}
    write_folder(destination, {name: text.encode() for name, text in texts.items()}, tensors)


def _descriptions(model: Model, head: Head) -> dict[str, Any]:
    config, vocabulary = model.manifest.architecture, model.vocabulary
    assert isinstance(config, LayoutLMv3Config) and isinstance(vocabulary, EncoderVocabulary)
    labels = dict(enumerate(head.labels))
    named = {"id2label": labels, "label2id": {name: n for n, name in labels.items()}}
    roles = {"bos": "start", "cls": "start", "eos": "separator", "sep": "separator"}
    roles |= {"pad": "padding", "mask": "mask", "unk": "unknown"}
    is_bpe = json.loads(vocabulary.tokenizer_json)["model"].get("merges") is not None
    return {
        "config.json": {
            "model_type": "layoutlmv3",
            "architectures": [head.class_name],
            "dtype": "float32",
            **{theirs: getattr(config, ours) for ours, theirs in DIMENSIONS.items()},
            **FIXED_SETTINGS,
            "coordinate_size": config.coordinate_size,
            "shape_size": config.shape_size,
            "type_vocab_size": 1,
            "visual_embed": config.image,
            "pad_token_id": config.first_position - 1,
            "bos_token_id": vocabulary.special("start"),
            "eos_token_id": vocabulary.special("separator"),
            **(named if labels else {}),
            MANIFEST_KEY: model.manifest.to_json(),
        },
        "tokenizer_config.json": {
            "tokenizer_class": "LayoutLMv3Tokenizer" if is_bpe else "PreTrainedTokenizerFast",
            **{
                f"{key}_token": vocabulary.tokens[vocabulary.special(own)]
                for key, own in roles.items()
            },
            "add_prefix_space": True,
            "model_max_length": model.manifest.lengths.inputs,
            "word_tokenizer_type": "jumanpp" if vocabulary.uses_jumanpp else None,
        },
        "preprocessor_config.json": {
            "image_processor_type": "LayoutLMv3ImageProcessor",
            # With any other tokenizer, the whole processor would drop the boxes in silence.
            "processor_class": "LayoutLMv3Processor" if is_bpe else "LayoutLMv3ImageProcessor",
            "apply_ocr": False,
            "size": {"height": IMAGE_SIZE, "width": IMAGE_SIZE},
            "image_mean": [0.5] * 3,
            "image_std": [0.5] * 3,
        },
    }
