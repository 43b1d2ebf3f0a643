"""A real Ray cluster on loopback, with no usage statistics and no dashboard."""

import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

RAY = Path(sys.executable).with_name("ray")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Nodes:
    """`folder` needs a short path, since Ray keeps its sockets there."""

    def __init__(self, folder):
        self.folder, self.port, self.processes = Path(folder), free_port(), []
        # Ray would replace 127.0.0.1 by the address that it finds a route to the internet from.
        self.address = f"127.0.0.2:{self.port}"
        # Without this file Ray asks the clouds' metadata servers where it is, statistics or not.
        (self.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.environment = os.environ | {
            "HOME": str(folder),
            "RAY_TMPDIR": str(folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RES_OPTIONS": "attempts:0",  # No name server is asked about the nodes.
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_health_check_period_ms": "500",
            "RAY_health_check_initial_delay_ms": "0",
        }

    def python(self, *arguments, **options):
        return subprocess.Popen(
            [sys.executable, *map(str, arguments)], env=self.environment, text=True, **options
        )

    def add(self):
        """Starts a node with a core to itself, if there are enough."""
        head = [
            "--head",
            f"--port={self.port}",
            "--include-dashboard=false",
            "--disable-usage-stats",
        ]
        cores = sorted(os.sched_getaffinity(0))
        log = self.folder / f"node{len(self.processes)}.log"
        words = [
            "taskset",
            "-c",
            str(cores[len(self.processes) % len(cores)]),
            RAY,
            "start",
            "--block",
        ]
        words += [
            f"--node-ip-address=127.0.0.{2 + len(self.processes)}",
            "--num-cpus=1",
            "--num-gpus=0",
        ]
        words += ["--object-store-memory=100000000", "--min-worker-port=0", "--max-worker-port=0"]
        words += [f"--address={self.address}"] if self.processes else head
        with log.open("w") as file:
            node = subprocess.Popen(
                words,
                env=self.environment | {"PYTHONUNBUFFERED": "1"},
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self.processes.append(node)
        deadline = time.monotonic() + 120
        while "Ray runtime started" not in log.read_text():
            assert node.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        return node

    def kill(self, node):
        """With all that it started, as when its machine fails."""
        subprocess.run(["pkill", "-KILL", "--session", str(node.pid)], check=False)
        node.wait()

    def stop(self):
        for node in self.processes:
            self.kill(node)
