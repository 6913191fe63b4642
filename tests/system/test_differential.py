"""Random operations on two mounts and on a local folder must have the same results and errnos.

SPATE_DIFFERENTIAL=FIRST-LAST:TURNS chooses the seeds and their length, as in 100-199:20 or 7:6.

Each seed has a folder of its own, which the mounts work on in turns. A mount may cache names and
attributes for a second, so a folder rests that long between turns, while other seeds take theirs.
Data is promised from close to open, so after each turn the mounts pass files to and fro at once.
"""

import collections
import contextlib
import errno
import itertools
import os
import reprlib
import stat
import time

import pytest

from random_arguments import ROOT, SLOTS, Arguments
from random_file_operations import close, open_file
from random_operations import OPERATIONS, View, whole_tree

DEFAULT_PLAN = "1-8:6"
SEEDS_AT_ONCE = 8
STEPS_IN_A_TURN = 120
CACHE_S = 1.05  # The kernel rounds the second up to its next tick.
SPARE_SLOT = SLOTS

brief = reprlib.Repr()
brief.maxstring = brief.maxother = 70
brief.maxdict = brief.maxlist = brief.maxtuple = 20


@contextlib.contextmanager
def acting_as(user):
    groups, umask = os.getgroups(), os.umask(user.umask)
    if user != ROOT:
        os.setgroups(user.groups)
        os.setegid(user.gid)
        os.seteuid(user.uid)
    try:
        yield
    finally:
        os.umask(umask)
        if user != ROOT:
            os.seteuid(0)
            os.setegid(0)
            os.setgroups(groups)


def outcome_of(run, view, arguments):
    try:
        return "ok", run(view, *arguments)
    except OSError as error:
        return "failed", errno.errorcode[error.errno]


def difference(ours, theirs):
    if isinstance(ours, dict) and isinstance(theirs, dict):
        key = next(key for key in [*ours, *theirs] if ours.get(key) != theirs.get(key))
        return f"{brief.repr(key)}: {difference(ours.get(key), theirs.get(key))}"
    if isinstance(ours, bytes) and isinstance(theirs, bytes):
        at = next(n for n in itertools.count() if ours[n : n + 1] != theirs[n : n + 1])
        return (
            f"{len(ours)} bytes against the local {len(theirs)}, and from byte {at}, "
            f"{ours[at : at + 8]} against {theirs[at : at + 8]}"
        )
    return f"{brief.repr(ours)} against the local {brief.repr(theirs)}"


def flush(view, slot):
    """As close does. It also frees the process's range locks, which each mount owns apart."""
    os.close(os.dup(view[slot]))


def revalidate(view, slot):
    view.reopen(slot).close()


class Trial:
    """One seed's operations."""

    def __init__(self, seed, mounts, scratch, usable, seen):
        self.seed, self.usable, self.seen = seed, usable, seen
        reference = scratch / f"seed-{seed}"
        for top in (reference, mounts[0] / reference.name):
            top.mkdir()
            top.chmod(0o777)
        self.views = {
            name: (View(mount / reference.name, reference), View(reference, reference))
            for name, mount in zip("AB", mounts, strict=True)
        }
        self.pick = Arguments(seed, reference)
        self.history = collections.deque(maxlen=60)
        self.rested_at = 0

    def compare(self, mount, run, *arguments, user=ROOT):
        """Gives whether it succeeded."""
        self.history.append(f"{mount}, user {user.uid}: {run.__name__}{brief.repr(arguments)}")
        with acting_as(user):
            ours, theirs = (outcome_of(run, view, arguments) for view in self.views[mount])
        self.history[-1] += f" -> {brief.repr(theirs[1])[:100]}"
        if ours != theirs:
            raise AssertionError(difference(ours[1], theirs[1]))
        self.seen.add((run.__name__, ours[0]))
        return ours[0] == "ok"

    def step(self, mount, among, slots, user):
        (operation,) = self.pick.choices(among, [each.weight for each in among])
        self.pick.open_slots = slots
        arguments = operation.choose(self.pick)
        self.compare(mount, operation.run, *arguments, user=ROOT if operation.as_root else user)

    @contextlib.contextmanager
    def turn(self):
        time.sleep(max(0, self.rested_at - time.monotonic()))
        try:
            yield
        except AssertionError as error:
            story = "\n".join(self.history)
            pytest.fail(f"seed {self.seed}, after\n{story}\n{error}", pytrace=False)
        self.rested_at = time.monotonic() + CACHE_S

    def work_on(self, mount):
        slots = self.views[mount][1].descriptors
        for slot in sorted(slots):
            self.compare(mount, revalidate, slot)
        for _ in range(STEPS_IN_A_TURN):
            self.step(mount, self.usable, slots, self.pick.user())
        for slot in sorted(slots):
            self.compare(mount, flush, slot)
        self.compare(mount, whole_tree)

    def pass_a_file_around(self):
        """As root, whose writes leave the mode alone: only the data and the mtime change."""
        files = self.pick.paths_of(stat.S_ISREG)
        if not files:
            return
        path = self.pick.choice(files)
        on_data = [each for each in self.usable if each.on_data]
        for mount in "ABABAB":
            self.compare(mount, open_file, SPARE_SLOT, path, self.pick.open_flags())
            for _ in range(3):
                self.step(mount, on_data, [SPARE_SLOT], ROOT)
            self.compare(mount, close, SPARE_SLOT)

    def close(self):
        for pair in self.views.values():
            for view in pair:
                while view.descriptors:
                    os.close(view.descriptors.popitem()[1])


def run_together(trials, turns):
    for number in range(turns):
        for trial in trials:
            with trial.turn():
                trial.work_on("AB"[number % 2])
                trial.pass_a_file_around()
    for trial in trials:
        with trial.turn():
            for mount in "AB":
                trial.compare(mount, whole_tree)


def usable_operations(folder):
    """Before Linux 6.6, tmpfs has no user attributes."""
    try:
        os.setxattr(folder, "user.probe", b"")
    except OSError as error:
        assert error.errno == errno.EOPNOTSUPP
        return [each for each in OPERATIONS if "xattr" not in each.run.__name__]
    return OPERATIONS


def run_seeds(seeds, turns, mounts, scratch):
    """Gives each operation that ran, with each way that it ended."""
    usable, seen = usable_operations(scratch), set()
    for start in range(0, len(seeds), SEEDS_AT_ONCE):
        with contextlib.ExitStack() as stack:
            trials = [
                stack.enter_context(contextlib.closing(Trial(seed, mounts, scratch, usable, seen)))
                for seed in seeds[start : start + SEEDS_AT_ONCE]
            ]
            run_together(trials, turns)
    return seen


def parse_plan(plan):
    seeds, turns = plan.split(":")
    first, _, last = seeds.partition("-")
    return range(int(first), int(last or first) + 1), int(turns)


PLAN = os.environ.get("SPATE_DIFFERENTIAL", DEFAULT_PLAN)


@pytest.mark.timeout(300 if PLAN == DEFAULT_PLAN else 0)
def test_random_operations_on_two_mounts_match_a_local_folder(cluster, a, b, scratch):
    seeds, turns = parse_plan(PLAN)
    seen = run_seeds(seeds, turns, (a, b), scratch)
    cluster.check_replicas()

    if len(seeds) >= SEEDS_AT_ONCE and turns >= parse_plan(DEFAULT_PLAN)[1]:
        expected = {
            (each.run.__name__, end)
            for each in usable_operations(scratch)
            for end in ("ok", "failed")
        }
        assert expected - seen == set()


def test_they_match_through_mounts_whose_tokens_cover_one_directory(
    cluster, a, scratch, monkeypatch
):
    """Such a mount has to show how it came to each inode, however that was linked or moved."""
    monkeypatch.setattr(Arguments, "user", lambda _: ROOT)
    (a / "team").mkdir()
    mounts = []
    for name in ("b", "c"):
        token = scratch / f"token-{name}"
        token.write_bytes(cluster.run("token", "create", "--user=0", "--path", a / "team").stdout)
        mounts.append(cluster.mount(name, "--key-file", token) / "team")
    run_seeds(range(1, SEEDS_AT_ONCE + 1), 4, mounts, scratch)
    cluster.check_replicas()
