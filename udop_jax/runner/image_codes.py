"""Each page's image codes, worked out once for a dataset and a tokenizer, and kept in the cache."""

import dataclasses
import functools
import hashlib
import itertools
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import jax
import numpy as np
from tqdm import tqdm

from udop_jax.documents.document import Document
from udop_jax.documents.patches import DEFAULT_IMAGE_SIZE, patch_count
from udop_jax.folders import new_file, own_cache
from udop_jax.inference.engine import Engine
from udop_jax.inference.predictor import open_engine
from udop_jax.layers.mode import Mode
from udop_jax.objectives.encoder.pretraining import Pretraining
from udop_jax.objectives.pictures import PageImages
from udop_jax.runner import hosts, partitioning, registry
from udop_jax.runner.jobs import TaskChoice

_ROW = np.dtype([("page", "<u8"), ("codes", "<u2", patch_count(DEFAULT_IMAGE_SIZE))])

_log = logging.getLogger(__name__)


def _key(document: Document, page: int) -> int:
    """Names repeat from split to split, so the words count too."""
    own = ascii((document.name, page, document.pages[page].words)).encode()
    return int.from_bytes(hashlib.sha256(own).digest()[:8])


class _Table:
    """One split's. Only its keys are held in memory."""

    def __init__(self, file: Path) -> None:
        self._rows = np.memmap(file, _ROW, "r") if file.stat().st_size else np.zeros(0, _ROW)
        self._order = np.argsort(self._rows["page"])
        self._keys = self._rows["page"][self._order]

    def get(self, key: int) -> np.ndarray | None:
        place = self._keys.searchsorted(np.uint64(key))
        is_here = place < len(self._keys) and self._keys[place] == key
        return self._rows[self._order[place]]["codes"] if is_here else None


def _with_codes(tables: list[_Table], document: Document) -> Document:
    def codes(page: int) -> np.ndarray | None:
        found = (table.get(_key(document, page)) for table in tables)
        return next((own for own in found if own is not None), None)

    pages = (dataclasses.replace(own, image_codes=codes(n)) for n, own in enumerate(document.pages))
    return dataclasses.replace(document, pages=tuple(pages))


def provide(choice: TaskChoice, splits: Iterable[str], tokenizer: str | None, mode: Mode) -> None:
    """From now on, the pages of the Tasks that predict codes have them. All hosts must call it."""
    tasks = [
        task
        for task in registry.tasks(choice)
        if isinstance(objective := getattr(task, "objective", None), Pretraining)
        and objective.image_rate
    ]
    if not (tasks and tokenizer):
        return
    placement = partitioning.for_inference(mode.placement)
    sharder = functools.partial(partitioning.shardings, placement)
    engine = open_engine(
        tokenizer, dataclasses.replace(mode, placement=placement), None, {}, sharder
    )
    weights = hashlib.sha256()
    for weight in jax.tree.leaves(placement.put_whole(engine.model.weights)):
        weights.update(np.asarray(weight).tobytes())
    for task in tasks:
        tables = []
        for split in (own for own in dict.fromkeys(splits) if own in task.splits):
            name = hashlib.sha256(
                f"{weights.hexdigest()} {task.source.fingerprint} {split}".encode()
            )
            file = own_cache("image_codes") / name.hexdigest()[:32]
            if hosts.anywhere(not file.exists()):
                _log.info("Tokenizing the images of %s, split %s, once.", task.name, split)
                _write(engine, task.source.documents(split), file)
            tables.append(_Table(file))
        task.source.annotate = functools.partial(_with_codes, tables)


def _write(engine: Engine, documents: Iterator[Document], file: Path) -> None:
    shown = tqdm(documents, unit=" documents", disable=None if hosts.is_primary() else True)
    pages = ((_key(own, each.page), each) for own in shown for each in PageImages()(own))
    with new_file(file) as partial, partial.open("wb") as rows:
        while chunk := list(itertools.islice(pages, engine.chunk_size)):
            keys, examples = zip(*chunk, strict=True)
            rows.write(
                np.array(list(zip(keys, engine.predict(examples), strict=True)), _ROW).tobytes()
            )
