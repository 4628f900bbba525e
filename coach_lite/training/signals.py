"""Lets Ctrl-C and SIGTERM wait for the end of a step, so that the run can be saved."""

import signal
import threading
from typing import Any, Self


class DeferredSignals:
    """Within the block, the first signal only sets `received`. A second one acts at once."""

    def __init__(self) -> None:
        self.received = False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other thread may handle signals
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._defer)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _defer(self, number: int, frame: object) -> None:
        self.received = True
        signal.signal(number, self._handlers[number])
