"""Print a document's words and their boxes, as JSON."""

import argparse
from pathlib import Path


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ocr", type=Path, help="the file's OCR (default: any beside it, by name)")
    add_language(parser)


def add_language(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--language", default="eng", help="Tesseract's, where it is needed (default: eng)"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a PDF, an image, or an OCR file alone")
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from udop_jax import read
    from udop_jax.documents.ocr.own import as_json

    print(as_json(read(arguments.file, arguments.ocr, language=arguments.language).pages))
