"""One run at a time in a MODEL_DIR. A run that died, however it died, holds nothing."""

import contextlib
import errno
import fcntl
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from udop_jax.errors import UdopError
from udop_jax.folders import is_remote, new_file
from udop_jax.runner import hosts

LOCK = ".lock"
BEAT_SECONDS = 10.0
MISSED_BEATS = 4

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # As from Lustre without `flock`.

_log = logging.getLogger(__name__)


class _TakenError(Exception):
    pass


@contextlib.contextmanager
def exclusive(directory: Path) -> Iterator[Callable[[], None]]:
    """All hosts call it. Yields a check, for before each save, that the folder is still ours."""
    with contextlib.ExitStack() as stack:
        is_taken, is_held = False, lambda: True
        if hosts.is_primary():
            stack.enter_context(_made(directory))
            try:
                is_held = stack.enter_context(_held(directory / LOCK))
            except _TakenError:
                is_taken = True
        if hosts.anywhere(is_taken):
            raise UdopError(f"{directory}: another run is using it; stop that, or use a new one")
        if hosts.anywhere(not (directory / LOCK).exists()):
            raise UdopError(f"{directory}: must be on storage that all hosts share")

        def check() -> None:
            if hosts.anywhere(not is_held()):
                raise UdopError(f"{directory}: another run took it over while this one was silent")

        yield check


@contextlib.contextmanager
def _made(directory: Path) -> Iterator[None]:
    """A run that fails before it begins leaves nothing behind."""
    is_new = not is_remote(directory) and not directory.exists()
    if is_new:
        directory.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new:
            with contextlib.suppress(OSError):  # It is not empty.
                directory.rmdir()


@contextlib.contextmanager
def _held(file: Path) -> Iterator[Callable[[], bool]]:
    """The kernel's lock, which ends with the process, or else a lease."""
    if not is_remote(file):
        with file.open("a") as opened:
            if _locks(opened.fileno()):
                # A run that has just ended may have removed the file that was opened here.
                if not (file.exists() and os.path.samestat(file.stat(), os.fstat(opened.fileno()))):
                    raise _TakenError
                try:
                    yield lambda: True
                finally:
                    file.unlink(missing_ok=True)
                return
    with Lease(file) as lease:
        yield lease.is_held


def _locks(descriptor: int) -> bool:
    """False where the file system has no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _TakenError from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return False
    return True


class Lease:
    """A file that its holder keeps rewriting. Watching it change needs no trust in clocks."""

    def __init__(self, file: Path) -> None:
        self._file, self._name, self._ended = file, uuid.uuid4().hex, threading.Event()

    def _content(self) -> str:
        return self._file.read_text() if self._file.exists() else ""

    def is_held(self) -> bool:
        return self._content().startswith(self._name)

    def _write(self) -> None:
        with new_file(self._file) as partial:
            # Always of one length, since TensorFlow remembers an object's size for some seconds.
            partial.write_text(f"{self._name} {time.time_ns():020}")

    def __enter__(self) -> "Lease":
        if found := self._content():
            seconds = BEAT_SECONDS * MISSED_BEATS
            _log.info("Watching %s for up to %.0f s, to see if its run lives.", self._file, seconds)
            for _ in range(MISSED_BEATS * 4):
                time.sleep(BEAT_SECONDS / 4)
                if (now := self._content()) != found:
                    break
            if now not in ("", found):
                raise _TakenError
        self._write()
        time.sleep(BEAT_SECONDS / 4)  # Of two runs that start together, the later writer wins.
        if not self.is_held():
            raise _TakenError
        self._beating = threading.Thread(target=self._beat, daemon=True)
        self._beating.start()
        return self

    def _beat(self) -> None:
        while not self._ended.wait(BEAT_SECONDS):
            with contextlib.suppress(Exception):  # Storage may be back by the next beat.
                if self.is_held():
                    self._write()

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._beating.join()
        if self.is_held():
            self._file.unlink()
