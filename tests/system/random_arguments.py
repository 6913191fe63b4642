"""Seeded arguments for file operations: mostly plausible, often on an edge, now and then bad."""

import os
import random
import stat
from pathlib import Path
from typing import NamedTuple

from cluster import KIB, MIB

SLOTS = 4  # Descriptors that are kept open on each mount.
PAST_S = 1_600_000_000  # Any time that is set is before this, and any that the clock gives after.


class User(NamedTuple):
    uid: int
    gid: int
    groups: tuple = ()
    umask: int = 0


ROOT = User(0, 0)
OTHERS = [User(1001, 1001, (2001,), 0o002), User(1002, 1002, (2001, 2002), 0o022), User(1003, 2002)]
if Path("/proc/self/uid_map").read_text().split()[2] == "1":  # A namespace with one user.
    OTHERS = []

NAMES = ["a", "b", "c", "d", "e", os.fsdecode(b"\xff %\n"), "n" * 255]
# Setgid never comes without group execution: kernels disagree on when that kind is cleared.
MODES = [0o777, 0o777, 0o775, 0o770, 0o755, 0o711, 0o666, 0o664, 0o640, 0o600, 0o444, 0]
MODES += [0o1777, 0o1777, 0o2777, 0o2775, 0o3777, 0o4777, 0o6775]


class Arguments(random.Random):
    """Looks only at the reference folder, so that a seed means the same whatever is tested."""

    def __init__(self, seed, reference):
        super().__init__(seed)
        self.reference = reference
        self.open_slots = ()

    def chance(self, probability):
        return self.random() < probability

    def user(self):
        return self.choice([ROOT, ROOT, *OTHERS])

    def paths_of(self, is_kind):
        paths = []
        for folder, folders, files in os.walk(self.reference):
            for name in folders + files:
                path = f"{folder}/{name}"
                if is_kind(os.lstat(path).st_mode):
                    paths.append(path.removeprefix(f"{self.reference}/"))
        return sorted(paths)

    def new_path(self):
        """Which may be taken all the same."""
        if self.chance(0.1):
            return self.odd_path()
        parents = [path + "/" for path in self.paths_of(stat.S_ISDIR) if path.count("/") < 2]
        return self.choice(["", *parents]) + self.choice(NAMES)

    def path(self, is_kind=bool):
        paths = self.paths_of(is_kind if self.chance(0.85) else bool)
        return self.choice(paths) if paths and self.chance(0.9) else self.new_path()

    def file(self):
        return self.path(stat.S_ISREG)

    def directory(self):
        return self.path(stat.S_ISDIR)

    def any_path(self):
        return self.path() if self.chance(0.5) else self.new_path()

    def odd_path(self):
        endings = ["/", "/.", "/..", "/a", "/a/b", "/" + "n" * 256, "/a" * 2048]
        return self.choice(self.paths_of(bool) or NAMES) + self.choice(endings)

    def target(self):
        """A symlink only ever leads downwards, so that no path leaves the folder."""
        if self.chance(0.1):
            return self.choice(["", "n" * 256, "n" * 4096])
        return "/".join(self.choices(NAMES[:-1], k=self.choice([1, 1, 2])))

    def mode(self):
        return self.choice(MODES)

    def owner(self):
        uids, gids = [user.uid for user in OTHERS], [user.gid for user in OTHERS]
        return self.choice([-1, -1, 0, *uids]), self.choice([-1, 0, 2001, *gids])

    def times(self):
        """None for the present. Some file systems hold no time before 1901."""
        if self.chance(0.2):
            return None
        return tuple(self.randrange(-(2**30) * 10**9, PAST_S * 10**9) for _ in range(2))

    def open_flags(self):
        flags = self.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR, os.O_RDWR])
        for flag in (os.O_APPEND, os.O_TRUNC, os.O_DIRECT, os.O_SYNC, os.O_NOFOLLOW):
            flags |= flag * self.chance(0.12)
        return flags

    def slot(self):
        """None for a descriptor that is not open."""
        if self.open_slots and self.chance(0.96):
            return self.choice(sorted(self.open_slots))
        return None

    def any_slot(self):
        return self.randrange(SLOTS)

    def offset(self):
        """Mostly beside the edge of a page or of a chunk."""
        if self.chance(0.03):
            return -1
        unit, count = self.choice([(1, 300), (1, 300), (4 * KIB, 5), (50_001, 50), (MIB, 3)])
        return max(0, unit * self.randrange(count) + self.choice([-1, 0, 0, 1]))

    def size(self):
        return self.choice([0, 1, 1, 100, 100, 4095, 4096, 4097, 8192, 70_000, MIB, MIB + 3])

    def contents(self):
        """The size and seed of some noise."""
        return self.size(), self.randrange(1000)

    def attribute(self):
        if self.chance(0.1):
            return self.choice(["", "user.", "unknown.a", "user." + "n" * 251])
        return self.choice(["user.a", "user.a", "user.b", "user." + "n" * 250, "trusted.a"])

    def attribute_value(self):
        """Small enough for all of an inode's to fit in one block of ext4, or too large for any."""
        return self.choice([0, 1, 1, 30, 30, 300, 300, 64 * KIB + 1]), self.randrange(1000)

    def lock_range(self):
        return self.choice([0, 0, 1, 5, 10, 2**40, -1]), self.choice([0, 0, 1, 5, 10, -3])
