"""A host's training batches from a SeqIO Task or Mixture, with a position that can be saved.

Each step has one Task, so it needs only one of the decoders, and its loss is that Task's. The Task
follows from the seed and the step. The readers of all hosts compare their queues to choose the
step's length bucket, so that all hosts run the same program.
"""

import collections
import contextlib
import functools
import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple

import cloudpickle
import jax
import numpy as np
import seqio

from udop_jax.documents.feed import Feed
from udop_jax.errors import UdopError
from udop_jax.models.buckets import Buckets
from udop_jax.models.protocol import Batch
from udop_jax.process import worker_pool
from udop_jax.runner import hosts, registry
from udop_jax.runner.data import DataSettings, Position, sample
from udop_jax.runner.reader import Reader
from udop_jax.tensorflow_bridge import tfds_data_dir

_SAMPLE = 192

_OnAll = Callable[..., list[Any]]
"""Calls a method of `Reader` on each, with the same arguments."""

_own: list[Reader] = []  # In a reader's process.


class Choice(NamedTuple):
    task: str
    bucket: int


class Batches(contextlib.ExitStack):
    """Endless. Use it in a `with` block, which ends its threads and processes."""

    def __init__(self, settings: DataSettings, shards: range, position: Position) -> None:
        """Several `shards` are each read in a process of its own, since one GIL is too slow."""
        super().__init__()
        self.settings, count = settings, settings.bucket_count
        examples = sample(settings, _SAMPLE if count > 1 else 1)
        self._buckets = Buckets.fit(examples, settings.collator, settings.lengths, count)
        feed = Feed(settings.collator.image_size, settings.jitter)
        tasks = [registry.fed(name, feed) for name in settings.rates]
        makers = [
            functools.partial(Reader, tasks, settings, self._buckets, shard, own)
            for shard in shards
            for own in [{key: state for key, state in position.items() if key[0] == shard}]
        ]
        with contextlib.ExitStack() as stack:
            self._on_all = _apart(makers, stack) if len(shards) > 1 else _here(makers[0](), stack)
            self.push(stack.pop_all())

    def choose(self, step: int) -> Choice:
        """All hosts must call it, once the batch before it is consumed."""
        task = self.settings.task_at(step)
        queues = np.concatenate(hosts.gathered(self._on_all(Reader.counts, task)))
        bucket = self._buckets.choose(queues, self.settings.shard_batch_size)
        if bucket is None:
            raise UdopError(f"{task} has both text and pixel targets; make it two Tasks")
        return Choice(task, bucket)

    def collate(self, choice: Choice) -> Batch:
        parts = self._on_all(Reader.take, *choice)
        return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)

    def consume(self) -> None:
        self._on_all(Reader.consume)

    def read_for(self, step: int) -> None:
        """Reads ahead, so that choosing this step's batch takes no time."""
        self._on_all(Reader.read_ahead, self.settings.task_at(step))

    def position(self) -> Position:
        return dict(collections.ChainMap(*self._on_all(Reader.position)))


def _here(reader: Reader, stack: contextlib.ExitStack) -> _OnAll:
    stack.callback(reader.close)
    return lambda method, *arguments: [method(reader, *arguments)]


def _apart(makers: list[Any], stack: contextlib.ExitStack) -> _OnAll:
    # Schedulers signal every process, and a run that is told to stop still needs its position.
    pools = [stack.enter_context(worker_pool(1, signal.SIGTERM)) for _ in makers]

    def results(function: Callable[..., Any], arguments: list[tuple[Any, ...]]) -> list[Any]:
        try:
            pairs = zip(pools, arguments, strict=True)
            return [own.result() for own in [pool.submit(function, *x) for pool, x in pairs]]
        except BrokenProcessPool as error:
            raise UdopError(
                "a process that reads the data has ended; if memory ran out, lower DATA_READERS"
            ) from error

    folders = tfds_data_dir(), seqio.get_global_cache_dirs()
    started = results(_start, [(cloudpickle.dumps(make), *folders) for make in makers])
    # After `kill_workers`, a pool would not wait for its process, and would leak its semaphores.
    for child in multiprocessing.active_children():
        if child.pid in started:  # It holds nothing unsaved, and TensorFlow is slow to exit.
            stack.callback(child.kill)
    return lambda *arguments: results(_call, [arguments] * len(pools))


def _start(make: bytes, data_dir: str | None, cache_dirs: list[str]) -> int:
    jax.config.update("jax_platforms", "cpu")  # In case an objective uses JAX.
    seqio.set_tfds_data_dir_override(data_dir)
    seqio.set_global_cache_dirs(cache_dirs)
    _own.append(cloudpickle.loads(make)())
    return os.getpid()


def _call(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(_own[0], *arguments)
