"""Runs NumPy code inside `tf.data`, and brings its errors back out."""

import atexit
import contextlib
import gc
import re
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from udop_jax.errors import UdopError, first_line

# TensorFlow only feeds data, and would otherwise take the GPU's memory from JAX.
with contextlib.suppress(RuntimeError):  # Too late: the program has used TensorFlow already.
    tf.config.set_visible_devices([], "GPU")


@atexit.register
def _release_iterators() -> None:
    """An iterator that outlives the interpreter waits for ever on threads that call into Python."""
    for candidate in gc.get_objects():
        if tf.data.Iterator in type(candidate).__mro__:
            vars(candidate).clear()


@tf.autograph.experimental.do_not_convert
def call_numpy(function: Callable[[Any], Any], argument: Any, spec: Any) -> Any:
    """Applies a pure function to nested tensors. `spec` is its result's nest of `TensorSpec`."""
    structure = tf.nest.map_structure(lambda _: None, argument)
    specs = tf.nest.flatten(spec)

    def flat(*arrays: Any) -> list[Any]:
        values = [x.item() if isinstance(x, np.ndarray) and not x.ndim else x for x in arrays]
        return tf.nest.flatten(function(tf.nest.pack_sequence_as(structure, values)))

    # Only with stateless functions can an iterator be saved in a checkpoint.
    results = tf.numpy_function(
        flat, tf.nest.flatten(argument), [s.dtype for s in specs], stateful=False
    )
    shaped = map(tf.ensure_shape, tf.nest.flatten(results), [s.shape for s in specs])
    return tf.nest.pack_sequence_as(spec, list(shaped))


def tfds_data_dir() -> str | None:
    """SeqIO's override, which `--tfds_data_dir` sets. It has no plainer way to tell it."""
    return seqio.utils.LazyTfdsLoader("any:1.0.0").data_dir


def numpy_iterator(dataset: tf.data.Dataset) -> Any:
    """Without autotuning, whose sleeping thread can hold up the iterator's release for a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options).as_numpy_iterator()


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Recovers a `UdopError` that TensorFlow has wrapped in its own, and names damaged data."""
    try:
        yield
    except tf.errors.OpError as error:
        traceback.clear_frames(error.__traceback__)  # They hold the iterator.
        if found := re.search(rf"{UdopError.__name__}: (.*)", error.message):
            raise UdopError(found[1]) from error
        if isinstance(error, tf.errors.DataLossError | tf.errors.NotFoundError):
            cause = re.sub(r"{{.*?}}|\[Op:.*", "", first_line(error.message)).strip()
            raise UdopError(f"the dataset is damaged; prepare it again: {cause}") from error
        raise
