"""SpateFS from Python, with or without a mount."""

from ._client import Client, locate
from ._directories import DirEntry
from ._file import File

__all__ = ["Client", "DirEntry", "File", "locate"]
