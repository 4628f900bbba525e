"""The process that starts a process for each of a launcher's calls, and passes on what that one emits.

It runs no user code, so no call can affect another. A call's process leads a process group, which is killed when the
call's connection closes. The system closes it however the caller ends.
"""

import multiprocessing
import os
import pickle
import secrets
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from multiprocessing.connection import Connection, Listener, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from ..errors import InputError, RunError
from ..secrets.messages import redacted
from ..system.console import escape_unencodable_output
from ..system.processes import STOP_SIGNALS, kill_group, lead_group

Emit = Callable[[Any], None]
_LONGEST_SOCKET_FOLDER = 50  # a socket's whole path may have only about 100 bytes
_CAN_SIGNAL = os.name == "posix"  # on Windows, only a process itself can raise a SIGTERM that it can handle
_SIGNAL_DELAY = 0.1  # seconds by which a signal to all processes may reach this one after the caller


class Command(Enum):
    """What the caller can ask for during a call."""

    STOP = auto()
    """Send SIGTERM, at which a run saves and ends."""
    KILL = auto()


class Returned(NamedTuple):
    """The function has returned."""


class Raised(NamedTuple):
    """The function has raised an error."""

    error: InputError | RunError


class Exited(NamedTuple):
    """The process has ended. A negative status is the signal that killed it."""

    status: int


def supervise(control: Connection, start_method: str) -> None:
    """Serve calls until the launcher says to end, or dies."""
    is_too_long = os.name == "posix" and len(os.fsencode(tempfile.gettempdir())) > _LONGEST_SOCKET_FOLDER
    with tempfile.TemporaryDirectory(prefix="coach_", dir="/tmp" if is_too_long else None) as folder:
        tempfile.tempdir = folder  # where multiprocessing puts its sockets
        supervisor, key = _Supervisor(start_method), secrets.token_bytes()
        listener = Listener(authkey=key, backlog=128)
        threading.Thread(target=supervisor.serve, args=(listener,), daemon=True).start()
        with suppress(EOFError, OSError):
            control.send((listener.address, key))
            control.recv()
        supervisor.kill_all()
    kill_group(os.getpid())  # the fork server too, which would take a second to unload torch


class _Supervisor:
    def __init__(self, start_method: str) -> None:
        self._context: Any = multiprocessing.get_context(start_method)
        if start_method == "forkserver":
            self._context.set_forkserver_preload([f"{__package__}.preload"])
        self._processes: set[BaseProcess] = set()
        self._lock = threading.Lock()
        """Starting a process reads the statuses of the others, and each status can be read only once."""
        # A job scheduler signals every process itself, and a second SIGTERM would cut a run's saving short.
        self._signalled = threading.Event()
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: self._signalled.set())

    def serve(self, listener: Listener) -> None:
        while True:
            with suppress(EOFError, ConnectionError, multiprocessing.AuthenticationError):
                threading.Thread(target=self._supervise, args=(listener.accept(),), daemon=True).start()

    def kill_all(self) -> None:
        self._lock.acquire()  # for good, so that no other process starts
        for process in self._processes:
            _kill_group(process)

    def _supervise(self, caller: Connection) -> None:
        events, their_events = multiprocessing.Pipe()
        with caller, events, their_events, suppress(EOFError, OSError):
            arguments = caller.recv_bytes(), their_events
            process = self._context.Process(target=_call, args=arguments)
            with self._lock:
                process.start()
                self._processes.add(process)
            their_events.close()
            try:
                self._relay(process, events, caller)
            finally:
                with self._lock:
                    _kill_group(process)
                    self._processes.remove(process)
            caller.send(Exited(process.exitcode))

    def _relay(self, process: BaseProcess, events: Connection, caller: Connection) -> None:
        """Pass events to the caller and commands to the process, until the process ends or is to be killed."""
        sources: list[Any] = [caller, events, process.sentinel]
        while True:
            ready = wait(sources)
            if caller in ready:
                if caller.recv() is Command.KILL:
                    return
                if not self._signalled.wait(_SIGNAL_DELAY):
                    _ask_to_stop(process, events)
            elif events in ready:
                try:
                    event = events.recv_bytes()
                except (EOFError, OSError):  # its exit status is still to come
                    sources.remove(events)
                else:
                    caller.send_bytes(event)
            else:
                return


def _ask_to_stop(process: BaseProcess, events: Connection) -> None:
    if _CAN_SIGNAL:
        process.terminate()
    else:
        with suppress(OSError):  # its exit status is still to come
            events.send(Command.STOP)


def _signal_when_asked(events: Connection) -> None:
    with suppress(EOFError, OSError):
        while events.recv() is Command.STOP:
            signal.raise_signal(signal.SIGTERM)


def _kill_group(process: BaseProcess) -> None:
    assert process.pid
    if process.is_alive():
        process.kill()  # it may not have made its group yet
    kill_group(process.pid)
    process.join()


def _call(request: bytes, events: Connection) -> None:
    """The main function of a call's process."""
    lead_group()
    if _CAN_SIGNAL:
        os.set_inheritable(events.fileno(), False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})  # the fork server has blocked it
    else:
        threading.Thread(target=_signal_when_asked, args=(events,), daemon=True).start()
    escape_unencodable_output()
    multiprocessing.set_start_method(None, force=True)  # so that users' code behaves as it does in a single run
    ending: Returned | Raised = Returned()
    try:
        function, arguments = pickle.loads(request)
        function(events.send, *arguments)
    except (InputError, RunError) as error:
        text = "\n".join([str(error), *getattr(error, "__notes__", ())])
        ending = Raised(InputError(text) if isinstance(error, InputError) else RunError(text))
    except Exception:
        ending = Raised(RunError(redacted(traceback.format_exc().strip())))
    sys.stdout.flush()
    with suppress(OSError):
        events.send(ending)
