"""The files of weights in a Hugging Face folder."""

from collections.abc import Container, Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax import traverse_util

from udop_jax.errors import UdopError, first_line
from udop_jax.folders import new_folder
from udop_jax.models.architectures import Architecture
from udop_jax.models.protocol import Weights
from udop_jax.models.weights import weight_shapes

WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
MANIFEST_KEY = "udop_jax"
"""Where an exported `config.json` keeps the manifest. transformers carries it along."""


def read_tensors(folder: Path) -> dict[str, np.ndarray]:
    files = next(filter(None, (sorted(folder.glob(pattern)) for pattern in WEIGHT_PATTERNS)), None)
    if not files:
        raise UdopError(
            f"{folder}: has no weights, neither model.safetensors nor pytorch_model.bin"
        )
    return {name: tensor for file in files for name, tensor in read_file(file).items()}


def read_file(file: Path) -> dict[str, np.ndarray]:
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


def check_shapes(
    weights: Weights, architecture: Architecture, only: Container[str] | None = None
) -> None:
    """Of all the architecture's weights, or `only` of those with these paths."""
    found = traverse_util.flatten_dict(weights, sep="/")
    for path, expected in traverse_util.flatten_dict(weight_shapes(architecture), sep="/").items():
        if only is not None and path not in only:
            continue
        if path not in found:
            raise UdopError(f"the weights lack {path}")
        if found[path].shape != expected.shape:
            raise UdopError(
                f"{path} has shape {found[path].shape}, "
                f"but the config and the vocabulary need {expected.shape}"
            )


def write_folder(
    destination: Path, files: Mapping[str, bytes], tensors: Mapping[str, Mapping[str, np.ndarray]]
) -> None:
    with new_folder(destination) as folder:
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        for name, own in tensors.items():
            arrays = {key: np.ascontiguousarray(array) for key, array in own.items()}
            safetensors.numpy.save_file(arrays, folder / name, {"format": "pt"})
            (folder / name).chmod((folder / "config.json").stat().st_mode)
