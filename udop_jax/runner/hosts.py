"""The processes of one job. JAX's runtime connects them; this is how they agree on things."""

import contextlib
import logging
import os
import re
import threading
import zlib
from collections.abc import Iterator, Mapping

import jax
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import ArrayLike

from udop_jax.errors import UdopError, first_line
from udop_jax.folders import own_cache

_SHUTDOWN_SECONDS = 20
_FAREWELL_SECONDS = 5

_log = logging.getLogger(__name__)


class Stopped(KeyboardInterrupt):
    """Raised on all hosts together, when any was asked to stop."""


def join(coordinator_address: str, process_count: int, process_index: int) -> None:
    """Waits for all the processes. Call it before anything else uses JAX."""
    if not re.fullmatch(r"\S+:\d{1,5}", coordinator_address):
        raise UdopError(f"the coordinator's address must be HOST:PORT, not '{coordinator_address}'")
    if process_index not in range(process_count):
        raise UdopError(
            f"the index of one of {process_count} processes cannot be {process_index}; "
            "they count from 0"
        )
    _log.info(
        "Joining %d processes at %s, for up to 5 minutes.", process_count, coordinator_address
    )
    is_local = coordinator_address.startswith(("localhost:", "127.", "[::1]"))
    tasks, nodes = (int(os.environ.get(f"SLURM_STEP_NUM_{what}", 1)) for what in ("TASKS", "NODES"))
    _initialize(
        local_device_ids=int(os.environ["SLURM_LOCALID"]) if tasks > nodes else None,
        coordinator_address=coordinator_address,
        num_processes=process_count,
        process_id=process_index,
        cluster_detection_method="deactivate",  # Or JAX would ask a cloud's metadata server.
        coordinator_bind_address=coordinator_address if is_local else None,
    )


def join_slurm() -> None:
    """Each task takes the one GPU that has its number within the node."""
    if "SLURM_STEP_NODELIST" not in os.environ:
        raise UdopError(
            "not started by Slurm's srun; "
            "give --coordinator_address, --process_count and --process_index"
        )
    _initialize(cluster_detection_method="slurm")


def join_tpu() -> None:
    """Asks Google Cloud's metadata server for the other hosts of the slice."""
    _initialize()


def _initialize(**options: object) -> None:
    # JAX's own handler would swallow a SIGTERM that comes before the first step.
    jax.config.update("jax_enable_preemption_service", False)
    # A program would record the Python calls that led to it, which differ on the primary, and
    # hosts whose programs differ at all wait for each other for ever.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        jax.distributed.initialize(shutdown_timeout_seconds=_SHUTDOWN_SECONDS, **options)  # type: ignore[arg-type]
    except (ValueError, RuntimeError) as error:
        raise UdopError(f"could not join the other hosts: {first_line(error)}") from error
    # Hosts can deadlock if some load a program that others compile. Only the primary writes to
    # the cache, so it must be a shared one; and on CPUs each host has its own keys.
    is_private = jax.config.values["jax_compilation_cache_dir"] == str(own_cache("xla"))
    if is_private or jax.default_backend() == "cpu":
        jax.config.update("jax_enable_compilation_cache", False)


def leave() -> None:
    """Before exiting, which the others would take for a crash. After an error they may not come."""
    leaving = threading.Thread(target=jax.distributed.shutdown, daemon=True)
    leaving.start()
    leaving.join(_FAREWELL_SECONDS)


def check_joined() -> None:
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise UdopError(f"this TPU slice has {jax.process_count()} hosts; give --multiprocess_tpu")


def is_primary() -> bool:
    """The primary host writes all that is not sharded."""
    return jax.process_index() == 0


def gathered(own: ArrayLike) -> np.ndarray:
    """Every host's value, stacked. All hosts must call it, in the same order."""
    if jax.process_count() == 1:
        return np.asarray(own)[None]
    return np.asarray(multihost_utils.process_allgather(np.asarray(own)))


def gathered_bytes(own: bytes) -> list[bytes]:
    sizes = gathered(len(own))
    rows = gathered(np.frombuffer(own.ljust(sizes.max() + 1), np.uint8))  # JAX sends no empty one.
    return [row[:size].tobytes() for row, size in zip(rows, sizes, strict=True)]


def anywhere(condition: bool) -> bool:
    return bool(gathered(condition).any())


def check_same(values: Mapping[str, object]) -> None:
    hashes = gathered([zlib.crc32(repr(value).encode()) // 2 for value in values.values()])
    for process, place in np.argwhere(hashes != hashes[0]):
        raise UdopError(f"processes 0 and {process} differ in their {list(values)[place]}")


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """For a block without collectives: a mistake on one host ends the others cleanly too."""
    try:
        yield
    except UdopError:
        gathered(True)
        raise
    for process in np.flatnonzero(gathered(False)):
        raise UdopError(f"process {process} could not start; its own log says why")


def wait_for_all() -> None:
    gathered(True)
