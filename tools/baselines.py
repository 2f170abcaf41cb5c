"""Compares a pretrained model's held-out losses with those of models that ignore their input.

    python tools/baselines.py MODEL funsd_pretrain:test cord_pretrain:validation

For text that is a unigram model of the Task's training targets, and for pixels their mean.
"""

import argparse
from collections.abc import Iterable

import numpy as np
import seqio

from udop_jax import tasks
from udop_jax.documents.images import square_pixels
from udop_jax.inference.engine import Engine, open_engine
from udop_jax.layers.mode import Mode
from udop_jax.layers.patches import normalised, patchify
from udop_jax.objectives.example import Example
from udop_jax.runner import image_codes, registry
from udop_jax.runner.evaluation import Evaluation

TRAINING_EXAMPLES = 2000


def unigram_loss(seen: np.ndarray, unseen: np.ndarray, size: int) -> float:
    """With whichever additive smoothing suits the held-out targets best, to be fair to it."""
    counts = np.bincount(seen, minlength=size)
    return min(
        -np.log((counts[unseen] + extra) / (len(seen) + extra * size)).mean()
        for extra in np.geomspace(1e-4, 1, 17)
    )


def mean_pixel_loss(train: Iterable[Example], held_out: Iterable[Example], size: int) -> float:
    def masked(example: Example) -> np.ndarray:
        pixels = square_pixels(example.image or b"", size)[None]
        return normalised(patchify(pixels))[0, example.masked_patches].reshape(-1, 3)

    mean = np.mean([masked(example).mean(axis=0) for example in train], axis=0)
    return float(np.mean([np.square(masked(example) - mean).mean() for example in held_out]))


def baseline(engine: Engine, task: registry.Task, split: str) -> float:
    manifest = engine.model.manifest
    train = registry.examples(task, "train", manifest.lengths, False, TRAINING_EXAMPLES)
    held_out = registry.examples(task, split, manifest.lengths, False)
    if registry.needs_images(task):
        return mean_pixel_loss(train, held_out, manifest.image_size or 0)
    seen, unseen = (np.concatenate([e.targets for e in each]) for each in (train, held_out))
    return unigram_loss(seen, unseen, len(engine.model.vocabulary))


def constant_guesses(engine: Engine, task: registry.Task, split: str) -> dict[str, float]:
    """For each of LayoutLMv3's losses: a unigram model's, and the commonest label's accuracy."""
    config, lengths = engine.model.manifest.architecture, engine.model.manifest.lengths
    train = list(registry.examples(task, "train", lengths, False, TRAINING_EXAMPLES))
    sides, result = (train, list(registry.examples(task, split, lengths, False))), {}
    for name, labels, size in [
        ("text", "hidden_tokens", config.vocabulary_size),
        ("image", "image_codes", config.image_codes),
        ("alignment", "alignments", 2),
    ]:
        seen, unseen = (np.concatenate([getattr(e, labels) for e in own]) for own in sides)
        seen, unseen = seen[seen >= 0], unseen[unseen >= 0]
        if len(unseen):
            result[f"{name}_loss"] = unigram_loss(seen, unseen, size)
            result[f"{name}_accuracy"] = np.bincount(unseen).max() / len(unseen)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("splits", nargs="+", metavar="MIXTURE:SPLIT")
    parser.add_argument("--image-size", type=int, help="(default: the model's)")
    parser.add_argument("--image-tokenizer", help="for LayoutLMv3")
    parser.add_argument("--tfds_data_dir")
    arguments = parser.parse_args()
    seqio.set_tfds_data_dir_override(arguments.tfds_data_dir)
    tasks.add_prepared_tasks()
    engine = open_engine(arguments.model, Mode(), arguments.image_size, {})
    tasks.use_vocabulary(engine.model.vocabulary)

    print("| Task | Split | Model | Baseline |\n|---|---|---|---|")
    for mixture, split in (each.split(":", 1) for each in arguments.splits):
        for task in registry.tasks_with_split(mixture, split):
            image_codes.provide(
                task.name,
                ["train", split],
                arguments.image_tokenizer,
                engine.model.manifest,
                engine.mode,
            )
            ours = Evaluation(engine, task, split, beams=1, use_cached=False).losses()
            if len(ours) > 1:
                theirs = constant_guesses(engine, task, split)
            else:
                theirs = {"loss": baseline(engine, task, split)}
            for name, value in theirs.items():
                print(
                    f"| `{task.name}` {name} | {split} | {ours[name]:.3f} | {value:.3f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
