"""Each page's image codes, worked out once for a dataset and a tokenizer, and kept in the cache."""

import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import seqio
from tqdm import tqdm

from udop_jax.checkpoints.model import Manifest
from udop_jax.checkpoints.sources import open_model
from udop_jax.documents.document import Document, Page
from udop_jax.documents.images import PageImage, encoded
from udop_jax.documents.patches import DEFAULT_IMAGE_SIZE, patch_count
from udop_jax.errors import UdopError
from udop_jax.folders import new_file, own_cache
from udop_jax.inference.engine import Engine, open_engine
from udop_jax.layers.mode import Mode
from udop_jax.models.architectures import learnt_tokenizer, model_type
from udop_jax.models.image_tokenizer import DalleConfig, ImageTokenizerConfig
from udop_jax.models.image_tokenizer.batch import scaled
from udop_jax.objectives.encoder.pretraining import Pretraining
from udop_jax.objectives.example import Example
from udop_jax.objectives.pictures import PageImages
from udop_jax.runner import hosts, registry
from udop_jax.runner.jobs import TaskChoice

_ROW = np.dtype([("page", "<u8"), ("codes", "<u2", patch_count(DEFAULT_IMAGE_SIZE))])
_DOCUMENTS_IN_A_PART = 4096  # The most work that a host loses to a pre-emption.

_log = logging.getLogger(__name__)


def identity(tokenizer: str) -> tuple[int, str]:
    """Its number of codes, and a digest of its weights."""
    model, digest = open_model(tokenizer), hashlib.sha256()
    config = model.manifest.architecture
    if not isinstance(config, ImageTokenizerConfig | DalleConfig):
        raise UdopError(f"{tokenizer}: its type is {model_type(config)}, not an image tokenizer")
    for weight in jax.tree.leaves(model.weights):
        digest.update(np.asarray(weight).tobytes())
    return config.image_codes, digest.hexdigest()[:16]


def _key(image: PageImage | None) -> int:
    return int.from_bytes(hashlib.sha256(encoded(image)).digest()[:8])


class _Table:
    """The codes in some files, of which only the keys are held in memory."""

    def __init__(self, files: list[Path]) -> None:
        keys = [np.fromfile(own, _ROW)["page"].copy() for own in files]
        self._files, self._starts = files, np.cumsum([0, *map(len, keys)])
        self._order = np.argsort(joined := np.concatenate(keys))
        self._keys = joined[self._order]

    def __call__(self, document: Document) -> Document:
        pages = (
            page if page.image is None else dataclasses.replace(page, image_codes=self._of(page))
            for page in document.pages
        )
        return dataclasses.replace(document, pages=tuple(pages))

    def _of(self, page: Page) -> np.ndarray:
        key = np.uint64(_key(page.image))
        place = self._keys.searchsorted(key)
        if key not in self._keys[place : place + 1]:
            raise UdopError(f"{self._files[0].parent}: lacks the codes of a page; delete it")
        number = self._starts.searchsorted(self._order[place], "right") - 1
        offset = (self._order[place] - self._starts[number]) * _ROW.itemsize
        return np.fromfile(self._files[number], _ROW, 1, offset=offset)["codes"][0]


def provide(
    choice: TaskChoice, splits: Iterable[str], tokenizer: str | None, manifest: Manifest, mode: Mode
) -> None:
    """From now on, the pages of the Tasks that predict codes have them. All hosts must call it."""
    tasks = [
        task
        for task in registry.tasks(choice)
        if isinstance(objective := registry.objective(task), Pretraining) and objective.image_rate
    ]
    learnt = learnt_tokenizer(manifest.architecture)
    if not (tasks and learnt):
        return
    if tokenizer is None:
        raise UdopError(
            f"{tasks[0].name} needs the --gin.IMAGE_TOKENIZER that this model learnt from; "
            "for the text's loss alone, take NAME_layoutlmv3_masked_language"
        )
    engine = open_engine(tokenizer, Mode(mode.dtype), None, {})
    _, digest = identity(tokenizer)
    if digest != learnt:
        raise UdopError(f"{tokenizer}: not the IMAGE_TOKENIZER whose codes this model learnt")
    for task in tasks:
        if own := [split for split in dict.fromkeys(splits) if split in task.splits]:
            files = [file for split in own for file in _files(engine, digest, task, split)]
            task.source.annotate = _Table(files)


def _files(engine: Engine, digest: str, task: registry.Task, split: str) -> list[Path]:
    """One for each part of the split. The hosts share out those that any of them lacks."""
    source = task.source
    # Drawn pages have no fingerprint of their own, and change with the fonts.
    first = _key(next(source.documents(split)).pages[0].image)
    name = hashlib.sha256(f"{digest} {source.fingerprint} {first} {split}".encode()).hexdigest()
    count = -(-source.num_input_examples(split) // _DOCUMENTS_IN_A_PART)
    files = [own_cache("image_codes") / name[:32] / f"{n}_of_{count}" for n in range(count)]
    missing = np.flatnonzero(hosts.gathered([not own.exists() for own in files]).any(axis=0))
    if len(missing):
        _log.info("Tokenizing the images of %s, split %s, once.", task.name, split)
    size, index = jax.process_count(), jax.process_index()
    rounds = [missing[start : start + size].tolist() for start in range(0, len(missing), size)]
    for parts in tqdm(rounds, disable=None if len(rounds) > 1 and hosts.is_primary() else True):
        rows = b""
        if index < len(parts):
            rows = _rows(engine, source.documents(split, seqio.ShardInfo(parts[index], count)))
        for part, own in zip(parts, hosts.gathered_bytes(rows), strict=False):
            with new_file(files[part]) as partial:
                partial.write_bytes(own)
    hosts.wait_for_all()  # They may share the folder.
    return files


def _rows(engine: Engine, documents: Iterator[Document]) -> bytes:
    def prepared(page: Example) -> tuple[int, Example]:
        return _key(page.image), dataclasses.replace(page, image=scaled(page.image or b""))

    pages, rows = (page for own in documents for page in PageImages()(own)), list[Any]()
    with ThreadPoolExecutor() as pool:  # Pillow decodes without the GIL.
        for chunk in itertools.batched(pages, engine.chunk_size):
            keys, examples = zip(*pool.map(prepared, chunk), strict=True)
            rows += zip(keys, engine.predict(examples), strict=True)
    return np.array(rows, _ROW).tobytes()
