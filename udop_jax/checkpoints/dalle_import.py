"""Opens DALL-E's encoder from the safetensors of transformers' `FlavaImageCodebook`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.checkpoints.tensors import check_shapes, read_tensors
from udop_jax.checkpoints.torch_names import CONVOLUTION, SAME, Pair, from_torch
from udop_jax.errors import UdopError, reading
from udop_jax.models.image_tokenizer import IMAGE_SIZE, DalleConfig
from udop_jax.models.image_tokenizer.dalle import GROUPS, RESIDUAL_SIDES
from udop_jax.objectives.example import Lengths
from udop_jax.text.vocabulary import Vocabulary

MODEL_TYPES = ("flava_image_codebook",)


def manifest(config: dict[str, Any]) -> Manifest:
    if (config.get("num_groups", GROUPS), config.get("input_channels", 3)) != (GROUPS, 3):
        raise UdopError(f"DALL-E's encoder has {GROUPS} groups and 3 input channels")
    names = {
        "hidden_size": "width",
        "num_blocks_per_group": "blocks_in_a_group",
        "vocab_size": "image_codes",
    }
    sizes = {ours: config[theirs] for theirs, ours in names.items() if theirs in config}
    return Manifest(DalleConfig(**sizes), IMAGE_SIZE, Lengths())


def model(folder: Path, _: dict[str, Any], own: Manifest) -> Model:
    assert isinstance(own.architecture, DalleConfig)
    tensors = read_tensors(folder)
    with reading(folder, "a model's weights"):
        weights = from_torch(tensors, _pairs(own.architecture))
        check_shapes(weights, own.architecture)
    return Model(own, Vocabulary.blank(), weights)


def _pairs(config: DalleConfig) -> Iterator[Pair]:
    modules = {"input": "input", "output": "output.conv"}
    for group in range(1, GROUPS + 1):
        for block in range(1, config.blocks_in_a_group + 1):
            ours, theirs = f"blocks/block_{group}_{block}", f"group_{group}.group.block_{block}"
            modules[f"{ours}/shortcut"] = f"{theirs}.id_path"
            for number in range(1, len(RESIDUAL_SIDES) + 1):
                modules[f"{ours}/residual/conv_{number}"] = f"{theirs}.res_path.path.conv_{number}"
    for ours, theirs in modules.items():
        yield f"{ours}/kernel", f"blocks.{theirs}.weight", CONVOLUTION
        yield f"{ours}/bias", f"blocks.{theirs}.bias", SAME
