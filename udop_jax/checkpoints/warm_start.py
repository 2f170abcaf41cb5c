"""Starting weights: all that fits from another model, and fresh ones for the rest."""

import dataclasses
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array

from udop_jax.checkpoints.model import Model
from udop_jax.errors import UdopError
from udop_jax.models.architectures import Architecture, model_type
from udop_jax.models.image_tokenizer import DalleConfig, ImageTokenizerConfig
from udop_jax.models.protocol import Sharder, Weights
from udop_jax.models.weights import initial_weights, weight_shapes
from udop_jax.text.encoder_vocabulary import AnyVocabulary
from udop_jax.text.vocabulary import ADDED_TOKENS

_SIZES = (
    *("width", "heads", "head_size", "feed_forward"),
    *("layers", "encoder_layers", "decoder_layers", "vision_decoder", "vision_encoder"),
)
_NONE_ARE_NEW = "Loaded all {:,} parameters; none are new."
_CHARACTERS = "vision_decoder/character_embedding/table"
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
    source: Model,
    config: Architecture,
    seed: int,
    sharder: Sharder | None = None,
    vocabulary: AnyVocabulary | None = None,
) -> WarmStart:
    """Fresh embeddings take the scale of the loaded tokens', which in T5 is some 20 times ours.

    `vocabulary` is the new model's, if it is not the source's.
    """
    check_sizes(source.manifest.architecture, config)
    loaded = traverse_util.flatten_dict(source.weights, sep="/")
    weights = traverse_util.flatten_dict(initial_weights(config, seed, sharder), sep="/")
    new, rows, deviation = [path for path in weights if path not in loaded], [], 1
    if (tokens := loaded.get("token_embedding")) is not None:
        mean, deviation = tokens.mean(axis=0), tokens.std(axis=0)
        rows = _rows_by_text(source.vocabulary, len(tokens), vocabulary or source.vocabulary)
    for path, weight in weights.items():
        if path == "token_embedding":
            weights[path] = _averaged(tokens, rows, mean + weight / weight.std() * deviation)
        elif path == "text_head/bias" and path in loaded:
            weights[path] = _averaged(loaded[path][:, None], rows, weight[:, None])[:, 0]
        elif path == _CHARACTERS and path in loaded:  # A code point's row is its remainder.
            weights[path] = loaded[path][np.arange(len(weight)) % len(loaded[path])]
        elif path == "text/position_embedding":  # Its first row follows the padding's id.
            firsts = [vars(own)["first_position"] for own in (source.manifest.architecture, config)]
            weights[path] = jnp.roll(loaded[path], firsts[1] - firsts[0], axis=0)
        elif path in loaded:
            if loaded[path].shape != weight.shape:
                raise UdopError(
                    f"its {path} is {loaded[path].shape}, but MODEL's is {weight.shape}"
                )
            weights[path] = loaded[path]
        elif path.startswith(_ADDED_TO_TOKENS):
            weights[path] = weight * deviation
        elif path == "vision_encoder/projection_norm/scale":  # Or it would drown the text's states.
            weights[path] = loaded["encoder/final_norm/scale"].copy()
        elif path.startswith("image/joint_norm/"):  # So that it hardly changes the text at first.
            weights[path] = loaded[path.replace("image/joint_", "text/")].copy()

    used = [path for path in loaded if path in weights]
    added = rows.count([])
    count = sum(loaded[path].size for path in used)
    report = _NONE_ARE_NEW.format(count)
    if new or added:
        fresh = ", ".join(
            groups(new, weights) + [f"{added:,} rows of token_embedding"] * bool(added)
        )
        report = f"Loaded {count:,} parameters: {', '.join(groups(used, weights))}.\nNew: {fresh}."
    if unused := [path for path in loaded if path not in weights]:
        report += f"\nLeft out: {', '.join(groups(unused, loaded))}."
    return WarmStart(traverse_util.unflatten_dict(weights, sep="/"), frozenset(new), report)


def completed(source: Model) -> WarmStart:
    """Draws fresh weights only if some are missing, since that doubles the memory."""
    config = source.manifest.architecture
    shapes = [jax.tree.map(np.shape, own) for own in (source.weights, weight_shapes(config))]
    if shapes[0] != shapes[1]:
        return warm_start(source, config, seed=0)
    count = sum(weight.size for weight in jax.tree.leaves(source.weights))
    return WarmStart(source.weights, frozenset(), _NONE_ARE_NEW.format(count))


def check_sizes(source: Architecture, config: Architecture) -> None:
    if type(source) is not type(config):
        hint = "; give it as IMAGE_TOKENIZER" * isinstance(
            source, ImageTokenizerConfig | DalleConfig
        )
        raise UdopError(
            f"its type is {model_type(source)}, but MODEL's is {model_type(config)}{hint}"
        )
    for name in _SIZES:
        theirs, ours = (getattr(own, name, None) for own in (source, config))
        if None not in (theirs, ours) and theirs != ours:
            raise UdopError(f"its {name} is {theirs}, but MODEL's is {ours}")


def _rows_by_text(old: AnyVocabulary, trained: int, new: AnyVocabulary) -> list[list[int]]:
    """For each new token, the old one with its text, or else those that spell it, or none."""
    places = {text: place for place, text in enumerate(old.tokens[:trained])}

    def rows(text: str) -> list[int]:
        if text in places:
            return [places[text]]
        spelt = old.encode_words([text.replace("▁", " ")])[0]
        if not text.startswith("▁") and old.tokens[spelt[0]] == "▁":
            spelt = spelt[1:]
        return spelt if text not in ADDED_TOKENS and old.unknown not in spelt else []

    return list(map(rows, new.tokens))


def _averaged(table: Array, rows: list[list[int]], otherwise: Array) -> Array:
    counts = np.array(list(map(len, rows)))
    chosen, owners = np.concatenate(rows).astype(int), np.arange(len(rows)).repeat(counts)
    sums = jnp.zeros_like(otherwise).at[owners].add(table[chosen])
    return jnp.where(counts[:, None] > 0, sums / counts.clip(1)[:, None], otherwise)


def groups(paths: Iterable[str], among: Iterable[str]) -> list[str]:
    """The shortest beginnings of paths that name these weights and no others."""
    chosen = list(paths)
    others = [f"{path}/" for path in set(among).difference(chosen)]

    def shortest(path: str) -> str:
        parts = path.split("/")
        starts = ("/".join(parts[: count + 1]) for count in range(len(parts)))
        return next(s for s in starts if not any(other.startswith(f"{s}/") for other in others))

    return list(dict.fromkeys(map(shortest, chosen)))
