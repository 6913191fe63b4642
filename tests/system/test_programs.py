"""Unchanged programs, working across two mounts."""

import fcntl
import os
import re
import subprocess

import pytest

from cluster import KIB, MIB, ROOT, describe_tree, mpirun, noise

# Open MPI is kept to shared memory, and from probing for fabrics.
MPI_SETTINGS = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
GIT_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.com" for role in ("AUTHOR", "COMMITTER")},
}


def run(*words, settings=None, **options):
    environment = os.environ | {"LC_ALL": "C"} | (settings or {})
    done = subprocess.run(words, env=environment, capture_output=True, timeout=240, **options)
    assert done.returncode == 0, (done.stdout[-2000:] + done.stderr).decode(errors="replace")
    return done.stdout.decode(errors="replace")


@pytest.mark.parametrize("library", ["ompio", "romio"])
def test_four_mpi_ranks_on_two_mounts_write_one_file_collectively(a, b, scratch, library):
    component = re.search(rf"MCA io: ({library}\d*)", run("ompi_info"))
    if not component:
        pytest.skip(f"this Open MPI has no {library}")
    program = scratch / "mpi_io"
    run("mpicc", "-O2", "-o", program, ROOT / "examples" / "mpi_io.c")

    # Either library might leave the writing to one rank of each host, and so here to one mount.
    hints = scratch / "hints"
    hints.write_text("cb_config_list *:*\ncb_buffer_size 300000\n")
    settings = MPI_SETTINGS | {
        "OMPI_MCA_io": component[1],
        "OMPI_MCA_io_ompio_num_aggregators": "4",
        "OMPI_MCA_io_ompio_bytes_per_agg": "300000",
        "ROMIO_HINTS": str(hints),
    }
    # The ranks all give the same name, as they would on hosts of their own.
    first, second = (["-n", "2", "--wdir", mount, program, "result"] for mount in (a, b))
    assert "4 ranks wrote" in run(*mpirun(4), *first, ":", *second, settings=settings)

    length = 4 * 200 * 10_007
    expected = (bytes(range(1, 252)) * (length // 251 + 1))[:length]
    assert (a / "result").read_bytes() == (b / "result").read_bytes() == expected


def write_pieces(path, data, offsets, size):
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT)
    for offset in offsets:
        piece = data[offset : offset + size]
        assert os.pwrite(descriptor, piece, offset) == len(piece)
    os.close(descriptor)


@pytest.mark.parametrize(("size", "pieces"), [(47, 400), (4099, 400), (MIB + 1, 16)])
def test_many_processes_on_two_mounts_write_disjoint_unaligned_ranges(cluster, a, b, size, pieces):
    data = noise(size * pieces - 5)
    writers = []
    for number in range(8):
        # Half go backwards, so that the longest length is not the last to be published.
        offsets = range(number * size, len(data), 8 * size)[:: 1 if number < 4 else -1]
        path = (a, b)[number % 2] / "shared"
        writers.append(cluster.in_background(write_pieces, path, data, offsets, size))
    for writer in writers:
        writer.get(240)
    for mount in (a, b):
        with open(mount / "shared", "rb") as file:
            assert os.fstat(file.fileno()).st_size == len(data)
            assert file.read() == data


def git(folder, *words, **options):
    return run("git", "-C", folder, *words, settings=GIT_SETTINGS, **options)


def make_repository(folder):
    """400 files in 30 folders, and a history that changes each of them several times."""
    stream = bytearray()
    for commit in range(40):
        stream += b"commit refs/heads/main\ncommitter Test <test@example.com> 1 +0000\ndata 0\n"
        for number in range(commit % 10, 400, 10):
            size = 3 * MIB if number == 0 else number * 20
            data = noise(size, number) + b"version %d" % commit
            mode = b"755" if number % 7 == 0 else b"644"
            stream += b"M %s inline %d/%d\n" % (mode, number % 30, number)
            stream += b"data %d\n%s\n" % (len(data), data)
    folder.mkdir()
    git(folder, "init", "--bare", "--initial-branch=main")
    git(folder, "fast-import", input=stream)


def test_git_clones_commits_and_collects_garbage(a, b, scratch):
    make_repository(scratch / "origin")
    git(a, "clone", "--no-local", scratch / "origin", "clone")
    (a / "clone/0/0").write_text("changed")
    git(a / "clone", "commit", "--all", "--message=Change")
    git(a / "clone", "gc", "--prune=now")
    for mount in (a, b):
        assert git(mount / "clone", "fsck", "--full", "--strict") == ""
        assert git(mount / "clone", "status", "--porcelain") == ""
    assert git(b / "clone", "rev-list", "--count", "HEAD") == "41\n"

    # A local clone makes hard links.
    git(b, "clone", "--bare", "clone", "linked")
    assert {pack.stat().st_nlink for pack in b.glob("linked/objects/pack/*.pack")} == {2}
    assert git(a / "linked", "fsck", "--full") == ""


@pytest.fixture
def source(scratch):
    """A local tree with everything that an archiver keeps."""
    top = scratch / "source"
    for number in range(60):
        path = top / str(number % 5) / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(noise(number * 500, number))
        path.chmod([0o644, 0o400, 0o4755][number % 3])
        os.utime(path, ns=(0, number * 1_234_567_890_123_457))
    (top / "odd \n%\udcff").write_bytes(noise(2 * MIB + 1))
    with open(top / "sparse", "wb") as file:
        file.seek(16 * MIB)
        file.write(noise(5 * KIB))
        file.truncate(32 * MIB)
    os.link(top / "1/1", top / "2/link")
    os.mkfifo(top / "pipe")
    (top / "symlink").symlink_to("1/1")
    (top / "3").chmod(0o3775)
    try:
        for path in (top / "3", top / "3/3"):
            os.setxattr(path, "user.origin", noise(200))
    except OSError:
        pytest.skip("the local file system has no extended attributes")
    return top


def check_copy(copy, source):
    assert describe_tree(copy) == describe_tree(source)
    assert (copy / "1/1").samefile(copy / "2/link")
    assert (copy / "sparse").stat().st_blocks * 512 < 4 * MIB
    for name in ("3", "3/3"):
        assert os.getxattr(copy / name, "user.origin") == noise(200)
    for path in source.glob("?/*"):
        assert (copy / path.relative_to(source)).stat().st_mtime_ns == path.stat().st_mtime_ns


def test_a_second_rsync_sends_nothing(a, b, source):
    def rsync(origin, copy):
        return run("rsync", "-aHXS", "--itemize-changes", f"{origin}/", copy)

    assert "sparse" in rsync(source, a / "copy")
    assert rsync(source, a / "copy") == rsync(source, b / "copy") == ""
    check_copy(b / "copy", source)
    rsync(b / "copy", b / "again")
    check_copy(a / "again", source)


def test_tar_unpacks_and_packs_a_tree_unchanged(a, b, source):
    def tar(action, archive, folder, *words):
        flags = ["--format=posix", "--xattrs", "--sparse"]
        return run("tar", action, *flags, "--file", archive, "--directory", folder, *words)

    (a / "copy").mkdir()
    tar("--create", a / "first.tar", source, ".")
    tar("--extract", a / "first.tar", a / "copy")
    # It fails if a file seems to change while it is read.
    tar("--create", b / "second.tar", b / "copy", ".")
    check_copy(b / "copy", source)
    assert tar("--compare", a / "second.tar", source) == ""


def test_hdf5_files_pass_between_mounts_and_a_writer_shuts_readers_out(a, b):
    h5py = pytest.importorskip("h5py")

    def open_when_free(path, mode):
        """A mount hears of the last close, which frees the lock, only after it has returned."""
        with open(path) as probe:
            fcntl.flock(probe, fcntl.LOCK_EX)
            fcntl.flock(probe, fcntl.LOCK_UN)
        return h5py.File(path, mode)

    rows = [list(noise(1000, number)) for number in range(600)]
    with h5py.File(a / "data.h5", "w") as file:
        file.create_dataset("rows", data=rows[:300], maxshape=(None, 1000), compression="gzip")
        with pytest.raises(BlockingIOError):
            h5py.File(b / "data.h5", "r")
    with open_when_free(b / "data.h5", "r+") as file:
        file["rows"].resize(600, axis=0)
        file["rows"][300:] = rows[300:]
    with open_when_free(a / "data.h5", "r") as file:
        assert file["rows"][:].tolist() == rows
