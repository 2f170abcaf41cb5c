"""Lets a run finish its step and save when it is asked to stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """The first SIGINT or SIGTERM sets the event; a second one acts as it would have."""
    requested = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    usual = {s: signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM) if in_main_thread}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def request(*_: object) -> None:
        requested.set()
        restore()

    for number in usual:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        restore()
