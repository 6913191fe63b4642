"""The dashboard, as a real browser shows it."""

import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from cluster import MIB, end_process, noise, wait_until
from web import fetch

MARKUP = "<img src=x onerror=\"document.title='taken'\"><b>&amp;"


class Page(HTMLParser):
    """After its script has run. `text` and `lines` are by the ids of the elements around them."""

    def __init__(self, url, profile):
        super().__init__()
        self.tags, self.open, self.text, self.lines = set(), [], {}, {}
        quiet = ["--disable-background-networking", "--no-proxy-server", "--disable-gpu"]
        browser = subprocess.run(
            [
                *("chromium", "--headless", "--no-sandbox", f"--user-data-dir={profile}", *quiet),
                *("--enable-logging=stderr", "--virtual-time-budget=1000", "--dump-dom", url),
            ],
            capture_output=True,
            text=True,
            timeout=120,
            check=True,
        )
        # An exception shows there, and so does an attempt to load anything from elsewhere.
        assert ":CONSOLE" not in browser.stderr
        self.feed(browser.stdout)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "path":
            self.lines.setdefault(self.open[-2], []).append(dict(attributes)["d"])
        if tag not in ("meta", "link", "img"):
            self.open.append(dict(attributes).get("id", tag))

    def handle_endtag(self, tag):
        self.open.pop()

    def handle_data(self, text):
        for name in set(self.open):
            self.text[name] = f"{self.text.get(name, '')} {text}".strip()


def state_at(url):
    return json.loads(fetch(url + "state.json")[1])


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_it_shows_health_load_and_recovery_and_names_stay_text(new_cluster, scratch):
    cluster = new_cluster().up("--replace-after", "1s")
    url = cluster.status()["dashboard"]
    odd = ["--disk", scratch / MARKUP, "--rack", MARKUP, "--resync-rate=1K"]
    node = cluster.spawn("storage", "--listen=127.0.0.1:0", *odd)
    wait_until(lambda: len(cluster.nodes()) == 4 and cluster.is_settled())
    wait_until(lambda: len(state_at(url).get("activity", {"nodes": []})["nodes"]) == 5)
    wait_until(lambda: not state_at(url)["status"]["recovery"]["rebalancing"])
    assert "Nothing to do" in Page(url, scratch / "browser").text["recovery"]
    (cluster.a / "file").write_bytes(noise(64 * MIB))
    cluster.run("bench", "kvcache", "--size=4M", "--seconds=1")
    wait_until(lambda: sum(state_at(url)["history"]["cache_hits"]) > 0)

    page = Page(url, scratch / "browser")
    assert page.text["title"] == "SpateFS: Healthy"
    assert re.search(r"[\d.]+ MiB of .*, with 3 replicas", page.text["capacity"])
    assert "5 of 5 up 4 of 4 disks working" in page.text["servers"]
    assert re.search(r"\d% \d+ lookups", page.text["cache"])
    assert page.text["nodes"].count(MARKUP) == 2
    assert not page.tags & {"img", "b"}
    for chart in ("throughput", "latency", "requests", "hits"):
        assert all(re.fullmatch(r"([ML][\d.]+ [\d.]+h0)+", line) for line in page.lines[chart])
    assert len(set(re.findall(r" ([\d.]+)h", page.lines["throughput"][1]))) > 1

    end_process(next(each["pid"] for each in cluster.nodes() if each["pid"] != node.pid))
    wait_until(lambda: state_at(url)["status"]["recovery"]["degraded_chains"] > 0)
    page = Page(url, scratch / "browser")
    assert page.text["health"] == "Not healthy"
    assert "is down" in page.text["problems"]
    assert "4 of 5 up" in page.text["servers"]
    assert re.search(r"B left Of \d+ chains: \d+ degraded", page.text["recovery"])


def test_it_is_read_only_on_loopback_and_two_servers_do_not_clash(cluster, new_cluster):
    url = cluster.status()["dashboard"]
    assert url.startswith("http://127.0.0.1:")
    assert url.encode() in cluster.run("up", cluster.a, "--data", cluster.data, "--detach").stdout
    for name in ("", "dashboard.css", "dashboard.js"):
        status, text = fetch(url + name)
        assert status == 200
        assert not re.search(r"https?:|url\(|@import|innerHTML", text)
    assert fetch(url + "metrics")[0] == fetch(url, headers={"Host": "localhost:8000"})[0] == 200
    assert fetch(url + "state.json", data=b"")[0] == 405
    assert fetch(url + "../../etc/passwd")[0] == 404
    assert fetch(url + "state.json", headers={"Host": "rebound.example"})[0] == 403

    other = new_cluster().up("--nodes=1").status()["dashboard"]
    assert other != url
    assert fetch(other)[0] == 200
    taken = ["--listen=127.0.0.1:0", "--dashboard", url.split("/")[2]]
    error = cluster.error_of("meta", "--store", cluster.folder / "store", *taken)
    assert "--dashboard: cannot listen" in error
