"""Datasets in the layouts in which their makers publish them."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

from udop_jax.documents import cord, funsd
from udop_jax.documents.document import Document
from udop_jax.errors import UdopError, unknown


@dataclasses.dataclass(frozen=True)
class DatasetFormat:
    """A folder of JSON files for each split, and how to read one file."""

    folders: Mapping[str, str]
    read: Callable[[Path], Document]

    def files(self, source: Path) -> dict[str, list[Path]]:
        """The files of each split that is present, without the hidden ones that archives leave."""
        found = {
            split: sorted((source / folder).glob("[!.]*.[jJ][sS][oO][nN]"))
            for split, folder in self.folders.items()
        }
        return {split: files for split, files in found.items() if files}


FORMATS = {
    "funsd": DatasetFormat(funsd.SPLITS, funsd.read),
    "cord": DatasetFormat(cord.SPLITS, cord.read),
}


def dataset_format(source: Path, name: str | None = None) -> DatasetFormat | None:
    """The named format, or else the one whose layout `source` has, if any."""
    if name is not None and name.lower() not in FORMATS:
        raise unknown("format", name, FORMATS)
    if not source.is_dir():
        raise UdopError(f"{source}: no such folder")
    candidates = {name: FORMATS[name.lower()]} if name else FORMATS
    for candidate in candidates.values():
        if candidate.files(source):
            return candidate
    if name is None:
        return None
    layouts = (f"{c.folders['train']}/*.json for {key}" for key, c in candidates.items())
    raise UdopError(f"{source}: no documents found; expected {' or '.join(layouts)}")
