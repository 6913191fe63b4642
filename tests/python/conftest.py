"""Finds the package in the build folder, and adds a cluster that tests share."""

import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from cluster import BUILD, Cluster

PACKAGES = BUILD / "python"
sys.path.insert(0, str(PACKAGES))
os.environ["PYTHONPATH"] = str(PACKAGES)

import spatefs  # noqa: E402

_numbers = itertools.count()


class Folder(NamedTuple):
    path: str
    url: str
    mounted: Path


@pytest.fixture
def client(cluster):
    with spatefs.Client() as connected:
        yield connected


@pytest.fixture(scope="session")
def _session_cluster():
    folder = Path(tempfile.mkdtemp(prefix="spate-test-", dir="/var/tmp"))
    folder.chmod(0o755)
    running = Cluster(folder)
    try:
        yield running.up()
    finally:
        running.close()
        shutil.rmtree(folder)


@pytest.fixture
def shared_cluster(_session_cluster, monkeypatch):
    """For tests that leave it running. This process's environment selects it."""
    for name in ("SPATE_CLUSTER", "SPATE_KEY_FILE"):
        monkeypatch.setenv(name, _session_cluster.environment[name])
    return _session_cluster


@pytest.fixture
def shared_client(shared_cluster):
    with spatefs.Client() as connected:
        yield connected


@pytest.fixture
def folder(shared_cluster, shared_client):
    """An empty directory in the shared cluster."""
    name = f"t{next(_numbers)}"
    shared_client.mkdir(f"/{name}")
    return Folder(f"/{name}", f"spate:///{name}", shared_cluster.a / name)
