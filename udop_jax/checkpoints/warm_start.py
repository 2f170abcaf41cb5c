"""Starting weights: all that fits from another model, and fresh ones for the rest."""

import dataclasses
from collections.abc import Iterable

import jax.numpy as jnp
from flax import traverse_util

from udop_jax.checkpoints.model import Model
from udop_jax.errors import UdopError
from udop_jax.models.protocol import Sharder, Weights
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.udop.weights import initial_weights

_ADDED_TO_TOKENS = (
    "encoder/cell_embedding/",
    "encoder/patch_embedding/",
    "vision_decoder/masked_embedding",
)


@dataclasses.dataclass(frozen=True, eq=False)
class WarmStart:
    """`new` has the paths of the weights that are still as they were drawn."""

    weights: Weights
    new: frozenset[str]
    report: str


def warm_start(
    source: Model, config: UdopConfig, seed: int, sharder: Sharder | None = None
) -> WarmStart:
    """Fresh embeddings take the scale of the loaded tokens', which in T5 is some 20 times ours."""
    for name, theirs in vars(source.manifest.architecture).items():
        ours = getattr(config, name)
        if name != "paper_variant" and None not in (theirs, ours) and theirs != ours:
            raise UdopError(f"its {name} is {theirs}, but MODEL's is {ours}")

    loaded = traverse_util.flatten_dict(source.weights, sep="/")
    weights = traverse_util.flatten_dict(initial_weights(config, seed, sharder), sep="/")
    tokens = loaded["token_embedding"]
    mean, deviation = tokens.mean(axis=0), tokens.std(axis=0)
    new = [path for path in weights if path not in loaded]
    for path, weight in weights.items():
        if path == "token_embedding":
            weights[path] = jnp.vstack([tokens, mean + weight[len(tokens) :] * deviation])
        elif path in loaded:
            weights[path] = loaded[path]
        elif path.startswith(_ADDED_TO_TOKENS):
            weights[path] = weight * deviation
        elif path == "vision_encoder/projection_norm/scale":  # Or it would drown the text's states.
            weights[path] = loaded["encoder/final_norm/scale"].copy()

    used = [path for path in loaded if path in weights]
    added = config.vocabulary_size - len(tokens)
    count = sum(loaded[path].size for path in used)
    report = f"Loaded all {count:,} parameters; none are new."
    if new or added:
        rows = [f"the last {added:,} rows of token_embedding"] * bool(added)
        fresh = ", ".join(groups(new, weights) + rows)
        report = f"Loaded {count:,} parameters: {', '.join(groups(used, weights))}.\nNew: {fresh}."
    if unused := [path for path in loaded if path not in weights]:
        report += f"\nLeft out: {', '.join(groups(unused, loaded))}."
    return WarmStart(traverse_util.unflatten_dict(weights, sep="/"), frozenset(new), report)


def groups(paths: Iterable[str], among: Iterable[str]) -> list[str]:
    """The shortest beginnings of paths that name these weights and no others."""
    chosen = list(paths)
    others = [f"{path}/" for path in set(among).difference(chosen)]

    def shortest(path: str) -> str:
        parts = path.split("/")
        starts = ("/".join(parts[: count + 1]) for count in range(len(parts)))
        return next(s for s in starts if not any(other.startswith(f"{s}/") for other in others))

    return list(dict.fromkeys(map(shortest, chosen)))
