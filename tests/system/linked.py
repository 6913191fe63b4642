"""A bucket behind a proxy, and a directory of a cluster to link to it."""

import json
import threading
import uuid

from comparison.s3 import Bucket, Response, pass_on


class Linked:
    """`folder` is in the mount `a`. Keys leave out the prefix."""

    prefix = "some prefix/"

    def __init__(self, cluster, proxy, server):
        self.cluster = cluster
        self.proxy = proxy
        self.bucket = Bucket(server, f"test-{uuid.uuid4().hex[:12]}")
        self.url = f"s3://{self.bucket.name}/{self.prefix}"
        self.folder = cluster.a / "data"
        cluster.environment |= proxy.environment()

    def put(self, objects):
        for key, body in objects.items():
            self.bucket.put(self.prefix + key, body)

    def get(self, key):
        return self.bucket.get(self.prefix + key)

    def report(self, command, *flags):
        return json.loads(self.cluster.run(command, "spate:///data", *flags, "--json").stdout)

    def link(self, objects=None, *flags):
        self.put(objects or {})
        return self.report("link", self.url, *flags)

    def tier(self, *flags):
        """How many files were exported, and released."""
        report = self.report("tier", *flags)
        return report["exported"]["files"], report["released"]["files"]

    def read(self, name):
        return self.cluster.read(f"data/{name}")

    def refuse_all(self, status=403):
        self.proxy.intercept = lambda request, forward: Response(status, {}, b"")

    def heal(self):
        self.proxy.intercept = pass_on

    def hold(self, is_wanted, *, after=False):
        """Holds up the first such request, before or after the server has carried it out."""
        gate = Gate()

        def intercept(request, forward):
            if gate.reached.is_set() or not is_wanted(request):
                return forward(request)
            response = after and forward(request)
            gate.reached.set()
            gate.opened.wait(120)
            return response or forward(request)

        self.proxy.intercept = intercept
        return gate


class Gate:
    def __init__(self):
        self.reached = threading.Event()
        self.opened = threading.Event()
