"""Keeps registered memory alive for as long as RDMA may use it."""

import errno

from . import _buffers, _native
from ._buffers import Buffer

_Entry = tuple[_native.Connection, _native.Loan]

# What a transfer was still using when its client closed. Each is tried again at the next closing.
_orphans: list[_Entry] = []


def _release(entry: _Entry) -> None:
    connection, loan = entry
    if not connection.is_inherited:
        connection.unregister_memory(loan)


class RegisteredMemory:
    """That of one client. A forked child inherits the entries, but they have no effect there."""

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}

    def __del__(self) -> None:
        self.clear()

    def add(self, connection: _native.Connection, buffer: Buffer) -> None:
        if _buffers.is_fleeting(buffer):
            raise ValueError("the memory has no owner that could keep it alive")
        loan = _buffers.borrow(buffer, writable=True)
        known = self._entries.get(loan.address)
        if known is not None and not known[0].is_inherited:
            raise FileExistsError(errno.EEXIST, "the memory is registered already")
        _buffers.pin([buffer])
        # First, since Ctrl-C is raised after the call has taken effect.
        self._entries[loan.address] = (connection, loan)
        try:
            connection.register_memory(loan)
        except OSError:
            self._entries.pop(loan.address, None)
            raise

    def remove(self, buffer: Buffer) -> None:
        address = _buffers.borrow(buffer, writable=False).address
        entry = self._entries.get(address)
        if entry is None:
            raise OSError(errno.ENOENT, "no registered memory starts where the buffer does")
        _release(entry)
        self._entries.pop(address, None)

    def clear(self) -> None:
        entries, self._entries = [*self._entries.values()], {}
        while _orphans:
            entries.append(_orphans.pop())
        for entry in entries:
            try:
                _release(entry)
            except OSError as error:
                if error.errno == errno.EBUSY:
                    _orphans.append(entry)
