"""A cluster whose roles are started by hand, each on a host of its own.

A host is a network namespace, joined to the others by a bridge in one more. No interface or rule
is added to the namespace of the test itself.
"""

import json
import os
import signal
import subprocess

from cluster import Cluster, wait_until

META_PORT, STORAGE_PORT = 7420, 7421
FILTER = "add table ip faults; add chain ip faults input { type filter hook input priority 0; }"


class Namespace:
    def __init__(self):
        # It lasts until the holder's input closes.
        self.holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        path = f"/proc/{self.holder.pid}/ns/net"
        wait_until(lambda: os.readlink(path) != os.readlink("/proc/self/ns/net"))
        self.enter = ["nsenter", f"--net={path}"]

    def run(self, *words, script=None):
        subprocess.run([*self.enter, *words], input=script, text=True, check=True)

    def ip(self, *commands):
        self.run("ip", "-batch", "-", script="\n".join(commands))

    def link(self, name):
        shown = subprocess.check_output(
            [*self.enter, "ip", "-json", "-stats", "link", "show", name]
        )
        return json.loads(shown)[0]

    def close(self):
        self.holder.kill()
        self.holder.communicate()


class Host(Namespace):
    def __init__(self, switch, number):
        super().__init__()
        self.address = f"192.0.2.{number}"
        self.process = None
        switch.ip(
            f"link add port{number} type veth peer name eth0 netns {self.holder.pid}",
            f"link set port{number} master switch up",
        )
        self.ip(f"address add {self.address}/24 dev eth0", "link set eth0 up", "link set lo up")

    def filter(self, senders, action):
        rules = [f"add rule ip faults input ip saddr {host.address} {action}" for host in senders]
        self.run("nft", "--file", "-", script="\n".join([FILTER, *rules, ""]))

    def drop_from(self, *senders, matching=""):
        self.filter(senders, f"{matching} drop")

    def be_refused_by(self, *others):
        """A cut that this host notices at once."""
        for other in others:
            other.filter([self], "ip protocol tcp reject with tcp reset")

    def cut_from(self, *others):
        self.drop_from(*others)
        for other in others:
            other.drop_from(self)

    def drop_nothing(self):
        self.run("nft", "flush", "ruleset")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


class HostedCluster(Cluster):
    """Commands and the mount `a` run on the host `client`."""

    def __init__(self, folder):
        super().__init__(folder)
        self.switch = Namespace()
        self.hosts = []
        self.storage = []
        self.commands = {}

    def add_host(self):
        self.hosts.append(Host(self.switch, len(self.hosts) + 1))
        return self.hosts[-1]

    def start(self, storage_flags=((),) * 3, meta_flags=()):
        """With a storage node for each list of flags."""
        self.switch.ip("link add switch type bridge", "link set switch up")
        self.meta, self.client = self.add_host(), self.add_host()
        self.wrapper = self.client.enter
        listen = f"{self.meta.address}:{META_PORT}"
        key = self.folder / "key"
        key.write_text("the key of a cluster under test\n")
        self.environment |= {"SPATE_CLUSTER": listen, "SPATE_KEY_FILE": str(key)}
        (self.data / "logs").mkdir(parents=True)

        self.commands[self.meta] = [
            *("meta", "--store", self.data / "meta", "--listen", listen),
            *("--expect-nodes", str(len(storage_flags)), *meta_flags),
        ]
        for flags in storage_flags:
            self.storage.append(host := self.add_host())
            self.commands[host] = [
                *("storage", "--disk", self.data / host.address),
                *("--listen", f"{host.address}:{STORAGE_PORT}", *flags),
            ]
        self.launch(*self.commands)
        wait_until(lambda: self.run("status", check=False).returncode == 0)
        self.wait_until_healthy()
        self.mount(self.a.name)
        return self

    def launch(self, *hosts):
        for host in hosts:
            with open(self.data / "logs" / f"{host.address}.log", "ab") as log:
                host.process = self.spawn(*self.commands[host], wrapper=host.enter, stderr=log)

    def up(self):
        """Starts whatever has ended, as `spate up` would."""
        self.launch(*(host for host in self.commands if host.process.poll() is not None))
        self.wait_until_healthy()
        return self

    def pids(self):
        return [host.process.pid for host in self.commands if host.process.poll() is None]

    def node_on(self, host):
        return next(node for node in self.nodes() if node["pid"] == host.process.pid)

    def others(self, *excepted):
        return [host for host in self.hosts if host not in excepted]

    def mend_network(self):
        for host in self.hosts:
            host.drop_nothing()

    def wait_until_healthy(self):
        # For a moment, the manager may know only of processes that have since been replaced.
        wait_until(lambda: set(self.pids()) <= {node["pid"] for node in self.status()["nodes"]})
        super().wait_until_healthy()

    def close(self):
        super().close()
        for namespace in [*self.hosts, self.switch]:
            namespace.close()
