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

from udop_jax.checkpoints.model import Manifest
from udop_jax.checkpoints.sources import open_model
from udop_jax.documents.document import Document
from udop_jax.documents.images import PageImage, encoded
from udop_jax.documents.patches import DEFAULT_IMAGE_SIZE, patch_count
from udop_jax.errors import UdopError
from udop_jax.folders import new_file, own_cache
from udop_jax.inference.engine import Engine
from udop_jax.inference.predictor import open_engine
from udop_jax.layers.mode import Mode
from udop_jax.models.architectures import model_type
from udop_jax.models.image_tokenizer import DalleConfig, ImageTokenizerConfig
from udop_jax.objectives.encoder.pretraining import Pretraining
from udop_jax.objectives.pictures import PageImages
from udop_jax.runner import hosts, partitioning, registry
from udop_jax.runner.jobs import TaskChoice

_ROW = np.dtype([("page", "<u8"), ("codes", "<u2", patch_count(DEFAULT_IMAGE_SIZE))])

_log = logging.getLogger(__name__)


def identity(tokenizer: str) -> tuple[int, str]:
    """Its number of codes, and a digest of its weights."""
    model, digest = open_model(tokenizer), hashlib.sha256()
    config = model.manifest.architecture
    if not isinstance(config, ImageTokenizerConfig | DalleConfig):
        raise UdopError(f"{tokenizer}: a {model_type(config)} model, not an image tokenizer")
    for weight in jax.tree.leaves(model.weights):
        digest.update(np.asarray(weight).tobytes())
    return config.image_codes, digest.hexdigest()[:16]


def _key(image: PageImage | None) -> int:
    return int.from_bytes(hashlib.sha256(encoded(image)).digest()[:8])


class _Table:
    """One split's. Only its keys are held in memory."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._rows = np.memmap(file, _ROW, "r") if file.stat().st_size else np.zeros(0, _ROW)
        self._order = np.argsort(self._rows["page"])
        self._keys = self._rows["page"][self._order]

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return _Table, (self._file,)

    def get(self, key: int) -> np.ndarray | None:
        place = self._keys.searchsorted(np.uint64(key))
        is_here = place < len(self._keys) and self._keys[place] == key
        return self._rows[self._order[place]]["codes"] if is_here else None


def _with_codes(tables: list[_Table], document: Document) -> Document:
    def codes(key: int) -> np.ndarray | None:
        found = (table.get(key) for table in tables)
        return next((own for own in found if own is not None), None)

    pages = (dataclasses.replace(p, image_codes=codes(_key(p.image))) for p in document.pages)
    return dataclasses.replace(document, pages=tuple(pages))


def provide(
    choice: TaskChoice, splits: Iterable[str], tokenizer: str | None, manifest: Manifest, mode: Mode
) -> None:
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
    sharder = functools.partial(partitioning.shardings, placement) if placement.mesh else None
    engine = open_engine(
        tokenizer, dataclasses.replace(mode, placement=placement), None, {}, sharder
    )
    _, digest = identity(tokenizer)
    if digest != vars(manifest.architecture).get("image_tokenizer"):
        raise UdopError(f"{tokenizer}: not the IMAGE_TOKENIZER whose codes this model learnt")
    for task in tasks:
        tables = []
        for split in (own for own in dict.fromkeys(splits) if own in task.splits):
            name = hashlib.sha256(f"{digest} {task.source.fingerprint} {split}".encode())
            file = own_cache("image_codes") / name.hexdigest()[:32]
            if hosts.anywhere(not file.exists()):
                _log.info("Tokenizing the images of %s, split %s, once.", task.name, split)
                _write(engine, task.source.documents(split), file)
            tables.append(_Table(file))
        task.source.annotate = functools.partial(_with_codes, tables)


def _write(engine: Engine, documents: Iterator[Document], file: Path) -> None:
    shown = tqdm(documents, unit=" documents", disable=None if hosts.is_primary() else True)
    pages = ((_key(each.image), each) for own in shown for each in PageImages()(own))
    with new_file(file) as partial, partial.open("wb") as rows:
        while chunk := list(itertools.islice(pages, engine.chunk_size)):
            keys, examples = zip(*chunk, strict=True)
            rows.write(
                np.array(list(zip(keys, engine.predict(examples), strict=True)), _ROW).tobytes()
            )
