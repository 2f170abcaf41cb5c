"""The whole job in small, on synthetic pages: pretrain, fine-tune, score, export. No download."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("udop-demo"), help="for its results (default: udop-demo)"
    )


def run(arguments: argparse.Namespace) -> None:
    import shlex

    import udop_jax.tasks  # noqa: F401 (registers the Tasks)
    from udop_jax.runner.demo import Demo

    demo = Demo(arguments.out)
    scores = demo.run()
    print(f"Entity F1 on {demo.page_count} unseen pages: {scores['f1']:.3f}")
    print(f"Report: {demo.report}")
    print("Try it:", shlex.join(["udop", "predict", str(demo.model), str(demo.sample), "--tags"]))
