"""Settings for the command's process, and the worker processes that it starts."""

import logging
import multiprocessing
import os
import signal
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.process import BaseProcess
from typing import cast

from tqdm import tqdm

from udop_jax.folders import own_cache


def set_up_process() -> None:
    """Call it before JAX and TensorFlow are imported."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(own_cache("xla")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Unused, and announces itself.
    # Its own lock is a semaphore, which Python reports as leaked after the command's quick exit.
    tqdm.set_lock(threading.RLock())
    _quiet_libraries()


def _quiet_libraries() -> None:
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", module="tensorflow|seqio|orbax")


def worker_pool(count: int, *ignored: signal.Signals) -> ProcessPoolExecutor:
    """Its processes leave Ctrl-C and the `ignored` signals to this one, and end if it is killed."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(count, context, _start_worker, ((signal.SIGINT, *ignored),))


def _start_worker(ignored: tuple[signal.Signals, ...]) -> None:
    def end_with_parent() -> None:
        cast(BaseProcess, multiprocessing.parent_process()).join()
        os._exit(1)

    _quiet_libraries()
    for number in ignored:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
