"""Pickles over a socket pair, between a command and its node."""

import contextlib
import pickle
import select
import socket
from typing import Any

from farm.errors import ConnectionLost

HUNG_UP = "this machine's connection to the fleet is gone"


class Line:
    """The two ends take turns. What the far end holds for a line, it lets go when the line is closed."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end

    def send(self, message: object) -> None:
        try:
            self._socket.sendall(pickle.dumps(message), socket.MSG_NOSIGNAL)
        except OSError:
            raise ConnectionLost(HUNG_UP) from None

    def receive(self) -> Any:
        """An exception that was sent is raised."""
        try:
            with self._socket.makefile("rb") as stream:
                return raised(pickle.load(stream))
        except (EOFError, OSError, pickle.UnpicklingError):
            raise ConnectionLost(HUNG_UP) from None

    def ask(self, *request: object) -> Any:
        self.send(request)
        return self.receive()

    def branch(self) -> "Line":
        """A new line, whose far end comes out of the other side's `accept`."""
        ours, theirs = socket.socketpair()
        line = Line(ours)
        with theirs, contextlib.suppress(OSError):  # the new line is then found hung up
            socket.send_fds(self._socket, [b"+"], [theirs.fileno()], socket.MSG_NOSIGNAL)
        return line

    def accept(self) -> "Line | None":
        """None once the other side has hung up."""
        with contextlib.suppress(OSError):
            for descriptor in socket.recv_fds(self._socket, 1, 1)[1]:
                return Line(socket.socket(fileno=descriptor))
        return None

    def hung_up(self, within: float | None = 0) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLRDHUP)
        return bool(poll.poll(within and within * 1000))

    def hang_up(self) -> None:
        """Safe from another thread: a call in progress then fails."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        self._socket.close()


def raised(answer: Any) -> Any:
    if isinstance(answer, Exception):
        raise answer
    return answer
