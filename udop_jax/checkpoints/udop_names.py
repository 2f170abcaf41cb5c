"""Which of transformers' tensors is which weight, for UDOP and for T5."""

from collections.abc import Iterator

import numpy as np

from udop_jax.checkpoints.torch_names import LINEAR, SAME, Pair, Tensors, module
from udop_jax.models.udop.config import UdopConfig

_T5_BIAS = "block.0.layer.0.SelfAttention.relative_attention_bias.weight"
_ATTENTION = {"query": "q", "key": "k", "value": "v", "output": "o"}
_SUBLAYERS = {
    "attention": ("SelfAttention", _ATTENTION),
    "cross_attention": ("EncDecAttention", _ATTENTION),
    "feed_forward": ("DenseReluDense", {"expand": "wi", "reduce": "wo"}),
}


def _page_bias(stack: str, number: int) -> str:
    return f"{stack}.relative_bias.biases.{number}.relative_attention_bias.weight"


def pairs(config: UdopConfig) -> Iterator[Pair]:
    yield "token_embedding", "shared.weight", SAME
    yield from module("encoder/patch_embedding", "patch_embed.proj")
    yield "encoder/horizontal_bias", _page_bias("encoder", 1), SAME
    yield "encoder/vertical_bias", _page_bias("encoder", 2), SAME
    for axis in "xy":
        name = f"encoder.cell_2d_embedding.{axis}_position_embeddings.weight"
        yield f"encoder/cell_embedding/{axis}", name, SAME
    for stack, depth, sublayers in (
        ("encoder", config.encoder_layers, ["attention", "feed_forward"]),
        ("decoder", config.decoder_layers, list(_SUBLAYERS)),
    ):
        yield f"{stack}/sequence_bias", f"{stack}.{_T5_BIAS}", SAME
        yield f"{stack}/final_norm/scale", f"{stack}.final_layer_norm.weight", SAME
        for number, sublayer in enumerate(sublayers):
            path, (part, kernels) = f"{stack}/layers/{sublayer}", _SUBLAYERS[sublayer]
            layers = [f"{stack}.block.{block}.layer.{number}" for block in range(depth)]
            yield f"{path}_norm/scale", [f"{layer}.layer_norm.weight" for layer in layers], SAME
            for ours, theirs in kernels.items():
                names = [f"{layer}.{part}.{theirs}.weight" for layer in layers]
                yield f"{path}/{ours}/kernel", names, LINEAR


def never_used(tensors: Tensors) -> dict[str, np.ndarray]:
    """Zeros for those that transformers holds beside these."""
    unused = {_page_bias("decoder", n): _page_bias("encoder", n) for n in (1, 2)}
    unused |= {
        f"decoder.embed_patches.proj.{n}": f"patch_embed.proj.{n}" for n in ("weight", "bias")
    }
    return {name: np.zeros_like(tensors[like]) for name, like in unused.items()}
