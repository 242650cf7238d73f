"""The socket's protocol, as docs/socket.md gives it."""

import array
import collections
import concurrent.futures
import contextlib
import json
import os
import queue
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import FileIO
from typing import Any, TypeVar

from ._errors import Error
from ._jobs import Json, to_line
from ._places import installed, program_environment
from ._waiting import wait_until_done

T = TypeVar("T")


class Future(concurrent.futures.Future[T]):
    """A request that the daemon will answer. Once it is done, `answer` holds the job's result, with its `choice`."""

    def __init__(self) -> None:
        super().__init__()
        self.answer: Json = {}
        self._process = os.getpid()
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> T:
        if self._process != os.getpid() and not self.answer:
            raise Error("no_daemon", "this job was submitted before a fork, so only the parent gets its result")
        if timeout is None:
            wait_until_done(self)
        return super().result(timeout)

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[T]], object]) -> None:
        """It gets a thread of its own, so that it may wait for other answers."""

        def call_aside(done: concurrent.futures.Future[T]) -> None:
            threading.Thread(target=fn, args=(done,), name="fkq callback").start()

        super().add_done_callback(fn if self.done() else call_aside)


@dataclass
class _Request:
    line: bytes
    files: Sequence[FileIO]
    future: Future[Any]
    finish: Callable[[Json], Any]


def require_success(answer: Json) -> Json:
    if "error" in answer:
        raise Error(answer["error"]["code"], answer["error"]["message"])
    if answer.get("state") == "cancelled":
        raise Error("cancelled", f"job {answer['id']} was cancelled")
    return answer


def connect(path: str | None) -> "Connection":
    """Without `path`, to the daemon that `fkq` uses. Asking it starts the private daemon, where that is the one."""
    if named := path or os.environ.get("FKQ_SOCKET"):
        return Connection(named)
    command = [str(installed("bin/fkq")), "--json", "status"]
    run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=program_environment())
    if not run.stdout:
        raise Error("no_daemon", run.stderr.strip() or f"{command[0]} exited with status {run.returncode}")
    status = require_success(json.loads(run.stdout))
    connection = Connection(status["socket"])
    if "caller_gpus" in status:
        connection.send({"command": "gpus", "grant": status["caller_gpus"]}, require_success).result()
    return connection


class Connection:
    """Only its own two threads touch the socket. Ctrl-C never reaches those, so it cannot tear a message."""

    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(None)
        try:
            self._socket.connect(path)
        except OSError as error:
            self._socket.close()
            raise Error("no_daemon", f"no daemon answers on {path} (try `fkq doctor`): {error}") from None
        self._unsent: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._unanswered: collections.deque[_Request] = collections.deque()
        self._lock = threading.RLock()
        self.is_open = True
        self._writer = threading.Thread(target=self._write, name="fkq writer", daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, name="fkq reader", daemon=True).start()

    def send(self, request: Json, finish: Callable[[Json], T], files: Sequence[FileIO] = ()) -> Future[T]:
        """`finish` turns the answer, even a failure, into the result. A descriptor is the answer's "fd", as a file."""
        future: Future[T] = Future()
        line = to_line(request).encode() + b"\n"
        with self._lock:
            if not self.is_open:
                raise Error("no_daemon", "the daemon closed the connection")
            self._unsent.put(_Request(line, files, future, finish))
        return future

    def awaits_only(self, future: Future[Any]) -> bool:
        """Whether no other job is open. Commands that share memory do not count."""
        others = [one for one in self._unanswered.copy() if one.future is not future]
        return self._unsent.empty() and all(one.line.startswith(b'{"command": "share"') for one in others)

    def close(self) -> None:
        """The daemon cancels what is unanswered."""
        self.is_open = False
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def disown(self) -> None:
        """For the child of a fork, whose copy of the socket would keep the parent's connection open."""
        self._socket.close()

    def _write(self) -> None:
        while request := self._unsent.get():
            self._unanswered.append(request)
            descriptors = array.array("i", (file.fileno() for file in request.files))
            rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)] if descriptors else []
            try:
                sent = self._socket.sendmsg([request.line], rights, socket.MSG_NOSIGNAL)
                if sent < len(request.line):
                    self._socket.sendall(request.line[sent:], socket.MSG_NOSIGNAL)
            except OSError:
                # The reader still gets whatever the daemon said before it left.
                with contextlib.suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RD)
            del request

    def _read(self) -> None:
        failure = Error("no_daemon", "the daemon closed the connection")
        received, files = bytearray(), collections.deque[FileIO]()
        try:
            while True:
                data, descriptors, _, _ = socket.recv_fds(self._socket, 1 << 16, 8, socket.MSG_CMSG_CLOEXEC)
                if not data:
                    break
                files.extend(map(FileIO, descriptors))
                received += data
                if b"\n" in data:
                    *lines, received = received.split(b"\n")
                    for line in lines:
                        self._deliver(json.loads(line), files)
        except Error as error:
            failure = error
        except (OSError, ValueError, LookupError) as error:
            failure = Error("no_daemon", f"the connection to the daemon broke: {error}")
        finally:
            self._end(failure)

    def _deliver(self, answer: Json, files: collections.deque[FileIO]) -> None:
        if not self._unanswered:
            # A daemon that turns a client away says why, unasked.
            require_success(answer)
        if "fd" in answer:
            answer["fd"] = files.popleft()
        request = self._unanswered.popleft()
        request.future.answer = answer
        try:
            request.future.set_result(request.finish(answer))
        except Exception as error:
            request.future.set_exception(error)

    def _end(self, failure: Error) -> None:
        with self._lock:
            self.close()
            self._unsent.put(None)
        self._writer.join()
        self._socket.close()
        while self._unanswered:
            self._unanswered.popleft().future.set_exception(Error(failure.code, failure.message))
