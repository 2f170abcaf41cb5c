"""Between transformers' tensors and our weights. One table of pairs serves both directions."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from flax import traverse_util

from udop_jax.documents.patches import PATCH_SIZE
from udop_jax.errors import UdopError
from udop_jax.models.protocol import Weights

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
"""Any can be read, but only a patch embedding written."""
TOKEN = Layout(lambda weight: np.asarray(weight)[None, None], lambda tensor: tensor[0, 0])

Pair = tuple[str, str | list[str], Layout]
"""Our path, with their name, or with a name for each layer of a stack."""


def module(path: str, names: str | list[str]) -> Iterator[Pair]:
    """A norm, a patch embedding or a linear layer, with its bias."""

    def tensors(kind: str) -> str | list[str]:
        return f"{names}.{kind}" if isinstance(names, str) else [f"{own}.{kind}" for own in names]

    if path.endswith("norm"):
        yield f"{path}/scale", tensors("weight"), SAME
    else:
        layout = CONVOLUTION if path.endswith("patch_embedding") else LINEAR
        yield f"{path}/kernel", tensors("weight"), layout
    yield f"{path}/bias", tensors("bias"), SAME


def from_torch(tensors: Tensors, pairs: Iterable[Pair]) -> Weights:
    """Those of our weights that the tensors have, in float32."""
    flat = {}
    for path, names, layout in pairs:
        if isinstance(names, list):
            if missing := [name for name in names if name not in tensors]:
                raise UdopError(f"the weights lack {missing[0]}")
            flat[path] = np.stack([layout.from_torch(tensors[name]) for name in names])
        elif names in tensors:
            flat[path] = layout.from_torch(tensors[names])
    flat = {path: np.ascontiguousarray(weight, np.float32) for path, weight in flat.items()}
    return traverse_util.unflatten_dict(flat, sep="/")


def to_torch(weights: Weights, pairs: Iterable[Pair]) -> dict[str, np.ndarray]:
    flat = traverse_util.flatten_dict(weights, sep="/")
    tensors: dict[str, np.ndarray] = {}
    for path, names, layout in pairs:
        weight = np.asarray(flat[path])
        layers = zip(names, weight, strict=True) if isinstance(names, list) else [(names, weight)]
        tensors |= {name: np.ascontiguousarray(layout.to_torch(layer)) for name, layer in layers}
    return tensors
