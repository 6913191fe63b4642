"""The Debian package, unpacked outside the checkout and used as the manual says."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from cluster import BUILD, MIB, ROOT, noise, wait_until
from comparison.load import Load

pytestmark = pytest.mark.skipif(BUILD.name != "release", reason="only a release is packaged")

USER_PROJECT = """cmake_minimum_required(VERSION 3.16)
project(app C)
find_package(spate 0.1 REQUIRED)
add_executable(app app.c)
target_link_libraries(app PRIVATE spate::spate)
"""


def output_of(*words, **options):
    return subprocess.check_output(words, text=True, **options)


def blocks_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def usr():
    with tempfile.TemporaryDirectory(prefix="spate-test-", dir="/var/tmp") as name:
        folder = Path(name)
        output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
        (package,) = folder.glob("*.deb")
        assert "librocksdb" in output_of("dpkg-deb", "--field", package, "Depends")
        output_of("dpkg-deb", "--extract", package, folder / "root")
        assert os.readlink(folder / "root/sbin/mount.spate") == "/usr/bin/spate"
        yield folder / "root/usr"


@pytest.fixture
def packaged(usr, monkeypatch):
    monkeypatch.setattr("cluster.SPATE", usr / "bin/spate")


def test_it_serves_a_dataset_to_a_program_that_is_built_against_it(
    usr, packaged, new_cluster, scratch
):
    cluster = new_cluster().up()
    assert {os.readlink(f"/proc/{pid}/exe") for pid in cluster.pids()} == {str(usr / "bin/spate")}
    (scratch / "dataset").mkdir()
    (scratch / "dataset/shard").write_bytes(noise(3 * MIB))
    cluster.run("cp", "-r", scratch / "dataset", "spate:///")
    cluster.run("seal", cluster.a / "dataset")
    assert (cluster.a / "dataset/shard").read_bytes() == noise(3 * MIB)

    (scratch / "app.c").write_text(blocks_in("c-api.md", "c")[0])
    (scratch / "CMakeLists.txt").write_text(USER_PROJECT)
    output_of(
        "cmake", "-S", scratch, "-B", scratch / "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={usr}"
    )
    output_of("cmake", "--build", scratch / "build")
    output_of(scratch / "build/app", env=cluster.environment)
    assert cluster.read("hello") == b"hello\n"

    flags = output_of("pkg-config", "--cflags", "--libs", *usr.glob("lib*/**/spate.pc")).split()
    output_of("cc", scratch / "app.c", "-o", scratch / "app", *flags)


def test_the_man_page_and_the_completion_know_the_commands_and_flags(usr):
    assert ".SS tier\n" in (page := (usr / "share/man/man1/spate.1").read_text())
    assert r"\-\-release\-above" in page

    def completions(*words):
        script = """. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _spate "$1" "${!#}"; echo "${COMPREPLY[@]}" """
        completer = usr / "share/bash-completion/completions/spate"
        return output_of("bash", "-c", script, completer, usr / "bin/spate", *words).split()

    assert completions("st") == ["status", "storage"]
    assert completions("cp", "--rec") == ["--recursive"]


def test_three_hosts_run_with_tls_are_scraped_and_restart_in_turn_under_load(usr, packaged, hosted):
    hosted.switch.ip("link add switch type bridge", "link set switch up")
    hosts = [hosted.add_host() for _ in range(3)]
    example = (usr / "share/spate/spate.toml").read_text()
    (settings,) = blocks_in("deployment.md", "toml")
    assert all(line in example for line in settings.splitlines())
    settings = settings.replace("10.0.0.1:7420", f"{hosts[0].address}:7420")
    settings = settings.replace("/var/lib/spate", str(hosted.folder))
    for host in hosts:
        own = settings.replace("10.0.0.1", host.address).replace(
            "/nvme", f"{hosted.folder}/{host.address}-"
        )
        (hosted.folder / f"{host.address}.toml").write_text(own)

    def start(host, role):
        unit = (usr / f"lib/systemd/system/spate-{role}.service").read_text()
        *words, _ = shlex.split(re.search("ExecStart=spate (.*)", unit)[1])
        return hosted.spawn(*words, hosted.folder / f"{host.address}.toml", wrapper=host.enter)

    hosted.wrapper = hosts[2].enter
    key = hosted.folder / "key"
    hosted.environment |= {"SPATE_CLUSTER": f"{hosts[0].address}:7420", "SPATE_KEY_FILE": str(key)}
    services = {(hosts[0], "meta"): start(hosts[0], "meta")}
    wait_until(key.exists)
    services |= {(host, "storage"): start(host, "storage") for host in hosts}
    hosted.wait_until_healthy()
    hosted.run("doctor")
    assert b"TLS is required by 4 of the 4 servers" in hosted.run("status").stdout
    query = start_prometheus(hosted, usr, hosts)
    wait_until(lambda: query("sum(up * on (instance) spate_ready)") == [4])

    with Load(hosted.mount("a")) as load:
        for service, process in services.items():
            process.terminate()
            assert process.wait() == 0
            restarted = start(*service)
            wait_until(lambda: has_joined(hosted, restarted.pid))  # noqa: B023
            hosted.wait_until_healthy()
            load.advance()
    hosted.run("fsck", "--deep")
    wait_until(lambda: query("sum(spate_ready) + sum(spate_cluster_healthy)") == [5])
    assert query("count(max_over_time(spate_chunk_written_bytes_total[1h]) > 0)") == [3]


def start_prometheus(cluster, usr, hosts):
    """On the first host, with the package's settings. Gives a function that queries it."""
    settings = (usr / "share/spate/prometheus/prometheus.yml").read_text()
    settings = settings.replace("15s", "1s").replace("/usr", str(usr))
    for number, host in enumerate(hosts, 1):
        settings = settings.replace(f"10.0.0.{number}", host.address)
    (path := cluster.folder / "prometheus.yml").write_text(settings)
    output_of("promtool", "check", "config", path)
    flags = [f"--config.file={path}", f"--storage.tsdb.path={cluster.folder}/series"]
    cluster.children.append(
        subprocess.Popen(
            [*hosts[0].enter, "prometheus", *flags, "--web.listen-address=127.0.0.1:9090"]
        )
    )

    def query(expression):
        words = ["promtool", "query", "instant", "--format=json", "http://127.0.0.1:9090"]
        asked = subprocess.run([*hosts[0].enter, *words, expression], capture_output=True)
        return [float(each["value"][1]) for each in json.loads(asked.stdout or "[]")]

    return query


def has_joined(cluster, pid):
    return f'"pid":{pid},'.encode() in cluster.run("status", "--json", check=False).stdout
