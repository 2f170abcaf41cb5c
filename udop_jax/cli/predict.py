"""Run a model on files and folders. Prints one JSON line for each file, or CSV."""

import argparse
import dataclasses
import itertools
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from udop_jax.cli.read import add_source_arguments
from udop_jax.errors import UdopError

if TYPE_CHECKING:
    from udop_jax import Document, Predictor

_FILES_AT_ONCE, _PAGES_AT_ONCE, _BYTES_AT_ONCE = 64, 256, 2**28


class _Once(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"give {flag} only once; in Python, one model answers many")
        setattr(namespace, self.dest, value)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model folder, a MODEL_DIR, or a Hugging Face model")
    parser.add_argument("files", nargs="+", metavar="file", help="a PDF, image, OCR file or folder")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--fields", action="store_true", help="extract the fields that it learnt")
    what.add_argument("--ask", action=_Once, metavar="QUESTION", help="answer a question")
    what.add_argument("--classify", action="store_true", help="choose one of its classes")
    what.add_argument(
        "--verify", action=_Once, metavar="STATEMENT", help="say whether the document entails it"
    )
    what.add_argument(
        "--locate", action=_Once, metavar="NAME", help="find the regions of a kind, such as table"
    )
    what.add_argument("--key", action=_Once, help="give the values of one key that it learnt")
    what.add_argument(
        "--find", action=_Once, metavar="TEXT", help="give these words' label and boxes"
    )
    what.add_argument("--tags", action="store_true", help="label every word")
    what.add_argument("--prompt", action=_Once, help="generate text in answer to this")
    add_source_arguments(parser)
    parser.add_argument("--csv", action="store_true", help="with --fields or --ask: print CSV")
    parser.add_argument("--html", type=Path, metavar="OUT", help="likewise: also write a report")
    parser.add_argument("--task", help="which Task, if the model learnt several of the kind")
    parser.add_argument("--max-tokens", type=int, help="of generated text (default: 64)")
    parser.add_argument("--beams", type=int, default=1, help="(default: 1, which is greedy)")
    parser.add_argument("--dtype", choices=["auto", "bfloat16", "float32"], default="auto")


def run(arguments: argparse.Namespace) -> int:
    """A bad file is reported and skipped, and makes the exit status 1."""
    from udop_jax import load
    from udop_jax.reports.fields import FieldReport
    from udop_jax.reports.table import CsvPrinter

    generates = arguments.prompt is not None
    if arguments.ocr and (len(arguments.files) > 1 or Path(arguments.files[0]).is_dir()):
        raise UdopError("--ocr goes with one file; for several, put NAME.json beside each")
    if (arguments.task if generates else arguments.max_tokens) is not None:
        raise UdopError("--max-tokens goes with --prompt, and --task with the others")
    if (arguments.csv or arguments.html) and not (arguments.fields or arguments.ask is not None):
        raise UdopError("--csv and --html go with --fields or --ask")
    model, errors, table = load(arguments.model, dtype=arguments.dtype), list[str](), CsvPrinter()
    _answers(model, [], arguments)  # Fails now if the model cannot do this.
    documents, report = _documents(arguments, errors), FieldReport()
    while chunk := list(_chunk(documents)):
        key, answers = _answers(model, [document for _, document in chunk], arguments)
        for (file, document), answer in zip(chunk, answers, strict=True):
            fields = answer if arguments.fields else {key: answer}
            if arguments.html:
                report.add(file, document, fields)
            if arguments.csv:
                table.print(file, fields)
            else:
                row = vars(answer) if key == "label" else {key: answer}
                print(json.dumps({"file": file, **row}, default=dataclasses.asdict))
        sys.stdout.flush()
    if arguments.html:
        report.write(arguments.html)
    return int(bool(errors))


def _chunk(documents: Iterator[tuple[str, "Document"]]) -> Iterator[tuple[str, "Document"]]:
    """Enough of them to fill batches, and few enough to hold in memory."""
    pages = size = 0
    for file, document in itertools.islice(documents, _FILES_AT_ONCE):
        yield file, document
        pages, size = pages + len(document.pages), size + Path(file).stat().st_size
        if pages >= _PAGES_AT_ONCE or size >= _BYTES_AT_ONCE:
            return


def _documents(
    arguments: argparse.Namespace, errors: list[str]
) -> Iterator[tuple[str, "Document"]]:
    from udop_jax.datasets.folder import documents_in
    from udop_jax.documents.files import NotOcrError, read

    def report(error: object) -> None:
        errors.append(str(error))
        print(f"udop predict: {error}", file=sys.stderr)

    for given in arguments.files:
        is_folder = Path(given).is_dir()
        files = list(map(str, documents_in(Path(given)))) if is_folder else [given]
        if not files:
            report(f"{given}: no PDFs, images or OCR files in it")
        for file in files:
            try:
                yield file, read(file, arguments.ocr, language=arguments.language)
            except UdopError as error:
                if not (is_folder and isinstance(error, NotOcrError)):
                    report(error)


def _answers(
    model: "Predictor", documents: list["Document"], arguments: argparse.Namespace
) -> tuple[str, list[Any]]:
    methods: dict[str, tuple[str, Callable[..., Any]]] = {
        "fields": ("fields", model.extract),
        "tags": ("words", model.tag),
        "ask": ("answer", model.ask),
        "classify": ("label", model.classify),
        "verify": ("label", model.verify),
        "locate": ("regions", model.locate),
        "key": ("values", model.values),
        "find": ("found", model.find),
    }
    for flag, (key, method) in methods.items():
        if (given := getattr(arguments, flag)) not in (None, False):
            subject = [given] * isinstance(given, str)
            return key, method(documents, *subject, task=arguments.task, beams=arguments.beams)
    most = 64 if arguments.max_tokens is None else arguments.max_tokens
    return "text", model.generate(documents, arguments.prompt, most, beams=arguments.beams)
