"""A child process that answers calls in turn, so that a crash in one of them does not end the caller.

The worker stops when its standard input closes, and so also when the caller is killed. It leaves Ctrl-C and SIGTERM to
the caller, which would otherwise take the worker's exit for a crash.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import IO, Any, Protocol

from convert.console.command import STOP_SIGNALS, run_and_exit

CLEAN_UP_SECONDS = 5  # How long a worker that is told to stop may take.
POLL_SECONDS = 0.2  # On Windows, a wait without a timeout cannot be interrupted.

Inbox = SimpleQueue[bytes | None]  # Pickled messages, and then None when the pipe has closed.


class Service(Protocol):
    """What a worker runs. It is pickled once, and keeps its state between calls."""

    def __call__(self, argument: Any, /) -> Any: ...

    def close(self) -> None: ...


class WorkerDied(Exception):
    """The worker ended during a call. A negative status is the number of the signal that ended it."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status


class Worker:
    """The caller's side. The process starts with the first call, and again with the first call after a crash."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._process: subprocess.Popen[bytes] | None = None
        self._environment: dict[str, str] = {}
        self._replies = Inbox()

    def call(self, argument: object) -> Any:
        """Return the service's answer, or raise WorkerDied."""
        if self._environment != dict(os.environ):  # hydra.job.env_set can give each job its own.
            self.close()
        if self._process is None or self._process.poll() is not None:
            self._start()
        assert self._process
        try:
            self._send(argument)
            reply = _next_message(self._replies)
        except BaseException:
            self.close()
            raise
        if reply is None:
            raise WorkerDied(self._process.wait())
        return pickle.loads(reply)

    def close(self) -> None:
        """Stop the process, and wait until it has cleaned up."""
        if self._process is None:
            return
        assert self._process.stdin
        with suppress(OSError):  # It has ended already.
            self._process.stdin.close()
        self._process.wait()
        self._process = None

    def _start(self) -> None:
        self.close()
        self._environment = dict(os.environ)
        self._replies = Inbox()
        command = [sys.executable, "-m", __name__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        threading.Thread(target=_read_messages, args=(self._process.stdout, self._replies), daemon=True).start()
        self._send(self._service)

    def _send(self, message: object) -> None:
        assert self._process
        assert self._process.stdin
        _write_message(self._process.stdin, message)


def _write_message(pipe: IO[bytes], message: object) -> None:
    content = pickle.dumps(message)
    with suppress(OSError):  # The other process has ended, which the thread that reads from it reports.
        pipe.write(len(content).to_bytes(8, "little") + content)
        pipe.flush()


def _read_messages(pipe: IO[bytes], inbox: Inbox) -> None:
    """Move each whole message from the pipe to the inbox, until the pipe closes."""
    with pipe:
        while header := pipe.read(8):
            size = int.from_bytes(header, "little")
            content = pipe.read(size)
            if len(content) == size:
                inbox.put(content)
    inbox.put(None)


def _next_message(inbox: Inbox) -> bytes | None:
    while True:
        with suppress(Empty):
            return inbox.get(timeout=POLL_SECONDS)


def _serve(_: list[str]) -> int:
    """Answer calls until the caller closes the pipe. Runs in the worker."""
    must_stop = threading.Event()
    is_stopping = threading.Event()

    def on_signal(*_: object) -> None:
        if must_stop.is_set() and not is_stopping.is_set():  # A second signal would interrupt the clean-up.
            is_stopping.set()
            sys.exit(1)

    for number in STOP_SIGNALS:
        signal.signal(number, on_signal)
    requests, replies = _take_pipes()
    inbox = Inbox()
    with suppress(SystemExit):
        threading.Thread(target=_listen, args=(requests, inbox, must_stop), daemon=True).start()
        _answer_calls(inbox, replies)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # Nothing is left to interrupt.
    return 0


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Return the caller's pipes, and redirect standard input and output so that no library touches them."""
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(sys.stderr.fileno(), 1)
    return requests, replies


def _answer_calls(inbox: Inbox, replies: IO[bytes]) -> None:
    first = _next_message(inbox)
    if first is None:
        return
    with closing(pickle.loads(first)) as service:
        while request := _next_message(inbox):
            _write_message(replies, service(pickle.loads(request)))


def _listen(requests: IO[bytes], inbox: Inbox, must_stop: threading.Event) -> None:
    """Pass on the caller's requests. When its pipe closes, interrupt a call that is still running."""
    _read_messages(requests, inbox)
    time.sleep(POLL_SECONDS)  # A worker that is idle leaves by itself.
    must_stop.set()
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        os.kill(os.getpid(), signal.SIGINT)  # Unlike raise_signal, this wakes a main thread that waits.
    time.sleep(CLEAN_UP_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    run_and_exit(_serve)
