"""A Ray cluster as the tuner's servers. It carries messages; the tuner knows what they mean."""

import itertools
import logging
import time
from dataclasses import dataclass, field
from typing import Any, Self

from . import _native
from ._native import Error

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise Error("tuning on a cluster needs Ray: pip install 'tilewright[ray]'") from None

# A node whose servers keep dying is given up.
MOST_LOSSES = 4


class ServerActor:
    """It lives on a node, and holds all its cores, or a GPU and its share of them."""

    def __init__(self) -> None:
        self.server = _native.NodeServer()

    def serve(self, message: bytes) -> bytes:
        return self.server.serve(message)


@dataclass
class Node:
    name: str
    losses: int = 0
    refusal: str | None = None  # Why it is asked for no more servers.
    servers: set[str] = field(default_factory=set)


@dataclass
class Server:
    node: Node
    actor: Any
    starting: Any  # The call that shows that it is up, until that has returned.


def cause_of(error: Exception) -> str:
    """Ray's messages hold a whole traceback, whose last line says the most."""
    return (str(error).strip() or type(error).__name__).splitlines()[-1]


class RayCluster:
    """A context that connects if need be, and on leaving gives back all that it took."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.has_connected = False
        self.nodes: dict[str, Node] = {}
        self.members: dict[str, Server] = {}
        self.calls: dict[Any, str] = {}  # Whose answer each is.
        self.numbers = itertools.count(1)

    def __enter__(self) -> Self:
        if not ray.is_initialized():
            # For "local" or nothing, Ray would start a cluster of its own.
            if self.address in ("", "local"):
                raise Error(f"'{self.address}' is no address of a running Ray cluster")
            try:
                ray.init(self.address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, ValueError, RuntimeError) as error:
                raise Error(
                    f"cannot reach a Ray cluster at '{self.address}': {cause_of(error)}"
                ) from None
            self.has_connected = True
        self.actor_class = ray.remote(ServerActor)
        return self

    def __exit__(self, *exception: object) -> None:
        for name in list(self.members):
            self.dismiss(name, None)
        if self.has_connected:
            ray.shutdown()

    def servers(self, needs_gpu: bool, takes_gpu: bool) -> tuple[list[str], int, list[str]]:
        """Those that are ready, how many are starting, and why other nodes have none."""
        self.note_started()
        absent = []
        for described in ray.nodes():
            identity = described["NodeID"]
            name = f"{described['NodeManagerHostname']}/{identity[:8]}"
            node = self.nodes.setdefault(identity, Node(name))
            cores, gpus = (described["Resources"].get(kind, 0) for kind in ("CPU", "GPU"))
            # Ray may hide from a server the GPUs that it has not asked for, from OpenCL too.
            on_gpus = needs_gpu or (takes_gpu and gpus >= 1)
            wanted = int(gpus) if on_gpus else int(cores > 0)
            if not described["Alive"]:
                absent.append(f"{name}: it has left the cluster")
            elif node.refusal is not None or wanted == 0:
                lack = "it offers no GPU" if on_gpus else "it offers no CPU"
                absent.append(f"{name}: {node.refusal or lack}")
            else:
                for _ in range(wanted - len(node.servers)):
                    self.start(identity, cores // wanted, int(on_gpus))
        ready = [name for name, server in self.members.items() if server.starting is None]
        return ready, len(self.members) - len(ready), absent

    def start(self, identity: str, cores: float, gpus: int) -> None:
        node = self.nodes[identity]
        there = NodeAffinitySchedulingStrategy(identity, soft=False)
        actor = self.actor_class.options(
            num_cpus=cores, num_gpus=gpus, scheduling_strategy=there
        ).remote()
        name = f"{node.name}#{next(self.numbers)}"
        self.members[name] = Server(node, actor, actor.__ray_ready__.remote())
        node.servers.add(name)

    def note_started(self) -> None:
        starting = {s.starting: name for name, s in self.members.items() if s.starting is not None}
        done = ray.wait(list(starting), num_returns=len(starting), timeout=0)[0] if starting else []
        for call in done:
            try:
                ray.get(call)
                self.members[starting[call]].starting = None
            except ray.exceptions.RayError as error:
                self.lose(starting[call], cause_of(error))

    def send(self, server: str, message: bytes) -> None:
        self.calls[self.members[server].actor.serve.remote(message)] = server

    def receive(self, seconds: float) -> tuple[str, bytes | str] | None:
        """A server and its answer or, as text, how it was lost."""
        if not self.calls:
            time.sleep(seconds)
            return None
        done, _ = ray.wait(list(self.calls), timeout=seconds)
        if not done:
            return None
        name = self.calls.pop(done[0])
        try:
            return name, ray.get(done[0])
        except ray.exceptions.RayError as error:
            self.lose(name, cause_of(error))
            return name, cause_of(error)

    def lose(self, name: str, cause: str) -> None:
        node = self.members[name].node
        node.losses += 1
        self.dismiss(
            name, f"its servers keep failing: {cause}" if node.losses >= MOST_LOSSES else None
        )

    def dismiss(self, name: str, reason: str | None) -> None:
        server = self.members.pop(name, None)
        if server is None:
            return
        ray.kill(server.actor)
        server.node.servers.remove(name)
        server.node.refusal = reason or server.node.refusal
        self.calls = {call: owner for call, owner in self.calls.items() if owner != name}
