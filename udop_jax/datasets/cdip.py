"""Scans from the tobacco industry's archives: IIT-CDIP, and RVL-CDIP, labelled by Harley et al."""

import os
import re
import zlib
from pathlib import Path

from udop_jax.datasets.corpus import VAL_NAMES, Corpus, Unread, read_file
from udop_jax.datasets.folder import documents_in
from udop_jax.documents.labels import RVL_CDIP_CLASSES, Labels
from udop_jax.errors import UdopError, reading
from udop_jax.fields.labelling import Entry

_ONE_VALIDATED_IN = 1000


def _lines(file: Path) -> list[tuple[str, int]]:
    """Each is an image's path, which may have spaces, and the number of its class."""
    with reading(file, "a list of RVL-CDIP's labels"):
        lines = []
        for number, line in enumerate(file.read_text("utf-8-sig").splitlines(), 1):
            found = re.fullmatch(r"\s*(\S.*?)\s+(\d+)\s*", line)
            if found and int(found[2]) < len(RVL_CDIP_CLASSES):
                lines.append((found[1], int(found[2])))
            elif line.strip():
                raise UdopError(f"line {number} is not a path and a class from 0 to 15")
        return lines


def rvl_cdip(folder: Path) -> Corpus:
    entries = [Entry(Labels(name)) for name in RVL_CDIP_CLASSES]
    documents = [
        Unread(split, path, read_file, (folder / "images" / path, entries[number]))
        for name, split in VAL_NAMES.items()
        if (file := folder / "labels" / f"{name}.txt").is_file()
        for path, number in _lines(file)
    ]
    return Corpus(documents, skips_bad_files=True)


def iit_cdip(folder: Path) -> Corpus:
    """RVL-CDIP is drawn from it, so the documents in that one's `held_out` lists are left out."""
    lists = sorted(folder.glob("held_out/*.txt"))
    paths = [Path(path) for file in lists for path, _ in _lines(file)]
    held_out = {name for path in paths for name in (path.parent.name, path.stem)}
    scans = [own for own in documents_in(folder) if own.suffix.lower() in (".tif", ".tiff")]
    documents = [
        Unread(_split(scan), scan.relative_to(folder).as_posix(), read_file, (scan, None))
        for scan in scans
        if held_out.isdisjoint((scan.parent.name, scan.stem))
    ]
    note = (
        f"Left out {len(scans) - len(documents)} scans that held_out/ lists."
        if len(documents) < len(scans)
        else "*** RVL-CDIP'S TEST PAGES MAY BE AMONG THESE. "
        "To leave them out, copy its val.txt and test.txt to held_out/. ***"
    )
    return Corpus(documents, skips_bad_files=True, notes=[note])


def _split(scan: Path) -> str:
    return "train" if zlib.crc32(os.fsencode(scan.stem)) % _ONE_VALIDATED_IN else "validation"
