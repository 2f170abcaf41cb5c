"""Lets a run finish its step and save when it is asked to stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """SIGINT or SIGTERM sets the event.

    A second Ctrl-C acts as it would have. SIGTERM, which schedulers may send twice, never does.
    """
    requested = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    usual = {s: signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM) if in_main_thread}

    def request(*_: object) -> None:
        requested.set()
        signal.signal(signal.SIGINT, usual[signal.SIGINT])

    for number in usual:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
