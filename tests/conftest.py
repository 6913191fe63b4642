import shutil
import tempfile
from pathlib import Path

import pytest

import sanitizers
from cluster import Cluster
from hosts import HostedCluster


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


@pytest.fixture
def new_cluster(scratch):
    """Makes clusters that are not up yet."""
    made = []

    def make(kind=Cluster):
        made.append(kind(scratch / f"cluster-{len(made)}"))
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
    for name in ("SPATE_CLUSTER", "SPATE_KEY_FILE"):
        monkeypatch.setenv(name, running.environment[name])
    return running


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
