"""Real nats-servers on loopback, for tests and benchmarks.

with NatsServer(folder) as server: ...        # server.url
with NatsCluster(folder) as cluster: ...      # cluster.url, cluster.nodes
"""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from backtrail.engine.server.binary import find_binary

NO_SYNC = {"store_dir": "store"}
"""The `jetstream` settings of a quick server."""


def wait_until(condition, what, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}.")
        time.sleep(0.005)
    return result


def free_ports(count):
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


class NatsServer:
    """One server that syncs every write. Keyword arguments go into its configuration.

    `text` is a configuration in NATS's own syntax, used in place of all but the address.
    """

    def __init__(self, folder, *, port=None, text=None, **config):
        self.text = text
        self.folder = Path(folder)
        self.port = port or free_ports(1)[0]
        self.url = f"nats://127.0.0.1:{self.port}"
        self.config = {
            "listen": f"127.0.0.1:{self.port}",
            "jetstream": {"store_dir": "store", "sync_interval": "always"},
            **config,
        }
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return (self.folder / "server.log").read_text()

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        own = self.text and f"listen: {self.config['listen']}\n{self.text}"
        (self.folder / "server.json").write_text(own or json.dumps(self.config, indent=2))
        with (self.folder / "server.log").open("wb") as log:
            command = [find_binary().path, "--config", "server.json"]
            self.process = subprocess.Popen(command, cwd=self.folder, stderr=log)
        wait_until(
            lambda: "Server is ready" in self.log or self.process.poll() is not None, "nats-server"
        )
        if self.process.poll() is not None:
            raise RuntimeError(f"nats-server did not start:\n{self.log}")
        return self

    def stop(self):
        self.process.terminate()
        self.thaw()
        self.process.wait()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def restart(self):
        """Kill the server if it runs, and start it on the same address and store."""
        self.kill()
        self.start()


def server_with(folder, **limits):
    """A server whose clients all get one account, with these JetStream limits."""
    accounts = {"A": {"jetstream": limits or "enabled", "users": [{"user": "u", "password": "p"}]}}
    return NatsServer(folder / "nats", jetstream=NO_SYNC, accounts=accounts, no_auth_user="u")


class NatsCluster:
    """Three nodes. Entering waits until JetStream has a leader."""

    def __init__(self, folder, size=3, **config):
        ports = free_ports(2 * size)
        client_ports, route_ports = ports[:size], ports[size:]
        routes = [f"nats://127.0.0.1:{port}" for port in route_ports]
        cluster = {"name": "test", "routes": routes}
        self.nodes = [
            NatsServer(
                Path(folder) / f"n{index}",
                port=client_ports[index],
                server_name=f"n{index}",
                cluster=cluster | {"listen": f"127.0.0.1:{port}"},
                **config,
            )
            for index, port in enumerate(route_ports)
        ]
        self.url = ",".join(node.url for node in self.nodes)

    def __enter__(self):
        with ExitStack() as started:
            for node in self.nodes:
                started.enter_context(node)
            # A follower does not always log its leader.
            wait_until(lambda: any("metadata leader" in n.log for n in self.nodes), "a leader")
            started.pop_all()
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()

    def node(self, name):
        """The node that JetStream calls `name`, as in `stream_info.cluster.leader`."""
        return next(node for node in self.nodes if node.config["server_name"] == name)


def embedded_processes(folder):
    """The live keepers and servers of the homes in `folder`, by role."""
    found = {"keeper": [], "server": []}
    for process in psutil.process_iter():
        with suppress(psutil.Error, FileNotFoundError):  # psutil 6, for one that is ending
            if Path(process.cwd()).is_relative_to(Path(folder).resolve()):
                command = process.cmdline()
                if any(word.endswith("keeper.py") for word in command):
                    found["keeper"].append(process)
                elif "server.pid" in command:
                    found["server"].append(process)
    return found


def kill_and_wait(*processes):
    def is_dead(process):
        try:
            # A Go program shows as a zombie while its other threads still hold its files.
            return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        except psutil.NoSuchProcess:
            return True

    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: all(map(is_dead, processes)), "processes to die")


def stop_embedded(folder):
    """Kill the embedded servers of the homes in `folder`, without waiting out their linger."""
    found = embedded_processes(folder)
    kill_and_wait(*found["keeper"], *found["server"])
