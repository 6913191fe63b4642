"""Starts and mounts each file system, the distributed ones with three replicas on one disk.

Only for use inside scripts/isolate, whose end stops the daemons and undoes the mounts.
"""

import json
import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from comparison.host import (
    BenchError,
    find_processes,
    keep_trying,
    peak_resident_bytes,
    run,
    serves_fuse,
)

# The peers refuse 127.0.0.0/8, so the namespace's loopback device gets these too.
NODES = ["192.0.2.1", "192.0.2.2", "192.0.2.3"]


def add_node_addresses() -> None:
    for address in NODES:
        run("ip", "address", "add", f"{address}/32", "dev", "lo")


def write_durably(path: Path) -> None:
    with path.open("wb", buffering=0) as file:
        file.write(b"probe")
        os.fsync(file.fileno())


class System(ABC):
    tools: tuple[str, ...] = ()
    storage_program = ""

    def __init__(self, scratch: Path, spate: Path) -> None:
        self.spate = spate
        self.state = scratch / "state"
        self.mount = scratch / "mount"
        self.state.mkdir()
        self.mount.mkdir()

    @abstractmethod
    def start(self) -> None:
        """Returns once files written under `mount` get all their replicas."""

    def storage_pids(self) -> list[int]:
        return find_processes(lambda p: (p / "comm").read_text().strip() == self.storage_program)

    def peak_memory(self) -> dict[str, int]:
        """The largest resident size so far of any one process in each role."""
        roles = {"storage": self.storage_pids(), "mount": find_processes(serves_fuse)}
        return {role: max(map(peak_resident_bytes, pids)) for role, pids in roles.items() if pids}


class Spate(System):
    flags: Sequence[str] = ()  # More, for `spate up`.

    def up(self, nodes: int) -> None:
        flags = [f"--nodes={nodes}", "--replicas=3", "--detach", *self.flags]
        run(self.spate, "up", self.mount, "--data", self.state, *flags)

    def start(self) -> None:
        self.up(3)
        words = shlex.split(run(self.spate, "env", "--data", self.state))
        os.environ.update(dict(word.split("=", 1) for word in words if "=" in word))

    def storage_pids(self) -> list[int]:
        status = json.loads(run(self.spate, "status", "--json"))
        if not status["healthy"]:
            raise BenchError(f"the cluster is not fully replicated: {status}")
        return [node["pid"] for node in status["nodes"] if node["role"] == "storage"]


class MooseFS(System):
    tools = ("mfsmaster", "mfschunkserver", "mfsmount", "mfssetgoal", "mfscheckfile")
    storage_program = "mfschunkserver"

    def start(self) -> None:
        add_node_addresses()
        master = self.state / "master"
        master.mkdir()
        (master / "metadata.mfs").write_text("MFSM NEW")
        (master / "exports").write_text("192.0.2.0/24 / rw,alldirs,admin,maproot=0\n")
        self.launch("mfsmaster", master, EXPORTS_FILENAME=master / "exports")
        for address in NODES:
            node = self.state / address
            (node / "chunks").mkdir(parents=True)
            (node / "disks").write_text(f"{node / 'chunks'}\n")
            self.launch(
                "mfschunkserver",
                node,
                HDD_CONF_FILENAME=node / "disks",
                # Its default is to acknowledge data that a power cut would lose.
                HDD_FSYNC_BEFORE_CLOSE=1,
                MASTER_HOST=NODES[0],
                BIND_HOST=address,
                CSSERV_LISTEN_HOST=address,
            )
        keep_trying(lambda: run("mfsmount", "-H", NODES[0], "-o", "mfsnice=0", self.mount))
        run("mfssetgoal", "3", self.mount)
        keep_trying(self.check_replicas)

    @staticmethod
    def launch(program: str, folder: Path, **settings: object) -> None:
        # At the same priority as the other systems: its default is the highest.
        settings.update(DATA_PATH=folder, WORKING_USER="root", WORKING_GROUP="root", NICE_LEVEL=0)
        config = folder / "config"
        config.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
        run(program, "-c", config, "start")

    def check_replicas(self) -> None:
        probe = self.mount / "probe"
        write_durably(probe)
        copies = run("mfscheckfile", probe)
        probe.unlink()
        if "3 copies" not in copies:
            raise BenchError(f"MooseFS does not keep three copies: {copies}")


class GlusterFS(System):
    tools = ("glusterd", "gluster", "glusterfs")
    storage_program = "glusterfsd"

    def start(self) -> None:
        add_node_addresses()
        # Its state has fixed places, and the machine's own must not be touched.
        for folder in ("/var/lib/glusterd", "/var/log/glusterfs", "/run"):
            run("mount", "--mkdir", "--types", "tmpfs", "scratch", folder)
        run("glusterd")
        keep_trying(lambda: run("gluster", "peer", "status"))
        bricks = [f"{NODES[0]}:{self.state}/brick-{number}" for number in range(3)]
        volume = ["gluster", "--mode=script", "volume"]
        run(*volume, "create", "compare", "replica", "3", *bricks, "force")
        run(*volume, "start", "compare")
        keep_trying(lambda: run("mount", "-t", "glusterfs", f"{NODES[0]}:/compare", self.mount))
        keep_trying(self.check_replicas)

    def check_replicas(self) -> None:
        probe = self.mount / "probe"
        write_durably(probe)
        copies = len(list(self.state.glob("brick-*/probe")))
        probe.unlink()
        if copies != 3:
            raise BenchError(f"GlusterFS keeps {copies} copies, not three")


class Local(System):
    """The file system that the others keep their data in: one copy, and no sync at close."""

    def start(self) -> None:
        self.mount = self.state


SYSTEMS: dict[str, type[System]] = {
    "spate": Spate,
    "moosefs": MooseFS,
    "glusterfs": GlusterFS,
    "local": Local,
}
PEERS = ("moosefs", "glusterfs")
