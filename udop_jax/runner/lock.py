"""One run at a time in a MODEL_DIR. A run that died, however it died, blocks nothing.

The holder keeps rewriting a lease. Watching that change needs no trust in clocks, and works on
any storage. Within one host the kernel's lock, which ends with its process, answers at once.
"""

import contextlib
import errno
import fcntl
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from udop_jax.errors import UdopError
from udop_jax.folders import is_remote, new_file
from udop_jax.runner import hosts

LOCK, LEASE = ".lock", ".lease"
BEAT_SECONDS = 10.0
MISSED_BEATS = 4

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # As from Lustre without `flock`.

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def exclusive(directory: Path) -> Iterator[Callable[[], None]]:
    """All hosts call it. Yields a check, for before each save, that the folder is still ours."""
    with contextlib.ExitStack() as stack:
        lease = None
        if hosts.is_primary():
            stack.enter_context(_made(directory))
            lease = _Lease(directory / LEASE, stack.enter_context(_kernel_lock(directory / LOCK)))
        if hosts.anywhere(lease is not None and not stack.enter_context(lease.taken())):
            raise UdopError(f"{directory}: another run is using it; stop that, or use a new one")
        if hosts.anywhere(not any((directory / name).exists() for name in (LEASE, LOCK))):
            raise UdopError(f"{directory}: must be on storage that all hosts share")

        def check() -> None:
            if hosts.anywhere(lease is not None and lease.is_anothers()):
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
def _kernel_lock(file: Path) -> Iterator[bool | None]:
    """Whether it was granted, or None where the storage has no locks."""
    if is_remote(file):
        yield None
        return
    with file.open("a") as opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A run that has just ended may have removed the file that was opened here.
            granted: bool | None = os.fstat(opened.fileno()).st_nlink > 0
        except BlockingIOError:
            granted = False
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            granted = None
        try:
            yield granted
        finally:
            if granted is not False:
                file.unlink(missing_ok=True)


class _Lease:
    """It names its host only if its holder has the kernel's lock there."""

    def __init__(self, file: Path, has_lock: bool | None) -> None:
        self._file, self._has_lock, self._host = file, has_lock, f"{socket.gethostname()} "
        self._name = f"{self._host if has_lock else ''}{uuid.uuid4().hex}"

    def _content(self) -> str:
        return self._file.read_text() if self._file.exists() else ""

    def is_anothers(self) -> bool:
        found = self._content()
        return bool(found) and not found.startswith(self._name)

    def _write(self) -> None:
        with new_file(self._file) as partial:
            # Always of one length, since TensorFlow remembers an object's size for some seconds.
            partial.write_text(f"{self._name} {time.time_ns():020}")

    def _is_free(self) -> bool:
        found = self._content()
        if not found or (self._has_lock is not None and found.startswith(self._host)):
            return self._has_lock is not False
        seconds = BEAT_SECONDS * MISSED_BEATS
        _log.info("Watching %s for up to %.0f s, to see if its run lives.", self._file, seconds)
        for _ in range(MISSED_BEATS * 4):
            time.sleep(BEAT_SECONDS / 4)
            if (now := self._content()) != found:
                return not now
        return True

    def _take(self) -> bool:
        if not self._is_free():
            return False
        if self._has_lock:
            self._file.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # The disk may be full of an unfinished save.
                self._write()
        else:
            self._write()
            time.sleep(BEAT_SECONDS / 4)  # Of two runs that start together, the later writer wins.
        return not self.is_anothers()

    @contextlib.contextmanager
    def taken(self) -> Iterator[bool]:
        if not self._take():
            yield False
            return

        def beat() -> None:
            while not ended.wait(BEAT_SECONDS):
                with contextlib.suppress(Exception):  # Storage may be back by the next beat.
                    if not self.is_anothers():
                        self._write()

        ended, beating = threading.Event(), threading.Thread(target=beat, daemon=True)
        beating.start()
        try:
            yield True
        finally:
            ended.set()
            beating.join()
            if not self.is_anothers():
                self._file.unlink(missing_ok=True)
