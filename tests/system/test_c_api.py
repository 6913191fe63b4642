"""libspate.so, called as a C program calls it."""

import ctypes
import errno
import os
import random
import re
import stat
import subprocess
import sys
from ctypes import byref, c_char_p, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, sizeof

import pytest

import sanitizers
from cluster import BUILD, MIB, ROOT, noise, wait_until

READ, WRITE, CREATE, NO_REPLACE = 0x01, 0x02, 0x04, 0x40


def struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


Request = struct(
    file=c_void_p, buffer=c_void_p, length=c_size_t, offset=c_uint64, tag=c_uint64, kind=c_uint64
)
Completion = struct(tag=c_uint64, result=c_int64, message=c_char_p)
WholeFile = struct(
    path=c_char_p, buffer=c_void_p, capacity=c_size_t, data=c_void_p, length=c_uint64, code=c_int64
)
CacheOptions = struct(
    size=c_size_t, capacity=c_uint64, ttl_ms=c_uint64, replicas=c_uint32, timeout_ms=c_uint32
)
CacheItem = struct(
    key=c_char_p, key_length=c_size_t, buffer=c_void_p, length=c_size_t, result=c_int64
)
Options = struct(
    size=c_size_t,
    cluster=c_char_p,
    key_file=c_char_p,
    deadline_ms=c_uint32,
    io_threads=c_uint32,
    transport=c_char_p,
    rdma_devices=c_char_p,
    rdma_provider=c_char_p,
)
PageScope = struct(
    size=c_size_t, model=c_char_p, dtype=c_char_p, salt=c_char_p, page_tokens=c_uint32
)
# As a program built with an older, shorter header would have it.
Attributes = struct(size=c_size_t, inode=c_uint64, length=c_uint64, mode=c_uint32, links=c_uint32)


# A sanitizer's runtime must be in a process from its start, so these tests then run in another.
PRELOADED = "SPATE_TEST_PRELOADED"
NEEDS_PRELOAD = PRELOADED not in os.environ and sanitizers.runtime()
if PRELOADED in os.environ:
    del os.environ["LD_PRELOAD"]  # The system's programs have no use for it, and some crash on it.

if NEEDS_PRELOAD:

    def test_the_library_passes_these_tests_under_its_sanitizer(scratch):
        environment = os.environ | {PRELOADED: "1", "LD_PRELOAD": sanitizers.runtime()}
        environment["ASAN_OPTIONS"] += ":detect_leaks=0"  # Python does not free all at its exit.
        subprocess.run([sys.executable, "-m", "pytest", __file__], env=environment, check=True)


@pytest.fixture(scope="module")
def api():
    if NEEDS_PRELOAD:
        pytest.skip("it runs in a process that has the sanitizer's runtime")
    library = ctypes.CDLL(BUILD / "libspate.so")
    library.spate_last_error.restype = c_char_p
    for function in (library.spate_pread, library.spate_pwrite):
        function.argtypes = [c_void_p, c_void_p, c_size_t, c_uint64]
    library.spate_ftruncate.argtypes = [c_void_p, c_uint64]
    library.spate_queue_submit.argtypes = [c_void_p, c_void_p, c_size_t, c_size_t]
    library.spate_queue_reap.argtypes = [c_void_p] * 2 + [c_size_t] * 2 + [ctypes.c_int, c_size_t]
    library.spate_read_files.argtypes = [c_void_p, c_void_p, c_size_t, c_size_t]
    library.spate_register_memory.argtypes = [c_void_p, c_void_p, c_size_t]
    library.spate_free.argtypes = [c_void_p]
    for name in ("put", "get", "sizes", "match_prefix", "delete"):
        getattr(library, f"spate_cache_{name}").argtypes = [c_void_p] * 2 + [c_size_t] * 2
    library.spate_page_keys.argtypes = [c_void_p, c_void_p, c_size_t, c_void_p, c_size_t]
    return library


def make(function, *arguments):
    handle = c_void_p()
    assert function(*arguments, byref(handle)) == 0
    return handle


@pytest.fixture
def client(api, cluster):
    handle = make(api.spate_connect, None)
    yield handle
    assert api.spate_disconnect(handle) == 0


@pytest.fixture
def path():
    return b"/name"


def submit(api, queue, *requests):
    array = (Request * len(requests))(*requests)
    return api.spate_queue_submit(queue, array, len(array), sizeof(Request))


def reap(api, queue, count, timeout_ms=-1):
    array = (Completion * count)()
    reaped = api.spate_queue_reap(queue, array, count, count, timeout_ms, sizeof(Completion))
    assert reaped >= 0
    return {each.tag: (each.result, each.message) for each in array[:reaped]}


def test_the_library_exports_only_its_api_and_needs_no_server_library():
    library = BUILD / "libspate.so"
    symbols = subprocess.check_output(["nm", "-D", "-j", "--defined-only", library], text=True)
    versions = dict(symbol.split("@@") for symbol in symbols.split() if "@@" in symbol)
    assert all("@@" in symbol or symbol.startswith("SPATE_") for symbol in symbols.split())
    header = (ROOT / "include/spate/spate.h").read_text()
    assert set(versions) == set(re.findall(r"^SPATE_API .*?(\w+)\(", header, re.MULTILINE))
    # Programs are linked to these names and versions, so the list only grows.
    listed = (ROOT / "tests/system/data/exported-symbols.txt").read_text().split()
    assert versions == dict(symbol.split("@@") for symbol in listed)
    needed = subprocess.check_output(["ldd", library], text=True)
    assert "rocksdb" not in needed and "fuse" not in needed


def test_a_larger_struct_is_accepted_only_if_its_tail_is_zero(api, cluster):
    options = (c_uint64 * 16)(128)
    assert api.spate_disconnect(make(api.spate_connect, options)) == 0
    options[15] = 1
    assert api.spate_connect(options, byref(c_void_p())) == -errno.E2BIG
    assert api.spate_connect((c_uint64 * 16)(), byref(c_void_p())) == -errno.EINVAL
    assert b"sizeof(spate_options)" in api.spate_last_error()


@pytest.mark.parametrize("transport", [b"tcp", b"rdma"])
def test_registered_memory_is_used_in_place_by_rdma_and_works_without(api, new_cluster, transport):
    cluster = new_cluster().up("--transport", "rdma", "--rdma-provider", "tcp")
    place = [cluster.environment[name].encode() for name in ("SPATE_CLUSTER", "SPATE_KEY_FILE")]
    options = Options(sizeof(Options), *place, transport=b"ib", rdma_provider=b"tcp")
    assert api.spate_connect(byref(options), byref(c_void_p())) == -errno.EINVAL
    options.transport = transport
    client = make(api.spate_connect, byref(options))
    data = noise(5 * MIB + 1)
    memory = ctypes.create_string_buffer(data, 2 * len(data))
    assert api.spate_register_memory(client, memory, len(memory)) == 0
    assert api.spate_register_memory(client, byref(memory, 1), 1) == -errno.EEXIST
    assert api.spate_register_memory(client, None, 1) == -errno.EINVAL

    file = make(api.spate_open, client, b"/file", READ | WRITE | CREATE, 0o644)
    assert api.spate_pwrite(file, memory, len(data), 4097) == len(data)
    assert api.spate_pread(file, byref(memory, len(data)), len(data), 4097) == len(data)
    assert memory.raw == 2 * data
    way = "rdma_zero_copy_bytes" if transport == b"rdma" else "tcp_bytes"
    wait_until(lambda: cluster.total(way) == 2 * len(data))
    assert api.spate_unregister_memory(client, memory) == 0
    assert api.spate_unregister_memory(client, memory) == -errno.ENOENT
    assert (api.spate_close(file), api.spate_disconnect(client)) == (0, 0)


def test_a_file_allows_only_the_access_that_it_was_opened_for(api, client, path):
    writer = make(api.spate_open, client, path, WRITE | CREATE, 0o400)
    reader = make(api.spate_open, client, path, READ, 0)
    buffer = ctypes.create_string_buffer(100)
    assert api.spate_pwrite(writer, b"abcdef", 6, 2) == 6
    assert api.spate_ftruncate(writer, 5) == 0
    assert api.spate_pread(reader, buffer, 100, 1) == 4
    assert buffer.raw[:4] == b"\0abc"
    attributes = Attributes(sizeof(Attributes))
    assert api.spate_fstat(reader, byref(attributes)) == 0
    assert (attributes.length, attributes.mode) == (5, stat.S_IFREG | 0o400)
    assert api.spate_pread(writer, buffer, 1, 0) == -errno.EBADF
    assert api.spate_pwrite(reader, buffer, 1, 0) == -errno.EBADF
    assert api.spate_ftruncate(reader, 0) == -errno.EBADF
    assert api.spate_disconnect(client) == -errno.EBUSY
    assert api.spate_close(reader) == api.spate_close(writer) == 0


def test_names_are_made_renamed_listed_and_removed(api, client, path):
    for name in (b"", b"/b", b"/c"):
        assert api.spate_mkdir(client, path + name, 0o750) == 0
    assert api.spate_rename(client, path + b"/c", path + b"/b", NO_REPLACE) == -errno.EEXIST
    assert api.spate_rename(client, path + b"/c", path + b"/a", 0) == 0
    listing = make(api.spate_opendir, client, path)
    name, attributes, found = c_char_p(), Attributes(sizeof(Attributes)), []
    while api.spate_readdir(listing, byref(name), byref(attributes)) == 1:
        found.append((name.value, attributes.mode))
    assert api.spate_closedir(listing) == 0
    assert found == [(b"a", stat.S_IFDIR | 0o750), (b"b", stat.S_IFDIR | 0o750)]
    assert api.spate_rmdir(client, path) == -errno.ENOTEMPTY
    assert api.spate_rmdir(client, path + b"/a") == 0
    assert api.spate_stat(client, path + b"/a", 0, byref(attributes)) == -errno.ENOENT


def test_special_files_and_links_are_described_and_only_regular_files_open(api, client, a):
    kinds = {"block": stat.S_IFBLK, "char": stat.S_IFCHR, "pipe": stat.S_IFIFO}
    kinds |= {"plain": stat.S_IFREG, "socket": stat.S_IFSOCK}
    for name, kind in kinds.items():
        os.mknod(a / name, kind | 0o600, os.makedev(240, 7))
        os.link(a / name, a / f"{name} again")
    listing = make(api.spate_opendir, client, b"/")
    name, attributes, found = c_char_p(), Attributes(sizeof(Attributes)), {}
    while api.spate_readdir(listing, byref(name), byref(attributes)) == 1:
        found[name.value.decode()] = (attributes.mode, attributes.links, attributes.inode)
    assert api.spate_closedir(listing) == 0
    for name, kind in kinds.items():
        assert api.spate_stat(client, name.encode(), 0, byref(attributes)) == 0
        assert attributes.mode == kind | 0o600
        assert found[name] == found[f"{name} again"] == (attributes.mode, 2, attributes.inode)
        if kind != stat.S_IFREG:
            assert api.spate_open(client, name.encode(), READ, 0, byref(c_void_p())) == -errno.ENXIO


def test_a_queue_takes_what_fits_and_holds_its_files_until_reaped(api, client, path):
    file = make(api.spate_open, client, path, WRITE | CREATE, 0o644)
    queue = make(api.spate_queue_create, client, 2)
    buffer = ctypes.create_string_buffer(10)
    write, read = (Request(file, ctypes.addressof(buffer), 10, 3, k, k) for k in (WRITE, READ))
    assert reap(api, queue, 1, timeout_ms=1) == {}
    assert submit(api, queue, write, read, write) == 2
    assert submit(api, queue, write) == 0
    assert api.spate_close(file) == -errno.EBUSY
    refusal = (-errno.EBADF, path + b" is not open for reading")
    assert reap(api, queue, 2) == {WRITE: (10, None), READ: refusal}
    assert submit(api, queue, write) == 1
    assert api.spate_queue_destroy(queue) == 0
    assert api.spate_close(file) == 0


def read_files(api, client, *files):
    array = (WholeFile * len(files))(*files)
    return api.spate_read_files(client, array, len(array), sizeof(WholeFile)), array


def test_many_whole_files_are_read_in_few_requests(api, client, cluster):
    contents = [random.randbytes(size) for size in (0, 1, 4097, 3 << 20, *range(100, 120))]
    for number, content in enumerate(contents):
        (cluster.a / str(number)).write_bytes(content)
    numbers = [*range(len(contents)), *random.choices(range(4, len(contents)), k=5000)]
    before = cluster.status()["counters"]["meta_requests"]
    failed, files = read_files(api, client, *(WholeFile(b"/%d" % n) for n in numbers))
    assert failed == 0
    assert cluster.status()["counters"]["meta_requests"] - before < len(numbers) / 10
    for number, file in zip(numbers, files, strict=True):
        assert (file.code, ctypes.string_at(file.data, file.length)) == (0, contents[number])
        api.spate_free(file.data)


def test_whole_files_fail_one_by_one(api, client, a):
    (a / "five").write_bytes(b"12345")
    buffers = [ctypes.create_string_buffer(b"-" * 6) for _ in range(2)]
    large, small = map(ctypes.addressof, buffers)
    cases = [
        (WholeFile(b"/missing"), errno.ENOENT),
        (WholeFile(b"/five", large, 5), 0),
        (WholeFile(b"/five", small, 4), errno.ERANGE),
        (WholeFile(b"/five", small, 0), errno.ERANGE),
        (WholeFile(b"/five", None, 4), errno.ERANGE),
        (WholeFile(b"/"), errno.EISDIR),
        (WholeFile(None), errno.EINVAL),
        (WholeFile(b"/" + b"x/" * 5000), errno.ENAMETOOLONG),
    ]
    failed, files = read_files(api, client, *(file for file, _ in cases))
    assert failed == len(cases) - 1
    assert b"/missing" in api.spate_last_error()
    assert [-file.code for file in files] == [code for _, code in cases]
    assert [file.data for file in files] == [None, large] + [None] * 6
    assert [file.length for file in files[1:5]] == [5] * 4
    assert [buffer.value for buffer in buffers] == [b"12345-", b"------"]
    assert api.spate_read_files(client, files, 1, 8) == -errno.EINVAL


def on_items(function, cache, buffers):
    """Gives what the call returns, and each item's result."""
    items = [CacheItem(key, len(key), ctypes.addressof(b), len(b)) for key, b in buffers.items()]
    array = (CacheItem * len(items))(*items)
    return function(cache, array, len(array), sizeof(CacheItem)), [item.result for item in array]


def test_a_cache_is_made_filled_read_and_dropped(api, client):
    assert api.spate_cache_open(client, b"c", 0, None, byref(c_void_p())) == -errno.ENOENT
    options = CacheOptions(sizeof(CacheOptions), capacity=1 << 30, ttl_ms=3_600_000, replicas=2)
    cache = make(api.spate_cache_open, client, b"c", CREATE, byref(options))
    assert api.spate_disconnect(client) == -errno.EBUSY
    buffer = ctypes.create_string_buffer
    values = {b"a\0b": buffer(b"first", 5), b"long": buffer(9000)}
    assert on_items(api.spate_cache_put, cache, values) == (0, [0, 0])
    assert on_items(api.spate_cache_put, cache, {b"": buffer(1)})[0] == -errno.EINVAL

    into = {b"a\0b": buffer(100), b"long": buffer(100), b"a": buffer(100)}
    assert on_items(api.spate_cache_get, cache, into) == (1, [5, -errno.ERANGE, -errno.ENOENT])
    assert into[b"a\0b"].raw[:5] == b"first"
    assert on_items(api.spate_cache_sizes, cache, into) == (2, [5, 9000, -errno.ENOENT])
    assert on_items(api.spate_cache_match_prefix, cache, into)[0] == 2
    stats = (c_uint64 * 11)(88)
    assert api.spate_cache_stats(cache, stats) == 0
    assert list(stats) == [88, 1 << 30, 3_600_000, 2, 4, 2 * 4 * 4096, 4, 0, 0, 1, 1]
    assert on_items(api.spate_cache_delete, cache, into)[0] == 2

    assert api.spate_cache_drop(client, b"c") == 0
    assert on_items(api.spate_cache_put, cache, values) == (2, [-errno.ENOENT] * 2)
    assert b"no cache named c" in api.spate_last_error()
    assert api.spate_cache_close(cache) == api.spate_cache_close(None) == 0


def test_page_keys_depend_on_the_dtype_and_need_room(api):
    def keys_of(dtype, room=64):
        scope = PageScope(sizeof(PageScope), b"model", dtype, None, page_tokens=2)
        keys = ctypes.create_string_buffer(room)
        return api.spate_page_keys(byref(scope), (c_int64 * 5)(*range(5)), 5, keys, room), keys.raw

    count, keys = keys_of(b"float16")
    assert (count, keys) == keys_of(b"float16") and count == 2
    assert keys[:32] != keys[32:] != keys_of(b"bfloat16")[1][32:]
    assert (keys_of(b"float16", 63)[0], keys_of(None)[0]) == (-errno.ERANGE, -errno.EINVAL)


def test_an_overwrite_reaches_a_mounts_cache_without_a_close(api, client, path, a):
    (a / "name").write_bytes(b"old")
    assert (a / "name").read_bytes() == b"old"
    file = make(api.spate_open, client, path, WRITE, 0)
    assert api.spate_pwrite(file, b"new", 3, 0) == 3
    assert (a / "name").read_bytes() == b"new"
    assert api.spate_close(file) == 0


def test_a_forked_child_is_refused_rather_than_left_hanging(api, client, path):
    child = os.fork()
    if child == 0:
        os._exit(-api.spate_mkdir(client, path, 0o755))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == errno.ECHILD


def test_the_example_reads_unaligned_ranges_up_to_and_past_the_end(cluster, path):
    data = random.randbytes(9 << 20)
    (cluster.a / path[1:].decode()).write_bytes(data)
    ranges = [(random.randrange(len(data)), random.randrange(20_000)) for _ in range(500)]
    ranges += [(1, len(data)), (len(data), 5), (7, 0)]
    words = [f"{offset}:{length}" for offset, length in ranges]
    output = subprocess.check_output([BUILD / "batch_read", path, *words])
    assert output == b"".join(data[offset : offset + length] for offset, length in ranges)
