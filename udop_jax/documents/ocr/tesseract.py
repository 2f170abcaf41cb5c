"""Tesseract: its TSV files, and running it."""

import hashlib
import os
import re
import subprocess
from pathlib import Path

from PIL import Image

from udop_jax.documents.images import encoded
from udop_jax.documents.ocr.recognised import Recognised, Word
from udop_jax.errors import UdopError, first_line
from udop_jax.folders import new_file

HEADING = "\t".join(
    "level page_num block_num par_num line_num word_num left top width height conf text".split()
)
DEFAULT_LANGUAGE = "eng"

_PAGE, _WORD = 1, 5
_SHORTEST_LONG_SIDE = 2000  # It misreads small letters, so small pages are enlarged.
_MOST_SECONDS = 300


def parse(text: str) -> list[Recognised]:
    """The text column is not quoted, so a quotation mark is only itself."""
    if 0 < text.rpartition("\n")[2].count("\t") < 11:
        raise UdopError("is cut short")
    pages: list[tuple[list[Word], tuple[float, float]]] = []
    for row in filter(str.strip, text.split("\n")[1:]):
        cells = row.rstrip("\r").split("\t")
        level, _, block, paragraph, line, _, x, y, width, height = map(int, cells[:10])
        if level == _PAGE:
            pages.append(([], (width, height)))
        elif level == _WORD:
            word = "".join(cells[11:12])
            pages[-1][0].append(Word(word, (x, y, x + width, y + height), (block, paragraph, line)))
    return [Recognised(*page) for page in pages]


def recognise(image: Image.Image, language: str, cache: Path | None = None) -> Recognised:
    """With boxes as shares of the page. `language` is Tesseract's, such as `deu+eng`."""
    darkest, lightest = image.convert("L").getextrema()
    if darkest == lightest:
        return Recognised([], (1, 1))
    scale = min(max(_SHORTEST_LONG_SIDE / max(image.size), 1), 3)
    size = round(image.width * scale), round(image.height * scale)
    (page,) = parse(_cached(encoded(image.resize(size, Image.Resampling.BICUBIC)), language, cache))
    shares = [
        word._replace(box=[value / side for value, side in zip(word.box, size * 2, strict=True)])
        for word in page.words
    ]
    return Recognised(shares, (1, 1))


def _cached(image: bytes, language: str, cache: Path | None) -> str:
    if cache is None:
        return _run(image, language)
    name = hashlib.sha256(image + language.encode()).hexdigest()
    file = cache / name[:2] / f"{name}.tsv"
    if not file.exists():
        cache.mkdir(0o700, parents=True, exist_ok=True)  # It holds the pages' text.
        with new_file(file) as partial:
            partial.write_bytes(_run(image, language).encode())
    return file.read_bytes().decode()


def _run(image: bytes, language: str) -> str:
    if not re.fullmatch(r"\w[\w/+]*", language):
        raise UdopError(f"'{language}' is not one of Tesseract's languages, such as eng or deu+eng")
    try:
        result = subprocess.run(
            ["tesseract", "stdin", "stdout", "-l", language, "tsv"],
            input=image,
            capture_output=True,
            timeout=_MOST_SECONDS,
            env=os.environ | {"OMP_THREAD_LIMIT": "1"},  # Its threads cost more than they gain.
        )
    except FileNotFoundError as error:
        raise UdopError(
            "needs OCR, but Tesseract is not installed; "
            "run `apt install tesseract-ocr` or `brew install tesseract`, or give an OCR file"
        ) from error
    except subprocess.TimeoutExpired as error:
        raise UdopError(f"Tesseract took more than {_MOST_SECONDS} s for one page") from error
    messages = result.stderr.decode(errors="replace")
    # With one of several languages missing, it would carry on without that.
    if missing := re.search(r"Failed loading language '(.*?)'", messages):
        package = f"tesseract-ocr-{missing[1].replace('_', '-')}"
        raise UdopError(f"Tesseract has no language '{missing[1]}'; try `apt install {package}`")
    if result.returncode:
        raise UdopError(f"Tesseract failed: {first_line(messages)}")
    return result.stdout.decode()
