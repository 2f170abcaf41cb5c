"""Does pretraining help? Fine-tunes on 20 labelled pages, with and without it, for three seeds.

    python tools/pretraining_study.py synthetic PRETRAINED_MODEL --out runs/study

Each seed has its own 20 pages, and both sides get the same pages, vocabulary and settings.
The same command resumes; another model needs another --out.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

PAGES, SEEDS = 20, range(3)
SHARED = {"BATCH_SIZE": 4, "LENGTH_BUCKETS": 2, "BEST_METRIC": None, "EVAL_STEPS": 1}


class Corpus(NamedTuple):
    experiment: str
    settings: dict[str, object]
    without: dict[str, object]
    """How the side without pretraining starts, where the experiment does not say."""


CORPORA = {
    "synthetic": Corpus(
        "experiments/tiny.gin",
        {"MIXTURE_OR_TASK_NAME": "synthetic_tagging", "EVAL_SPLIT": "test", "TRAIN_STEPS": 200},
        {"INITIAL_CHECKPOINT_PATH": None},
    ),
    "cord": Corpus(
        "experiments/cord_small.gin",
        {"MIXTURE_OR_TASK_NAME": "cord_tagging", "TRAIN_STEPS": 100},
        {},
    ),
}


def f1(corpus: Corpus, model_dir: Path, macros: dict[str, object]) -> float:
    """Of the last step: with so few labels, there are none to spare for choosing another."""
    macros = SHARED | corpus.settings | macros | {"MODEL_DIR": str(model_dir)}
    macros["EVAL_PERIOD"] = macros["TRAIN_STEPS"]
    flags = [f"--gin.{name}={value!r}" for name, value in macros.items()]
    command = [sys.executable, "-m", "udop_jax", "train", f"--gin_file={corpus.experiment}"]
    subprocess.run([*command, *flags], check=True)
    (scores,) = model_dir.glob("inference_eval/*-metrics.jsonl")
    return float(json.loads(scores.read_text())["f1"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", choices=CORPORA)
    parser.add_argument("pretrained", help="a model that has seen no labels")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    corpus = CORPORA[arguments.corpus]
    sides = {"without": corpus.without, "with": {"INITIAL_CHECKPOINT_PATH": arguments.pretrained}}

    source, record = str(Path(arguments.pretrained).resolve()), arguments.out / "pretrained.txt"
    if record.exists() and record.read_text() != source:
        parser.error(f"{arguments.out} holds the study of {record.read_text()}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    record.write_text(source)

    for side, start in sides.items():
        scores = []
        for seed in SEEDS:
            own = {"RANDOM_SEED": seed, "VOCABULARY": arguments.pretrained}
            own["TRAIN_SPLIT"] = f"train[{seed * PAGES}:{(seed + 1) * PAGES}]"
            model_dir = arguments.out / f"{arguments.corpus}-{side}-{seed}"
            scores.append(f1(corpus, model_dir, start | own))
        each = ", ".join(f"{score:.3f}" for score in scores)
        mean = statistics.mean(scores)
        print(f"| {arguments.corpus} | {side} | {each} | {mean:.3f} |", flush=True)


if __name__ == "__main__":
    main()
