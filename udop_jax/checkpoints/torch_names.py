"""Which of transformers' tensors is which of our weights. One table serves both directions."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from flax import traverse_util

from udop_jax.documents.patches import PATCH_SIZE
from udop_jax.errors import UdopError
from udop_jax.models.protocol import Weights
from udop_jax.models.udop.config import UdopConfig

Tensors = Mapping[str, np.ndarray]


class Layout(NamedTuple):
    to_torch: Callable[[np.ndarray], np.ndarray]
    from_torch: Callable[[np.ndarray], np.ndarray]


SAME = Layout(np.asarray, np.asarray)
LINEAR = Layout(np.transpose, np.transpose)
CONVOLUTION = Layout(
    lambda kernel: kernel.reshape(PATCH_SIZE, PATCH_SIZE, 3, -1).transpose(3, 2, 0, 1),
    lambda weight: weight.transpose(2, 3, 1, 0).reshape(-1, len(weight)),
)
_T5_BIAS = "block.0.layer.0.SelfAttention.relative_attention_bias.weight"
_ATTENTION = {"query": "q", "key": "k", "value": "v", "output": "o"}
_SUBLAYERS = {
    "attention": ("SelfAttention", _ATTENTION),
    "cross_attention": ("EncDecAttention", _ATTENTION),
    "feed_forward": ("DenseReluDense", {"expand": "wi", "reduce": "wo"}),
}


def _page_bias(stack: str, number: int) -> str:
    return f"{stack}.relative_bias.biases.{number}.relative_attention_bias.weight"


def _pairs(config: UdopConfig) -> Iterator[tuple[str, str | list[str], Layout]]:
    """Our path, with their name, or with a name for each layer of a stack."""
    yield "token_embedding", "shared.weight", SAME
    yield "encoder/patch_embedding/kernel", "patch_embed.proj.weight", CONVOLUTION
    yield "encoder/patch_embedding/bias", "patch_embed.proj.bias", SAME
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
            path, (module, kernels) = f"{stack}/layers/{sublayer}", _SUBLAYERS[sublayer]
            layers = [f"{stack}.block.{block}.layer.{number}" for block in range(depth)]
            yield f"{path}_norm/scale", [f"{layer}.layer_norm.weight" for layer in layers], SAME
            for ours, theirs in kernels.items():
                names = [f"{layer}.{module}.{theirs}.weight" for layer in layers]
                yield f"{path}/{ours}/kernel", names, LINEAR


def from_torch(tensors: Tensors, config: UdopConfig) -> Weights:
    """Those of our weights that the tensors have, in float32."""
    flat = {}
    for path, names, layout in _pairs(config):
        if isinstance(names, list):
            if missing := [name for name in names if name not in tensors]:
                raise UdopError(f"the weights lack {missing[0]}")
            flat[path] = np.stack([layout.from_torch(tensors[name]) for name in names])
        elif names in tensors:
            flat[path] = layout.from_torch(tensors[names])
    flat = {path: np.ascontiguousarray(weight, np.float32) for path, weight in flat.items()}
    return traverse_util.unflatten_dict(flat, sep="/")


def to_torch(weights: Weights, config: UdopConfig) -> dict[str, np.ndarray]:
    """The tensors for these weights, and zeros for those that transformers holds but never uses."""
    flat = traverse_util.flatten_dict(weights, sep="/")
    tensors: dict[str, np.ndarray] = {}
    for path, names, layout in _pairs(config):
        weight = np.asarray(flat[path])
        layers = zip(names, weight, strict=True) if isinstance(names, list) else [(names, weight)]
        tensors |= {name: np.ascontiguousarray(layout.to_torch(layer)) for name, layer in layers}
    unused = {_page_bias("decoder", n): _page_bias("encoder", n) for n in (1, 2)}
    unused |= {
        f"decoder.embed_patches.proj.{n}": f"patch_embed.proj.{n}" for n in ("weight", "bias")
    }
    return tensors | {name: np.zeros_like(tensors[like]) for name, like in unused.items()}
