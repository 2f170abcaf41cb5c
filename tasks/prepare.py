"""Writes documents as a TFDS dataset."""

import dataclasses
import hashlib
import itertools
import json
import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core import shuffle

from udop_jax.documents.document import Document
from udop_jax.errors import UdopError
from udop_jax.fields.field import Field
from udop_jax.folders import location, work_folder
from udop_jax.tasks import records
from udop_jax.tasks.sources import DESCRIPTION, DRAWN, dataset_folder

# TFDS would hold a gigabyte of documents before it began to use the disk.
shuffle.MAX_MEM_BUFFER_SIZE = 2**25


def prepare(
    name: str,
    splits: Mapping[str, Iterable[Document]],
    fields: Callable[[], Sequence[Field]] = tuple,
) -> dict[str, int]:
    """Stores the splits in the TFDS data folder, and returns their sizes.

    An earlier dataset of ours by this name is replaced, but only once the new one is whole.
    `fields` is asked when all the documents have been read.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name in DRAWN:
        raise UdopError(
            f"'{name}' cannot name a dataset: use a-z, then a-z, 0-9 or _, "
            f"and not {' or '.join(DRAWN)}"
        )
    folder = dataset_folder(name)
    if folder.exists() and not (folder / DESCRIPTION).exists():
        raise UdopError(f"{folder}: holds a dataset that udop did not prepare; choose another name")
    labels: set[str] = set()
    with_images: set[str] = set()
    digest = hashlib.sha256()

    def keyed(split: str, documents: Iterable[Document]) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, document in enumerate(documents):
            labels.update(entity.label for entity in document.entities if entity.label)
            with_images.update(split for page in document.pages if page.image is not None)
            record = records.to_record(document)
            digest.update(pickle.dumps(record, protocol=5))
            yield number, record

    # TFDS cannot write a split without documents, as one is whose files were all skipped.
    filled = {}
    for split, documents in splits.items():
        remaining = iter(documents)
        if first := next(remaining, None):
            filled[split] = keyed(split, itertools.chain([first], remaining))
    if not filled:
        raise UdopError("no document could be read")

    with work_folder(folder.parent) as work:
        builder = tfds.dataset_builders.AdhocBuilder(
            name=name,
            version=records.VERSION,
            features=records.FEATURES,
            split_datasets=filled,
            data_dir=work,
            description="Documents with words and boxes, prepared by udop-jax.",
        )
        # TFDS would stop to ask a cloud bucket whether it has a dataset of this name.
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        try:
            builder.download_and_prepare(download_config=config)
        except RuntimeError as error:
            raise error.__cause__ if isinstance(error.__cause__, UdopError) else error from None
        built = location(builder.data_dir)
        description = {
            "labels": sorted(labels),
            "fields": list(map(dataclasses.asdict, fields())),
            "splits_with_images": sorted(with_images),
            "fingerprint": digest.hexdigest()[:16],
        }
        (built / DESCRIPTION).write_text(json.dumps(description, indent=2))
        folder.parent.mkdir(exist_ok=True)
        if folder.exists():
            folder.rename(work / "replaced")
        built.rename(folder)
    return {split: builder.info.splits[split].num_examples for split in filled}
