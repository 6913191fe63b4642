"""OSErrors that name the caller's own path."""

import os


def system_error(code: int, path: object) -> OSError:
    return OSError(code, os.strerror(code), path)


def about(error: OSError, path: object) -> OSError:
    """A copy that names `path`, since one error may stand for several requests."""
    return OSError(error.errno, error.strerror, path)


class Naming:
    """Puts the paths in any OSError that passes through."""

    __slots__ = ("_paths",)

    def __init__(self, *paths: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> None:
        self._paths = paths

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # One without an errno came from a signal handler.
        if isinstance(error, OSError) and error.errno is not None:
            for attribute, path in zip(("filename", "filename2"), self._paths, strict=False):
                setattr(error, attribute, os.fspath(path))
