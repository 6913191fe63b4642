"""Storage nodes that die, hang or are cut off, as applications see it."""

import errno
import os

import pytest

from cluster import KIB, MIB, end_process, noise, overwrite, wait_until
from comparison.load import Load, pread_direct
from hosts import STORAGE_PORT


def kill(cluster, victim):
    victim.kill()
    return cluster.up


def pause(cluster, victim):
    victim.pause()
    return victim.resume


def cut_both_ways(cluster, victim):
    victim.cut_from(*cluster.others(victim))
    return cluster.mend_network


def drop_what_it_receives(cluster, victim):
    victim.drop_from(*cluster.others(victim))
    return cluster.mend_network


def drop_what_it_sends(cluster, victim):
    for other in cluster.others(victim):
        other.drop_from(victim)
    return cluster.mend_network


@pytest.mark.parametrize(
    "fault", [kill, pause, cut_both_ways, drop_what_it_receives, drop_what_it_sends]
)
def test_a_load_goes_on_without_a_node_which_then_rejoins_by_itself(hosted, fault):
    cluster = hosted.start()
    with Load(cluster.a) as load:
        end_fault = fault(cluster, cluster.storage[1])
        cluster.wait_until_down()
        load.advance()
        end_fault()
        cluster.wait_until_healthy()
        load.advance()
    print(f"the longest pause was {load.longest_pause_s:.1f} s")
    cluster.check_replicas()


def test_a_load_sees_no_error_while_each_node_is_killed_in_turn(cluster, a):
    with Load(a) as load:
        for node in cluster.nodes():
            end_process(node["pid"])
            load.advance()
            cluster.up()
    cluster.check_replicas()


def test_a_node_cut_off_from_the_manager_gives_a_client_with_old_routing_no_old_bytes(hosted):
    cluster = hosted.start()
    old, new = noise(4 * KIB, 1), noise(4 * KIB, 2)
    (cluster.a / "file").write_bytes(old + bytes(4 * KIB))
    victim, outsider = cluster.storage[0], cluster.add_host()
    b = cluster.mount("b", "--deadline", "5s", wrapper=outsider.enter)

    descriptor = os.open(b / "file", os.O_RDONLY | os.O_DIRECT)
    with open(descriptor, "rb", buffering=0):
        outsider.be_refused_by(*cluster.others(outsider, victim))
        assert pread_direct(descriptor, 4 * KIB) == old, "the victim alone should be enough"

        victim.cut_from(*cluster.others(victim, outsider))
        overwrite(cluster.a / "file", new)
        with pytest.raises(OSError) as failure:
            pread_direct(descriptor, 4 * KIB)
        assert failure.value.errno == errno.EIO

        cluster.mend_network()
        cluster.wait_until_healthy()
        assert pread_direct(descriptor, 4 * KIB) == new


def test_with_two_nodes_of_three_down_reads_go_on_and_writes_wait(hosted):
    cluster = hosted.start()
    (cluster.a / "old").write_bytes(noise(16 * MIB))
    for host in cluster.storage[:2]:
        host.kill()
    cluster.wait_until_down(2)
    writing = cluster.in_background((cluster.a / "new").write_bytes, noise(3 * MIB, 1))

    refusal = ("cp", __file__, "spate:///refused", "--deadline", "2s")
    assert "replica" in cluster.error_of(*refusal)
    assert cluster.read("old") == noise(16 * MIB)
    assert not writing.ready()

    cluster.launch(cluster.storage[0])
    writing.get(60)
    assert cluster.read("new") == noise(3 * MIB, 1)


def test_a_replica_that_missed_writes_never_serves_even_when_it_is_alone(hosted):
    cluster = hosted.start()
    stale, *current = cluster.storage
    (cluster.a / "file").write_bytes(noise(16 * MIB))
    stale.kill()
    overwrite(cluster.a / "file", noise(16 * MIB, 1))
    for host in current:
        host.kill()
    cluster.wait_until_down(3)

    cluster.launch(stale)
    cluster.wait_until_down(2)
    attempt = cluster.run("cat", "spate:///file", "--deadline", "4s", check=False)
    assert (attempt.returncode, attempt.stdout) == (1, b"")
    assert cluster.node_on(stale)["counters"]["chunk_reads"] == 0

    cluster.up()
    for _ in cluster.each_survivor():
        assert cluster.read("file") == noise(16 * MIB, 1)


def stamp_each_chunk(path, stamp):
    with open(path, "r+b", buffering=0) as file:
        for offset in range(0, 16 * MIB, MIB):
            os.pwrite(file.fileno(), stamp, offset)


def test_a_tail_that_commits_and_dies_before_it_acknowledges_rejoins_by_itself(hosted):
    cluster = hosted.start()
    victim, *peers = cluster.storage
    path = cluster.a / "file"
    path.write_bytes(bytes(16 * MIB))  # Over every chain, so the victim is the tail of some.
    wait_until(lambda: cluster.counters("chunk_written_bytes") == [16 * MIB] * 3)
    writes_before = cluster.node_on(victim)["counters"]["chunk_writes"]

    # Its replies to the other replicas are lost. TCP's bare acknowledgements still pass.
    for peer in peers:
        peer.drop_from(victim, matching=f"tcp sport {STORAGE_PORT} tcp flags psh")
    writing = cluster.in_background(stamp_each_chunk, path, b"stamp")

    def only_the_victim_has_committed_everything():
        counters = cluster.node_on(victim)["counters"]
        stored = counters["chunk_writes"] >= writes_before + 16
        return stored and not counters["pending_chunks"] and any(cluster.counters("pending_chunks"))

    wait_until(only_the_victim_has_committed_everything)
    assert not writing.ready()
    victim.kill()
    writing.get(60)  # First, or the victim's kernel would yet deliver the replies.
    cluster.mend_network()

    cluster.up()
    for _ in cluster.each_survivor():
        assert cluster.read("file") == b"stamp".ljust(MIB, b"\0") * 16
