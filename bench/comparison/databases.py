"""Database servers of our own, for shared stores. The system tests use them too."""

import ctypes
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self
from urllib.parse import quote

from comparison.host import BenchError, keep_trying, run

PASSWORD = "open/sesame@1%"
PR_SET_PDEATHSIG = 1
START_TIMEOUT_S = 60


def fdb_url(cluster_file: str, name: str) -> str:
    return f"fdb:{os.path.abspath(cluster_file)}?prefix={name}"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def find_programs() -> Path:
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=os.path.getmtime)
    initdb = packaged[-1] if packaged else shutil.which("initdb")
    if initdb is None:
        raise BenchError("PostgreSQL is not installed; run scripts/bootstrap test")
    return Path(initdb).parent


def leave_root() -> list[str]:
    """PostgreSQL refuses to run as root. Gives the words that start a command as someone else."""
    if os.geteuid() != 0:
        return []
    if Path("/proc/self/uid_map").read_text().split()[2] == "1":  # A namespace with no other user.
        return ["unshare", "--user", "--map-user=1", "--map-group=1"]
    nobody = pwd.getpwnam("nobody")
    ids = [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}"]
    return ["setpriv", *ids, "--clear-groups", "--pdeathsig=keep"]


class Postgres:
    """With default settings, on loopback, and asking for a password. It ends with this process."""

    def __init__(self, parent: Path = Path("/var/tmp")) -> None:
        self.programs = find_programs()
        self.as_owner = leave_root()
        self.folder = Path(tempfile.mkdtemp(prefix="spate-postgres-", dir=parent))
        self.server: subprocess.Popen[bytes] | None = None
        self.port = free_port()

    def __enter__(self) -> Self:
        if self.as_owner[:1] == ["setpriv"]:
            shutil.chown(self.folder, "nobody")
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = ["--username=spate", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        try:
            subprocess.run(
                [*self.as_owner, self.programs / "initdb", *options, "--no-locale", "data"],
                cwd=self.folder,
                stdout=subprocess.DEVNULL,
                check=True,
            )
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, password: str = PASSWORD) -> str:
        return f"postgresql://spate:{quote(password, safe='')}@127.0.0.1:{self.port}/postgres"

    def new_store(self, name: str) -> str:
        self.run_sql(f'CREATE SCHEMA "{name}"')
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def run_sql(self, sql: str) -> str:
        command = [str(self.programs / "psql"), "-XAtq", "-c", sql, self.url()]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    def start(self) -> None:
        """Returns once it takes connections."""
        words = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        with (self.folder / "log").open("ab") as log:
            self.server = subprocess.Popen(
                [*self.as_owner, self.programs / "postgres", *words],
                cwd=self.folder,
                stdout=log,
                stderr=log,
                preexec_fn=lambda: ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGQUIT),
            )
        deadline = time.monotonic() + START_TIMEOUT_S
        ask = [str(self.programs / "pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        while subprocess.run(ask, check=False).returncode != 0:
            if self.server.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"PostgreSQL did not start:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.02)

    def stop(self) -> None:
        """As a crash would: the next start recovers from the log."""
        if self.server is not None:
            self.server.send_signal(signal.SIGQUIT)
            self.server.wait()
            self.server = None


class FoundationDB:
    """One `fdbserver` from the PATH, with the storage engine `ssd`."""

    programs = ("fdbserver", "fdbcli")

    def __init__(self, parent: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="spate-fdb-", dir=parent))
        self.cluster_file = self.folder / "fdb.cluster"
        self.address = f"127.0.0.1:{free_port()}"
        self.server: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.cluster_file.write_text(f"spate:bench@{self.address}\n")
        self.launch()
        self.ask("configure new single ssd")
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def new_store(self, name: str) -> str:
        return fdb_url(str(self.cluster_file), name)

    def ask(self, command: str) -> None:
        run("fdbcli", "-C", self.cluster_file, "--timeout", "30", "--exec", command)

    def launch(self) -> None:
        words = ["fdbserver", "-C", str(self.cluster_file), "-p", self.address, "-d", "data"]
        self.server = subprocess.Popen(words, cwd=self.folder, stdout=subprocess.DEVNULL)

    def start(self) -> None:
        """Returns once it commits."""
        self.launch()
        keep_trying(lambda: self.ask("writemode on; set probe 1"))

    def stop(self) -> None:
        if self.server is not None:
            self.server.kill()
            self.server.wait()
            self.server = None
