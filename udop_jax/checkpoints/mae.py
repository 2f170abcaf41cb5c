"""Starts the vision parts from a masked autoencoder in transformers' format (He et al., 2022)."""

import dataclasses
import json
import re
from collections.abc import Iterator
from typing import Any

from flax import traverse_util

from udop_jax.checkpoints.tensors import WEIGHT_PATTERNS, check_shapes, read_tensors
from udop_jax.checkpoints.torch_names import TOKEN, Pair, from_torch, module
from udop_jax.checkpoints.warm_start import WarmStart, groups
from udop_jax.documents.patches import PATCH_SIZE
from udop_jax.errors import UdopError, reading
from udop_jax.models.udop.config import UdopConfig, VisionDecoderConfig, VisionEncoderConfig
from udop_jax.text.hub import hugging_face_folder

_SIZES = {
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "feed_forward": "intermediate_size",
    "layers": "num_hidden_layers",
}
_LAYER = {
    "attention_norm": "layernorm_before",
    "attention/query": "attention.attention.query",
    "attention/key": "attention.attention.key",
    "attention/value": "attention.attention.value",
    "attention/output": "attention.output.dense",
    "feed_forward_norm": "layernorm_after",
    "feed_forward/expand": "intermediate.dense",
    "feed_forward/reduce": "output.dense",
}
_PATCH_EMBEDDING = "vit.embeddings.patch_embeddings.projection"
_CROSS_ATTENTION_OUTPUT = "vision_decoder/layers/cross_attention/output/kernel"
# What stands before a layer's number has changed between versions of transformers.
_BEFORE_NUMBER = re.compile(r"\.[a-z_.]+(?=\.\d)")


def with_mae(start: WarmStart, config: UdopConfig, source: str) -> WarmStart:
    """Fills those new weights whose part has MAE's sizes. At least one part must have them."""
    folder = hugging_face_folder(source, WEIGHT_PATTERNS)
    with reading(folder / "config.json", "a Hugging Face config"):
        theirs = json.loads((folder / "config.json").read_bytes())
        if (theirs["model_type"], theirs.get("patch_size")) != ("vit_mae", PATCH_SIZE):
            raise UdopError(f"not a vit_mae model with patches of {PATCH_SIZE} pixels")
        encoder = VisionEncoderConfig(**_sizes(theirs, ""))
        decoder = VisionDecoderConfig(**_sizes(theirs, "decoder_"))
    tensors = {_BEFORE_NUMBER.sub(".*", name): x for name, x in read_tensors(folder).items()}
    weights = traverse_util.flatten_dict(start.weights, sep="/")
    with reading(source, "MAE's weights"):
        pairs = [pair for pair in _fitting(config, encoder, decoder) if pair[0] in start.new]
        found = from_torch(tensors, pairs)
        check_shapes(found, config, only=[path for path, *_ in pairs])
    loaded = traverse_util.flatten_dict(found, sep="/")
    if not loaded:
        raise UdopError(
            f"{source}: fits no new part of the model; it has a {encoder} and a {decoder}"
        )
    report = f"From {source}: {', '.join(groups(loaded, weights))}."
    if "vision_decoder/output/kernel" in loaded:
        # MAE has no cross-attention. Starting it quietly leaves MAE's own drawing nearly intact.
        weights[_CROSS_ATTENTION_OUTPUT] = weights[_CROSS_ATTENTION_OUTPUT] * 0.1
    merged = traverse_util.unflatten_dict(weights | loaded, sep="/")
    return dataclasses.replace(
        start, weights=merged, new=start.new - set(loaded), report=f"{start.report}\n{report}"
    )


def _sizes(config: dict[str, Any], prefix: str) -> dict[str, int]:
    return {ours: config[prefix + theirs] for ours, theirs in _SIZES.items()}


def _fitting(
    config: UdopConfig, encoder: VisionEncoderConfig, decoder: VisionDecoderConfig
) -> Iterator[Pair]:
    if config.vision_encoder == encoder:
        yield from module("vision_encoder/patch_embedding", _PATCH_EMBEDDING)
        yield "vision_encoder/class_token", "vit.embeddings.cls_token", TOKEN
        yield from _layers("vision_encoder", "vit", encoder.layers)
        yield from module("vision_encoder/final_norm", "vit.layernorm")
    elif config.width == encoder.width:
        yield from module("encoder/patch_embedding", _PATCH_EMBEDDING)
    if config.vision_decoder == decoder:
        yield "vision_decoder/masked_placeholder", "decoder.mask_token", TOKEN
        yield from _layers("vision_decoder", "decoder", decoder.layers)
        yield from module("vision_decoder/final_norm", "decoder.decoder_norm")
        yield from module("vision_decoder/output", "decoder.decoder_pred")
        if config.vision_encoder == encoder:
            yield from module("vision_decoder/visible_projection", "decoder.decoder_embed")


def _layers(ours: str, theirs: str, depth: int) -> Iterator[Pair]:
    for path, name in _LAYER.items():
        names = [f"{theirs}.*.{number}.{name}" for number in range(depth)]
        yield from module(f"{ours}/layers/{path}", names)
