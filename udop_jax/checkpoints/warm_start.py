"""Starting weights: all that fits from another model, and fresh ones for the rest."""

import dataclasses

import numpy as np
from flax import traverse_util

from udop_jax.checkpoints.model import Model
from udop_jax.errors import UdopError
from udop_jax.models.protocol import Weights
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.udop.model import initial_weights

_ADDED_TO_TOKENS = ("encoder/cell_embedding/", "encoder/patch_embedding/")


@dataclasses.dataclass(frozen=True, eq=False)
class WarmStart:
    weights: Weights
    report: str


def warm_start(source: Model, config: UdopConfig, seed: int) -> WarmStart:
    """Fresh embeddings take the scale of the loaded tokens', which in T5 is some 20 times ours."""
    theirs = dataclasses.replace(source.manifest.architecture, paper_variant=config.paper_variant)
    for name, value in dataclasses.asdict(theirs).items():
        if value != getattr(config, name):
            raise UdopError(f"its {name} is {value}, but MODEL's is {getattr(config, name)}")

    loaded = traverse_util.flatten_dict(source.weights, sep="/")
    weights = traverse_util.flatten_dict(initial_weights(config, seed), sep="/")
    tokens = np.asarray(loaded["token_embedding"])
    mean, deviation = tokens.mean(axis=0), tokens.std(axis=0)
    new = [path for path in weights if path not in loaded]
    for path, weight in weights.items():
        if path == "token_embedding":
            weights[path] = np.vstack(
                [tokens, mean + deviation * np.asarray(weight)[len(tokens) :]]
            )
        elif path in loaded:
            weights[path] = loaded[path]
        elif path.startswith(_ADDED_TO_TOKENS):
            weights[path] = weight * deviation

    used = [path for path in loaded if path in weights]
    if added := config.vocabulary_size - len(tokens):
        new.append(f"the last {added:,} rows of token_embedding")
    count = sum(loaded[path].size for path in used)
    report = f"Loaded all {count:,} parameters; none are new."
    if new:
        report = f"Loaded {count:,} parameters: {_groups(used)}.\nNew: {', '.join(new)}."
    if unused := [path for path in loaded if path not in weights]:
        report += f"\nLeft out: {', '.join(unused)}."
    return WarmStart(traverse_util.unflatten_dict(weights, sep="/"), report)


def _groups(paths: list[str]) -> str:
    return ", ".join(dict.fromkeys("/".join(path.split("/")[:2]) for path in paths))
