"""Opens a KV cache for an inference server, which must start even while the cluster is down."""

from __future__ import annotations

import errno
import logging
import threading
from collections.abc import Mapping
from typing import Any

from ._client import Client
from ._kvcache import KVCache
from ._pages import PageStore

_logger = logging.getLogger("spatefs")

_OPTION_TYPES: dict[str, tuple[type, ...]] = {
    "name": (str,),
    "capacity": (int, str),
    "ttl": (int, float),
    "replicas": (int,),
    "timeout": (int, float),
    "cluster": (str,),
    "key_file": (str,),
    "salt": (str,),
}
_OUTAGES = (errno.ENOTCONN, errno.ETIMEDOUT, errno.EAGAIN, errno.EIO)
_OPEN_DEADLINE_S = 5.0
_RETRY_INTERVAL_S = 2.0


def _checked(options: object) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise TypeError(f"the SpateFS options must be a mapping, not {options!r}")
    for name, value in options.items():
        if name not in _OPTION_TYPES:
            known = ", ".join(_OPTION_TYPES)
            raise ValueError(f"{name!r} is not a SpateFS option; they are {known}")
        if value is not None and type(value) not in _OPTION_TYPES[name]:
            wanted = " or ".join(kind.__name__ for kind in _OPTION_TYPES[name])
            raise TypeError(f"the SpateFS option {name!r} must be {wanted}, not {value!r}")
    if options.get("name") is None:
        raise ValueError("the SpateFS options need 'name', the name of the KV cache")
    return {name: value for name, value in options.items() if value is not None}


class ServerStore(PageStore):
    """Raises for bad options. In an outage it misses, while a thread keeps trying to open."""

    def __init__(self, options: object) -> None:
        super().__init__(None)
        self._options = _checked(options)
        self.name: str = self._options["name"]
        self.salt: str = self._options.pop("salt", "")
        self._place = self._options.pop("cluster", None), self._options.pop("key_file", None)
        self._client: Client | None = None
        self._closing = threading.Event()
        self._opener = threading.Thread(target=self._keep_opening, name="spatefs-open", daemon=True)
        try:
            self._open()
        except OSError as error:
            if not isinstance(error, ConnectionError) and error.errno not in _OUTAGES:
                raise
            _logger.warning("The KV cache %s misses until it can be opened: %s", self.name, error)
            self._opener.start()

    def _open(self) -> None:
        client = Client(*self._place, deadline=_OPEN_DEADLINE_S)
        try:
            self.cache = KVCache(**self._options, client=client)
        except BaseException:
            client.close()
            raise
        self._client = client

    def _keep_opening(self) -> None:
        last_failure = ""
        while self.cache is None and not self._closing.wait(_RETRY_INTERVAL_S):
            try:
                self._open()
            except (OSError, ValueError) as error:
                if str(error) != last_failure:
                    _logger.warning("The KV cache %s cannot be opened: %s", self.name, error)
                last_failure = str(error)

    def close(self) -> None:
        """No other call may be running."""
        self._closing.set()
        if self._opener.is_alive():
            self._opener.join()
        cache, self.cache = self.cache, None
        if cache is not None:
            cache.close()
        if self._client is not None:
            self._client.close()
