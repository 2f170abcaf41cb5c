"""DocBank: pages of arXiv papers, each word labelled from its LaTeX by Li et al. (2020)."""

import itertools
import re
from pathlib import Path

import numpy as np

from udop_jax.datasets.corpus import DEV_NAMES, Corpus, Ocr, Unread
from udop_jax.documents.annotated import Group, Word, annotated_document
from udop_jax.documents.document import Document
from udop_jax.documents.images import load_image
from udop_jax.errors import UdopError, reading

_SCALE = 1000
_DRAWING = re.compile(r"##LT\w+##")


def docbank(folder: Path) -> Corpus:
    texts, images = (
        folder / name if (folder / name).is_dir() else folder
        for name in ("DocBank_500K_txt", "DocBank_500K_ori_img")
    )
    names: dict[str, str] = {}
    for name, split in DEV_NAMES.items():
        for index in sorted({*folder.glob(f"500K_{name}.txt"), *folder.glob(f"*/500K_{name}.txt")}):
            with reading(index, "a list of DocBank's pages"):
                lines = filter(None, map(str.strip, index.read_text("utf-8-sig").splitlines()))
                names |= {re.sub(r"(_ori\.jpg|\.txt)$", "", line): split for line in lines}
    notes = []
    if not names:
        names = {own.name.removesuffix("_ori.jpg"): "train" for own in images.glob("[!.]*_ori.jpg")}
        notes = ["*** NO 500K_train.txt WAS FOUND, SO ALL PAGES ARE IN train. ***"]
    documents = [
        Unread(split, name, _read, (texts / f"{name}.txt", images / f"{name}_ori.jpg"))
        for name, split in sorted(names.items())
    ]
    return Corpus(documents, skips_bad_files=True, notes=notes)


def _read(_: Ocr, text: Path, scan: Path) -> Document:
    """An entity is a run of words with one label. Rules and figures are no words."""
    image, size = load_image(scan)
    with reading(text, "a DocBank annotation"):
        lines = text.read_text("utf-8-sig").split("\n")
        rows = [line.split("\t") for line in lines if line.strip()]
        if any(len(row) != 10 for row in rows):
            raise UdopError("a line does not have DocBank's ten columns")
        scale = np.tile(size, 2) / _SCALE
        words = (row for row in rows if not _DRAWING.fullmatch(row[0]))
        groups = [
            Group(
                label, [Word(row[0], (np.array(row[1:5], float) * scale).tolist()) for row in run]
            )
            for label, run in itertools.groupby(words, lambda row: row[9].strip())
        ]
        return annotated_document(text.stem, groups, image=image)
