"""A dataset with one sample for each file under a folder."""

import errno
import os
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, SupportsIndex

from spatefs import Client, locate
from spatefs._paths import AnyPath
from spatefs.torch._dataset import BatchDataset, Transform
from spatefs.torch._indexing import Progress, in_parallel


class Names:
    """A list of file names in two flat buffers."""

    def __init__(self) -> None:
        self._text = bytearray()
        self._bounds = array("q", [0])

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, number: int) -> str:
        return os.fsdecode(bytes(self._text[self._bounds[number] : self._bounds[number + 1]]))

    def append(self, name: str) -> None:
        self._text += os.fsencode(name)
        self._bounds.append(len(self._text))

    def extend(self, other: "Names") -> None:
        start = len(self._text)
        self._text += other._text
        self._bounds.extend(start + end for end in other._bounds[1:])


@dataclass
class Folder:
    path: str
    # The subfolder of the root that this is or lies in. Empty for the root.
    top: str
    # The inodes from the root down to this.
    lineage: tuple[int, ...]
    files: Names = field(default_factory=Names)


def list_folder(
    client: Client, suffixes: tuple[str, ...], progress: Progress, folder: Folder
) -> list[Folder]:
    """Fills in the folder's files, and gives its subfolders."""
    subfolders = []
    for entry in client.scandir(folder.path):
        progress.advance()
        if entry.is_dir():
            inode = entry.stat().st_ino
            if inode in folder.lineage:
                raise OSError(errno.ELOOP, "a symlink leads to a folder above itself", entry.path)
            top = folder.top or entry.name
            subfolders.append(Folder(entry.path, top, (*folder.lineage, inode)))
        elif entry.name.lower().endswith(suffixes):
            if entry.is_file():
                folder.files.append(entry.name)
            elif entry.is_symlink():
                entry.stat()  # Raises if it dangles, since a sample would be missing.
    return subfolders


def list_tree(client: Client, root: str, suffixes: tuple[str, ...]) -> list[Folder]:
    """Every folder, in the order of torchvision's ImageFolder."""
    visit = partial(list_folder, client, suffixes, Progress(f"listing {root}", "entries"))
    level = [Folder(root, "", (client.stat(root).st_ino,))]
    folders = []
    while level:
        folders += level
        level = [subfolder for found in in_parallel(visit, level) for subfolder in found]
    return sorted(folders, key=lambda folder: (folder.top, folder.path))


class FolderDataset(BatchDataset):
    """The files under `root`, at any depth and in a fixed order. A sample is a file's bytes.

    `suffixes` keeps only the names that end with one of them, in any case. With `labels`, each
    subfolder of `root` is a class, and a sample is `(bytes, number of its class)`; `classes` has
    their names. `transform` is applied to the bytes.
    """

    def __init__(
        self,
        root: AnyPath,
        *,
        suffixes: str | Iterable[str] | None = None,
        labels: bool = False,
        transform: Transform | None = None,
        client: Client | None = None,
    ) -> None:
        self._client, root = locate(root, client)
        if suffixes is None or isinstance(suffixes, str):
            suffixes = [suffixes or ""]
        endings = tuple(suffix.lower() for suffix in suffixes)
        folders = list_tree(self._client, root, endings)

        self.classes = sorted({folder.top for folder in folders} - {""}) if labels else []
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        folders = [folder for folder in folders if folder.files and (folder.top or not labels)]
        if not folders:
            wanted = "files" if "" in endings else f"files that end with one of {list(endings)}"
            where = "in this folder's subfolders" if labels else "under this folder"
            raise FileNotFoundError(errno.ENOENT, f"there are no {wanted} {where}", root)

        super().__init__((len(folder.files) for folder in folders), transform)
        self._labels = array("i", (self.class_to_idx[each.top] for each in folders if labels))
        self._folders, self._files = Names(), Names()
        for folder in folders:
            self._folders.append(folder.path.removesuffix("/"))
            self._files.extend(folder.files)

    def path(self, index: SupportsIndex) -> str:
        """The file of a sample."""
        return self._path(*self._place(index))

    def _path(self, folder: int, number: int) -> str:
        return f"{self._folders[folder]}/{self._files[self._part_starts[folder] + number]}"

    def _read(self, places: list[tuple[int, int]]) -> list[Any]:
        contents = self._client.read_batch([(self._path(*place), 0, None) for place in places])
        samples = [self._transformed(content) for content in contents]
        if not self._labels:
            return samples
        labels = [self._labels[folder] for folder, _ in places]
        return list(zip(samples, labels, strict=True))
