import shutil
import tempfile
from pathlib import Path

import pytest

from cluster import Cluster


@pytest.fixture
def scratch():
    # /tmp may be in memory, and pytest's own folders are closed to other users.
    folder = Path(tempfile.mkdtemp(prefix="spate-test-", dir="/var/tmp"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def new_cluster(scratch):
    """Makes clusters that are not up yet."""
    made = []

    def make():
        made.append(Cluster(scratch / f"cluster-{len(made)}"))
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
def a(cluster):
    return cluster.a


@pytest.fixture
def b(cluster):
    """A second mount of the same cluster."""
    return cluster.mount("b")
