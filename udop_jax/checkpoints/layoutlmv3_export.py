"""Writes a folder for one of transformers' LayoutLMv3 classes, by the head that the model has."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from udop_jax.checkpoints.layoutlmv3_import import (
    CLASSES,
    DIMENSIONS,
    FIXED_SETTINGS,
    HEADS_FILE,
    with_one_head,
)
from udop_jax.checkpoints.layoutlmv3_names import pairs
from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.checkpoints.tensors import MANIFEST_KEY, write_folder
from udop_jax.checkpoints.torch_names import to_torch
from udop_jax.models.layoutlmv3.config import IMAGE_SIZE, LayoutLMv3Config
from udop_jax.models.weights import weight_shapes
from udop_jax.objectives.encoder.heads import HEADS, label_names
from udop_jax.text.encoder_vocabulary import EncoderVocabulary

_CALLS = {
    "tagging": "tag(document)",
    "fields": "extract(document)",
    "classification": "classify(document)",
    "inference": 'verify(document, "It is overdue.")',
    "questions": 'ask(document, "When is it due?")',
}
_CARD = """\
---
library_name: transformers
tags: [layoutlmv3, udop-jax]
---

# LayoutLMv3 model

Exported from udop-jax: {config.layers} layers of width {config.width}, for transformers' `{name}`.
{use}"""
_WITHOUT_A_HEAD = f"""
It has no task's head yet. To fine-tune it in PyTorch, give this folder to a task's class, as in
`LayoutLMv3ForTokenClassification.from_pretrained(".", num_labels=7)`. Any heads of pretraining
are in `{HEADS_FILE}`, which only udop-jax reads.
"""
_USE = """
udop-jax cuts a document into windows, and turns the model's scores into answers with their places.
That part of it imports neither JAX nor TensorFlow, and gives what `udop predict` does. It also
reads vocabularies that transformers' LayoutLMv3 tokenizer cannot. Run this in the model's folder.

```python
import torch
from transformers import {name}

import udop_jax as udop

model = {name}.from_pretrained(".").eval()


@torch.no_grad()
def logits(inputs):
    result = model(**{{key: torch.tensor(own, device=model.device) for key, own in inputs.items()}})
    return {result}.float().cpu().numpy()


document = udop.read("invoice.pdf")
print(udop.Exported(".", logits).{call})
```
"""


def export(model: Model, destination: Path) -> None:
    config, vocabulary = model.manifest.architecture, model.vocabulary
    assert isinstance(config, LayoutLMv3Config) and isinstance(vocabulary, EncoderVocabulary)
    shown = dataclasses.replace(with_one_head(config), layout=True)
    # transformers always has the 2D embeddings. As zeros they add nothing.
    zeros = {
        name: np.zeros(own.shape, np.float32)
        for name, own in weight_shapes(shown)["layout"].items()
    }
    head = next((name for name in CLASSES if getattr(shown, name)), None)
    weights = {"layout": zeros} | model.weights
    tensors = {"model.safetensors": to_torch(weights, pairs(shown, "layoutlmv3." if head else ""))}
    if others := {part: own for part, own in weights.items() if part not in weight_shapes(shown)}:
        tensors[HEADS_FILE] = traverse_util.flatten_dict(others, sep="/")
    texts = {name: json.dumps(own, indent=2) for name, own in _descriptions(model, head).items()}
    texts |= {"README.md": _card(model.manifest, head), "tokenizer.json": vocabulary.tokenizer_json}
    write_folder(destination, {name: text.encode() for name, text in texts.items()}, tensors)


def _card(manifest: Manifest, head: str | None) -> str:
    name, use = CLASSES.get(head or "", "LayoutLMv3Model"), _WITHOUT_A_HEAD
    for kind in (own.kind for own in manifest.tasks.values() if HEADS.get(own.kind, "") == head):
        both = "torch.cat([result.start_logits, result.end_logits])"
        result = {"tags": "result.logits[0]", "classes": "result.logits"}.get(head or "", both)
        use = _USE.format(name=name, result=result, call=_CALLS[kind])
    return _CARD.format(config=manifest.architecture, name=name, use=use)


def _descriptions(model: Model, head: str | None) -> dict[str, Any]:
    config, vocabulary = model.manifest.architecture, model.vocabulary
    assert isinstance(config, LayoutLMv3Config) and isinstance(vocabulary, EncoderVocabulary)
    records = [own for own in model.manifest.tasks.values() if HEADS.get(own.kind, "") == head]
    labels = dict(enumerate(label_names(records[0]) if records else ()))
    named = {"id2label": labels, "label2id": {name: n for n, name in labels.items()}}
    roles = {"bos": "start", "cls": "start", "eos": "separator", "sep": "separator"}
    roles |= {"pad": "padding", "mask": "mask", "unk": "unknown"}
    is_bpe = json.loads(vocabulary.tokenizer_json)["model"].get("merges") is not None
    return {
        "config.json": {
            "model_type": "layoutlmv3",
            "architectures": [CLASSES.get(head or "", "LayoutLMv3Model")],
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
