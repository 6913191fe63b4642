"""A real S3 server on loopback, and a proxy in front of it that adds delay and faults."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from comparison.host import BenchError, keep_trying, run

ACCESS_KEY = "spate-access"
SECRET_KEY = "not/a+real-secret-0123456789"


def find_minio() -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    found = shutil.which("minio") or shutil.which(cache / "spate/minio/bin/minio")
    if not found:
        raise BenchError("minio not found; run scripts/bootstrap test")
    return str(found)


class Minio:
    """With `certificates`, a folder that has public.crt and private.key, it serves TLS."""

    def __init__(self, folder: Path, certificates: Path | None = None) -> None:
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self.url = f"{'https' if certificates else 'http'}://127.0.0.1:{self.port}"
        self.certificates = certificates

    def __enter__(self) -> Self:
        settings = {
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_DOMAIN": "localhost",
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        flags = ["--quiet", "--address", f"127.0.0.1:{self.port}"]
        flags += ["--certs-dir", str(self.certificates or self.folder / "certificates")]
        self.folder.mkdir(exist_ok=True)
        self.process = subprocess.Popen(
            [find_minio(), "server", *flags, self.folder / "buckets"],
            env=settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            keep_trying(lambda: self.signed("GET", "/"))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def signed(self, method: str, path: str, body: str = "", service: str = "s3") -> str:
        """By curl, whose signatures owe nothing to ours."""
        flags = ["--silent", "--show-error", "--fail-with-body", "--noproxy", "*"]
        flags += ["--aws-sigv4", f"aws:amz:us-east-1:{service}"]
        flags += ["--user", f"{ACCESS_KEY}:{SECRET_KEY}", "--request", method]
        if self.certificates:
            flags += ["--cacert", str(self.certificates / "public.crt")]
        if service == "s3":
            flags += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        return run("curl", *flags, *(["--data-binary", body] if body else []), self.url + path)


class Bucket:
    """A new one, which anyone may use. So this class need not sign its requests."""

    def __init__(self, server: Minio, name: str) -> None:
        self.server = server
        self.name = name
        resources = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
        server.signed("PUT", f"/{name}")
        policy = {"Version": "2012-10-17", "Statement": [rule]}
        server.signed("PUT", f"/{name}?policy=", json.dumps(policy))

    def request(self, method: str, key: str, body: bytes = b"", query: str = "") -> bytes | None:
        """None for 404."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.port)) as link:
            link.request(method, f"/{self.name}/{quote(key)}{query}", body)
            response = link.getresponse()
            answer = response.read()
        if response.status >= 300 and response.status != 404:
            raise BenchError(f"{method} {key}: {response.status} {answer!r}")
        return None if response.status == 404 else answer

    def put(self, key: str, body: bytes) -> None:
        self.request("PUT", key, body)

    def get(self, key: str) -> bytes | None:
        return self.request("GET", key)


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]  # With names in lower case.
    body: bytes


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    body: bytes
    # The connection breaks after this much of the body.
    cut_at: int | None = None


Forward = Callable[[Request], Response]


class ProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Proxy"

    def setup(self) -> None:
        super().setup()
        self.upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)

    def finish(self) -> None:
        self.upstream.close()
        super().finish()

    def forward(self, request: Request) -> Response:
        self.upstream.request(request.method, request.path, request.body or None, request.headers)
        answer = self.upstream.getresponse()
        headers = {name.lower(): value for name, value in answer.getheaders()}
        return Response(answer.status, headers, answer.read())

    def relay(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        request = Request(self.command, self.path, headers, self.rfile.read(length))
        if len(request.body) < length:
            self.close_connection = True
            return
        time.sleep(self.server.delay_s)
        response = self.server.intercept(request, self.forward)
        self.server.log.append((request.method, request.path, len(response.body)))
        response.headers.pop("transfer-encoding", None)
        if self.command != "HEAD" or "content-length" not in response.headers:
            response.headers["content-length"] = str(len(response.body))
        self.send_response_only(response.status)
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else response.body[: response.cut_at])
        self.close_connection = response.cut_at is not None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Proxy(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, upstream: Minio) -> None:
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        self.upstream_port = upstream.port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.delay_s = 0.0
        self.intercept: Callable[[Request, Forward], Response] = pass_on
        # Each request's method and path, and the size of its answer.
        self.log: list[tuple[str, str, int]] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: Any) -> None:
        """Clients are killed in the middle of requests."""

    def fetched_bytes(self) -> int:
        return sum(size for method, path, size in self.log if method == "GET" and "?" not in path)

    def environment(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }


def pass_on(request: Request, forward: Forward) -> Response:
    return forward(request)
