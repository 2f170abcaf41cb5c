"""Convert a model to or from PyTorch's transformers; the source decides which."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a model folder or MODEL_DIR; a Hugging Face folder or name")
    parser.add_argument("destination", type=Path, help="a new or empty folder")


def run(arguments: argparse.Namespace) -> None:
    from udop_jax.checkpoints.sources import convert

    print(convert(arguments.source, arguments.destination), file=sys.stderr)
