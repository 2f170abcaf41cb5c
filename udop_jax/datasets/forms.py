"""Datasets whose words are labelled in groups: FUNSD, CORD, and XFUND, by Xu et al. (2022)."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from udop_jax.datasets.corpus import Corpus, Ocr, Unread
from udop_jax.documents import cord, funsd
from udop_jax.documents.document import Document
from udop_jax.errors import reading


def _read(_: Ocr, reader: Callable[[Path], Document], path: Path) -> Document:
    return reader(path)


def _by_folder(
    source: Path, folders: Mapping[str, str], reader: Callable[[Path], Document]
) -> Corpus:
    """Without the hidden files that archives leave."""
    return Corpus(
        [
            Unread(split, file.stem, _read, (reader, file))
            for split, folder in folders.items()
            for file in sorted((source / folder).glob("[!.]*.[jJ][sS][oO][nN]"))
        ]
    )


def funsd_forms(folder: Path) -> Corpus:
    return _by_folder(folder, funsd.SPLITS, funsd.read)


def cord_receipts(folder: Path) -> Corpus:
    return _by_folder(folder, cord.SPLITS, cord.read)


def xfund(folder: Path) -> Corpus:
    """Of all the languages that are in the folder."""
    documents = []
    for suffix, split in (("train", "train"), ("val", "validation")):
        for file in sorted(folder.glob(f"[!.]*.{suffix}.json")):
            with reading(file, "an XFUND annotation"):
                for form in json.loads(file.read_bytes())["documents"]:
                    places = (own / form["img"]["fname"] for own in (folder / file.stem, folder))
                    image = next(filter(Path.is_file, places), None)
                    documents.append(Unread(split, form["id"], _read_xfund, (file, form, image)))
    return Corpus(documents)


def _read_xfund(_: Ocr, file: Path, form: dict[str, Any], image: Path | None) -> Document:
    with reading(f"{file}: {form['id']}", "an XFUND annotation"):
        size = form["img"]["width"], form["img"]["height"]
        return funsd.parse(form["id"], {"form": form["document"]}, image, size)
