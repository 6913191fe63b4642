import contextlib
import os
import shutil
import tempfile
import uuid
from pathlib import Path

import pytest

import sanitizers
from cluster import SOFTWARE_RDMA, Cluster
from comparison.databases import Postgres, fdb_url
from comparison.s3 import Minio, Proxy
from hosts import HostedCluster
from linked import Linked

FDB_CLUSTER_FILE = os.environ.get("SPATE_TEST_FDB")
# With an engine here, every cluster from `spate up` has its metadata there.
ENGINE_OF_ALL = os.environ.get("SPATE_TEST_STORE")
# With "rdma" or "tls" here, all file data goes by that.
TRANSPORTS = {"rdma": SOFTWARE_RDMA, "tls": {"SPATE_TRANSPORT": "tls"}, None: {}}
TRANSPORT_OF_ALL = TRANSPORTS[os.environ.get("SPATE_TEST_TRANSPORT")]
NEEDS_FDB = pytest.mark.skipif(not FDB_CLUSTER_FILE, reason="SPATE_TEST_FDB is not set")


@pytest.fixture
def scratch(monkeypatch):
    """A folder. A test that has one fails if a sanitizer reports on any process that it started."""
    # /tmp may be in memory, and pytest's own folders are closed to other users.
    folder = Path(tempfile.mkdtemp(prefix="spate-test-", dir="/var/tmp"))
    folder.chmod(0o755)
    reports = folder / "sanitizers"
    reports.mkdir()
    reports.chmod(0o1777)
    for name, value in sanitizers.options(reports).items():
        monkeypatch.setenv(name, value)
    yield folder
    found = [report.read_text(errors="replace") for report in sorted(reports.iterdir())]
    shutil.rmtree(folder)
    if found:
        pytest.fail("\n".join(found), pytrace=False)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["postgresql", pytest.param("fdb", marks=[pytest.mark.fdb, NEEDS_FDB])])
def engine(request):
    """Each engine that several meta servers can share."""
    return request.param


@pytest.fixture
def new_store(request):
    """Gives the URL of an empty store on such an engine."""

    def make(engine):
        name = f"test_{uuid.uuid4().hex[:16]}"
        if engine == "fdb":
            return fdb_url(FDB_CLUSTER_FILE, name)
        return request.getfixturevalue("postgres").new_store(name)

    return make


@pytest.fixture
def new_cluster(scratch, new_store):
    """Makes clusters that are not up yet."""
    made = []

    def make(kind=Cluster):
        made.append(kind(scratch / f"cluster-{len(made)}"))
        made[-1].environment |= TRANSPORT_OF_ALL
        if ENGINE_OF_ALL:
            metas = os.environ.get("SPATE_TEST_METAS", "3")
            made[-1].first_flags = ["--store", new_store(ENGINE_OF_ALL), "--metas", metas]
        return made[-1]

    yield make
    for cluster in made:
        cluster.close()
        for log in sorted(cluster.data.glob("logs/*.log")):
            print(f"--- {log.name}\n{log.read_text(errors='replace')[-2000:]}")


@pytest.fixture
def cluster(new_cluster, monkeypatch):
    """A running cluster, which this process's environment selects."""
    running = new_cluster().up()
    for name in ("SPATE_CLUSTER", "SPATE_KEY_FILE", *TRANSPORT_OF_ALL):
        monkeypatch.setenv(name, running.environment[name])
    return running


@pytest.fixture(scope="session")
def minio():
    folder = tempfile.TemporaryDirectory(prefix="spate-test-", dir="/var/tmp")
    with folder, Minio(Path(folder.name)) as server:
        yield server


@pytest.fixture
def link_to(minio):
    """Gives a cluster a new bucket, behind a proxy."""
    with contextlib.ExitStack() as stack:
        yield lambda cluster: Linked(cluster, stack.enter_context(Proxy(minio)), minio)


@pytest.fixture
def linked(cluster, link_to):
    return link_to(cluster)


@pytest.fixture
def hosted(new_cluster):
    """A cluster with a host for each role, to be started by the test."""
    return new_cluster(HostedCluster)


@pytest.fixture
def a(cluster):
    return cluster.a


@pytest.fixture
def b(cluster):
    """A second mount of the same cluster."""
    return cluster.mount("b")
