"""What an earlier release stored opens whole."""

import os
from pathlib import Path

from cluster import end_process, noise

# The data folder of `spate up --nodes 1 --replicas 1`, without its key and logs, by the last
# release whose disks had no journal. It was killed, so its last changes are only in RocksDB's logs.
WITHOUT_JOURNAL = Path(__file__).parent / "data" / "cluster-without-journal.tar.gz"
ITS_FILES = {"folder/large": noise(251) * 10000, "small": noise(100) * 50, "empty": b""}
# The same, with its key and two tokens. Both are for uid 4321 and only to read /team, which has the
# file "notes". The second was revoked.
WITH_TOKENS = WITHOUT_JOURNAL.with_name("cluster-with-tokens.tar.gz")


def test_a_cluster_from_before_the_journal_keeps_its_files_and_takes_more(new_cluster):
    cluster = new_cluster().up_from(WITHOUT_JOURNAL)
    files = dict(ITS_FILES)
    assert {name: cluster.read(name) for name in files} == files
    assert os.readlink(cluster.a / "link") == "folder/large"
    for name in ("small", "folder/large", "new"):
        with open(cluster.a / name, "ab") as file:
            file.write(b"more")
        files[name] = files.get(name, b"") + b"more"

    for pid in cluster.pids():
        end_process(pid)
    cluster.up()
    assert {name: cluster.read(name) for name in files} == files
    cluster.check_replicas()


def test_tokens_that_a_release_issued_allow_what_they_did(new_cluster):
    cluster = new_cluster().up_from(WITH_TOKENS)
    good, revoked = (f"--key-file={cluster.data / name}.token" for name in ("good", "revoked"))
    assert cluster.run("cat", good, "spate:///team/notes").stdout == b"ours\n"
    assert "read-only" in cluster.error_of("rm", good, "spate:///team/notes")
    assert "outside the directory" in cluster.error_of("cat", good, "spate:///beside")
    assert "has been revoked" in cluster.error_of("cat", revoked, "spate:///team/notes")
    assert b"/team" in cluster.run("token", "list").stdout
