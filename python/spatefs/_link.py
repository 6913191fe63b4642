"""A client's settings, and the connection that each process makes from them."""

from __future__ import annotations

import errno
import operator
import os
from collections.abc import Sequence
from typing import NamedTuple

from . import _native
from ._paths import AnyPath
from ._registered import RegisteredMemory

_MAX_IO_THREADS = 64


class Settings(NamedTuple):
    cluster: str
    key_file: str
    deadline: float | None
    io_threads: int | None
    # These suit a host, so each process fills in those not given from its own environment.
    transport: str = ""
    rdma_devices: str = ""

    def connect(self) -> _native.Connection:
        cluster, key_file = os.fsencode(self.cluster), os.fsencode(self.key_file)
        transport, devices = os.fsencode(self.transport), os.fsencode(self.rdma_devices)
        return _native.connect(
            cluster, key_file, self.deadline, self.io_threads or 0, transport, devices
        )


def find_settings(
    cluster: str | None,
    key_file: AnyPath | None,
    deadline: float | None,
    io_threads: int | None,
    transport: str | None = None,
    rdma_devices: str | Sequence[str] | None = None,
) -> Settings:
    """Fills in what is not given, so that the settings mean the same in any process."""
    if deadline is not None and not deadline > 0:
        raise ValueError(f"the deadline must be a number of seconds above zero, not {deadline}")
    if io_threads is not None and not 1 <= operator.index(io_threads) <= _MAX_IO_THREADS:
        raise ValueError(f"io_threads must be from 1 to {_MAX_IO_THREADS}, not {io_threads}")
    if transport not in (None, "auto", "tcp", "tls", "rdma"):
        raise ValueError(f"the transport is 'auto', 'tcp', 'tls' or 'rdma', not {transport!r}")
    devices = rdma_devices if isinstance(rdma_devices, str) else ",".join(rdma_devices or ())
    try:
        addresses, key = _native.find_cluster(
            os.fsencode(cluster or ""), os.fsencode(key_file or "")
        )
    except OSError as error:
        advice = str(error.strerror).replace("--cluster ", "cluster=")
        raise OSError(error.errno, advice.replace("--key-file ", "key_file=")) from None
    seconds = None if deadline is None else float(deadline)
    return Settings(
        os.fsdecode(addresses),
        os.path.abspath(os.fsdecode(key)),
        seconds,
        io_threads,
        transport or "",
        devices,
    )


class Link:
    """It has no lock, which a fork could catch held: racing threads each connect, and one wins."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registered = RegisteredMemory()
        self._addresses = set(settings.cluster.split(","))
        self._connection: _native.Connection | None = None
        self._closed = False

    def connection(self) -> _native.Connection:
        connection = self._connection
        if self._closed:
            raise ValueError("the client is closed")
        if connection is None or connection.is_inherited:
            stale, connection = connection, self.settings.connect()
            if self._connection is stale and not self._closed:
                self._connection = connection
            connection = self._connection or connection
        return connection

    def connection_for_file(self) -> _native.Connection:
        """For one that a forked child has inherited, which may have outlived its client."""
        return self.settings.connect() if self._closed else self.connection()

    def close(self) -> None:
        self._closed = True
        self._connection = None
        self.registered.clear()

    def knows(self, cluster: str) -> bool:
        return not self._addresses.isdisjoint(cluster.split(","))

    def check_cluster(self, cluster: str) -> None:
        """That addresses from a URL or a mount, if there are any, lead to this client's cluster."""
        if not cluster or self.knows(cluster):
            return
        try:
            other = self.settings._replace(cluster=cluster).connect().cluster_id()
        except OSError as error:
            if error.errno != errno.EKEYREJECTED:
                raise
            other = None
        if other != self.connection().cluster_id():
            raise OSError(
                errno.EXDEV,
                f"the path is in the cluster at {cluster}, "
                f"and this client is of the one at {self.settings.cluster}",
            )
        self._addresses.update(cluster.split(","))

    def read_links(self, cluster: str, paths: list[str]) -> list[str]:
        self.check_cluster(cluster)
        targets = self.connection().read_links([os.fsencode(path) for path in paths])
        return [os.fsdecode(target) for target in targets]
