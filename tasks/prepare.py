"""Writes documents as a TFDS dataset."""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from udop_jax.documents.document import Document
from udop_jax.errors import UdopError
from udop_jax.tasks import records
from udop_jax.tasks.sources import DESCRIPTION, SYNTHETIC, dataset_folder


def prepare(name: str, splits: Mapping[str, Iterable[Document]]) -> dict[str, int]:
    """Stores the splits in the TFDS data folder, and returns their sizes.

    An earlier dataset of ours by this name is replaced, but only once the new one is whole.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name == SYNTHETIC:
        raise UdopError(
            f"'{name}' cannot name a dataset: use a-z, then a-z, 0-9 or _, and not '{SYNTHETIC}'"
        )
    folder = dataset_folder(name)
    if folder.exists() and not (folder / DESCRIPTION).exists():
        raise UdopError(f"{folder}: holds a dataset that udop did not prepare; choose another name")
    labels: set[str] = set()

    def keyed(documents: Iterable[Document]) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, document in enumerate(documents):
            labels.update(entity.label for entity in document.entities if entity.label)
            yield number, records.to_record(document)

    data_dir = folder.parent.parent
    data_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=data_dir) as work:
        builder = tfds.dataset_builders.AdhocBuilder(
            name=name,
            version=records.VERSION,
            features=records.FEATURES,
            split_datasets={split: keyed(documents) for split, documents in splits.items()},
            data_dir=work,
            description="Documents with words and boxes, prepared by udop-jax.",
        )
        # TFDS would stop to ask a cloud bucket whether it has a dataset of this name.
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        try:
            builder.download_and_prepare(download_config=config)
        except RuntimeError as error:
            raise error.__cause__ if isinstance(error.__cause__, UdopError) else error from None
        built = Path(builder.data_dir)
        (built / DESCRIPTION).write_text(json.dumps({"labels": sorted(labels)}, indent=2))
        folder.parent.mkdir(exist_ok=True)
        if folder.exists():
            folder.rename(Path(work, "replaced"))
        built.rename(folder)
    return {split: builder.info.splits[split].num_examples for split in splits}
