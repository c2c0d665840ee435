"""Ctrl-C handling, so that an interrupted search keeps its best results."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_interrupt() -> Iterator[threading.Event]:
    """In the block, the first Ctrl-C only sets the yielded event. A second one raises ``KeyboardInterrupt``."""
    interrupted = threading.Event()

    def handle_first_interrupt(*_arguments: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    # Only the main thread receives signals, and a handler that the user installed must not be replaced.
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return
    signal.signal(signal.SIGINT, handle_first_interrupt)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def stop_on_interrupt() -> Iterator[None]:
    """On Ctrl-C, continue after the block. That can occur at any line, so store each result in one assignment."""
    try:
        yield
    except KeyboardInterrupt:
        print("Interrupted: keeping the best formulas so far.", file=sys.stderr)
