"""SpateFS from Python, with or without a mount."""

from ._client import Client, locate
from ._directories import DirEntry
from ._file import File
from ._kvcache import KVCache
from ._page_keys import page_keys

__all__ = ["Client", "DirEntry", "File", "KVCache", "locate", "page_keys"]
