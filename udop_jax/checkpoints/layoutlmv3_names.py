"""Which of transformers' tensors is which weight, for LayoutLMv3 and for the RoBERTas."""

from collections.abc import Iterator

import numpy as np

from udop_jax.checkpoints.torch_names import LINEAR, SAME, TOKEN, Layout, Pair, module
from udop_jax.models.layoutlmv3.config import LayoutLMv3Config
from udop_jax.models.layoutlmv3.heads import FEWEST_TAGS_FOR_TWO_LAYERS

_BATCHED = Layout(lambda weight: np.asarray(weight)[None], lambda tensor: tensor[0])
_FIRST_ROW = Layout(np.asarray, lambda tensor: tensor[:1])

_LAYER = {
    "attention/query": "attention.self.query",
    "attention/key": "attention.self.key",
    "attention/value": "attention.self.value",
    "attention/output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "feed_forward/expand": "intermediate.dense",
    "feed_forward/reduce": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
}


def _head(path: str, name: str, has_two_layers: bool = True) -> Iterator[Pair]:
    if has_two_layers:
        yield from module(f"{path}/hidden", f"{name}.dense")
    yield from module(f"{path}/output", f"{name}.out_proj" if has_two_layers else name)


def pairs(config: LayoutLMv3Config, prefix: str) -> Iterator[Pair]:
    """`prefix` is that of the encoder's tensors, such as `layoutlmv3.` or `roberta.`."""
    embeddings = f"{prefix}embeddings."
    yield "token_embedding", f"{embeddings}word_embeddings.weight", SAME
    yield "text/position_embedding", f"{embeddings}position_embeddings.weight", SAME
    yield "text/type_embedding", f"{embeddings}token_type_embeddings.weight", _FIRST_ROW
    yield from module("text/norm", f"{embeddings}LayerNorm")
    for ours, theirs in _LAYER.items():
        names = [f"{prefix}encoder.layer.{number}.{theirs}" for number in range(config.layers)]
        yield from module(f"encoder/layers/{ours}", names)
    if config.layout:
        for ours in ("x", "y", "height", "width"):
            yield f"layout/{ours}", f"{embeddings}{ours[0]}_position_embeddings.weight", SAME
        for ours, theirs in {"sequence": "", "horizontal": "x_", "vertical": "y_"}.items():
            yield f"layout/{ours}_bias", f"{prefix}encoder.rel_pos_{theirs}bias.weight", LINEAR
    if config.image:
        yield from module("image/patch_embedding", f"{prefix}patch_embed.proj")
        yield "image/class_token", f"{prefix}cls_token", TOKEN
        yield "image/position_embedding", f"{prefix}pos_embed", _BATCHED
        yield from module("image/norm", f"{prefix}norm")
        yield from module("image/joint_norm", f"{prefix}LayerNorm")
    if config.tags:
        yield from _head("tag_head", "classifier", config.tags >= FEWEST_TAGS_FOR_TWO_LAYERS)
    if config.classes:
        yield from _head("class_head", "classifier")
    if config.answers_questions:
        yield from _head("span_head", "qa_outputs")
    if config.pretrains:
        yield from module("text_head/hidden", "lm_head.dense")
        yield from module("text_head/norm", "lm_head.layer_norm")
        yield "text_head/bias", "lm_head.bias", SAME
