"""Run a model on files. Prints one JSON line for each."""

import argparse
import dataclasses
import json
import sys
from typing import Any

from udop_jax.cli.read import add_source_arguments
from udop_jax.errors import UdopError

_FILES_AT_ONCE = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model folder, a MODEL_DIR, or a Hugging Face model")
    parser.add_argument("files", nargs="+", metavar="file", help="a PDF, an image, or OCR alone")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--tags", action="store_true", help="label every word")
    what.add_argument("--prompt", help="generate text in answer to this")
    add_source_arguments(parser)
    parser.add_argument("--task", help="which tagging task, if the model learnt several")
    parser.add_argument("--max-tokens", type=int, help="of generated text (default: 64)")
    parser.add_argument("--beams", type=int, default=1, help="(default: 1, which is greedy)")
    parser.add_argument("--dtype", choices=["auto", "bfloat16", "float32"], default="auto")


def run(arguments: argparse.Namespace) -> int:
    """A bad file is reported and skipped, and makes the exit status 1."""
    from udop_jax import load, read

    if arguments.ocr and len(arguments.files) > 1:
        raise UdopError("--ocr goes with one file; for several, put NAME.json beside each")
    if (arguments.max_tokens if arguments.tags else arguments.task) is not None:
        raise UdopError("--task goes with --tags, and --max-tokens with --prompt")
    most = 64 if arguments.max_tokens is None else arguments.max_tokens
    model = load(arguments.model, dtype=arguments.dtype)
    status = 0
    for start in range(0, len(arguments.files), _FILES_AT_ONCE):
        files, documents = [], []
        for file in arguments.files[start : start + _FILES_AT_ONCE]:
            try:
                documents.append(read(file, arguments.ocr, language=arguments.language))
                files.append(file)
            except UdopError as error:
                print(f"udop predict: {error}", file=sys.stderr)
                status = 1
        answers: list[Any]
        if arguments.tags:
            key, answers = "words", model.tag(documents, task=arguments.task, beams=arguments.beams)
        else:
            prompt = arguments.prompt
            key, answers = "text", model.generate(documents, prompt, most, beams=arguments.beams)
        for file, answer in zip(files, answers, strict=True):
            print(json.dumps({"file": file, key: answer}, default=dataclasses.asdict), flush=True)
    return status
