"""Tuning on a Ray cluster of two nodes."""

import json
import platform
import signal
import subprocess
import sys
import tempfile

import onnx
import pytest
from model_builder import Builder, assert_agrees
from ray_nodes import Nodes
from samples import MATMUL, children_of, eventually

import tilewright as tw

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
SIZES = ["--size=M=64", "--size=K=64", "--size=N=64"]


@pytest.fixture(scope="module")
def nodes():
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        cluster = Nodes(folder)
        try:
            cluster.add()
            cluster.add()
            yield cluster
        finally:
            cluster.stop()


def start(nodes, database, *words):
    return nodes.python(
        "-m", "tilewright.cluster", nodes.address, *words, "--db", database, **PIPES
    )


def finish(driver, status=0):
    printed, errors = driver.communicate(timeout=180)
    assert driver.returncode == status, errors
    return printed, errors


def workers_of(node):
    found = subprocess.run(
        ["pgrep", "--session", str(node.pid), "tilewright-work"], check=False, **PIPES
    )
    return found.stdout.split()


def test_from_python(nodes, database):
    script = f"""
import numpy as np, tilewright as tw
b = np.ones((64, 64), np.float32)
kernel = tw.compile({str(MATMUL)!r}, sizes={{"M": (1, 9)}}, constants={{"b": b}}, threads=1,
                    trials=6, db={str(database)!r}, cluster={nodes.address!r})
print(kernel.tuning.trials > 1, kernel(b[:5]).mean())
"""
    assert finish(nodes.python("-c", script, **PIPES))[0].split() == ["True", "64.0"]
    assert database.exists()


def test_nodes_without_the_targets_hardware_do_not_count(nodes, database):
    driver = start(nodes, database, "tune", MATMUL, *SIZES, "--threads=7", "--trials=4")
    assert "it has cores for 1 of the 7 threads" in finish(driver, status=1)[1]
    assert not database.exists()


def test_ctrl_c_frees_the_nodes(nodes, database):
    eventually(lambda: not any(map(workers_of, nodes.processes)))  # Those of the test before.
    driver = start(nodes, database, "tune", MATMUL, *SIZES, "--threads=1", "--budget=10m")
    eventually(lambda: all(map(workers_of, nodes.processes)))
    driver.send_signal(signal.SIGINT)
    finish(driver, status=130)
    eventually(lambda: not any(map(workers_of, nodes.processes)))


def test_a_node_that_is_killed_halfway_loses_no_stored_result(nodes, command, database):
    b = Builder()
    model = b.model(b.dense(b("Relu", b.dense(b.input("x", [48, 96]), 96, 128)), 128, 64))
    onnx.save(model, "net.onnx")
    command("tune", MATMUL, *SIZES, "--trials=1")
    before = command("db", "export").stdout

    driver = start(nodes, database, "tune", "net.onnx", "--threads=1", "--trials=60", "--json")
    eventually(lambda: all(map(workers_of, nodes.processes)))
    assert children_of(driver.pid) == []
    nodes.kill(nodes.processes[1])
    printed, errors = finish(driver)
    assert "tuning goes on without" in errors
    assert json.loads(printed)["trials"] > 30
    assert json.loads(printed)["db"] == str(database)
    after = command("db", "export").stdout
    assert before in after
    assert "tilewright-profile" in after
    inputs = {"x": b.random(48, 96)}
    assert_agrees(tw.compile("net.onnx", threads=1).run(inputs), model, inputs)


ONE_NODE = """
import os, sys
from tilewright import _native

class OneNode:
    server, answers = _native.NodeServer(), []
    def servers(self, is_cuda, is_gpu): return ["here"], 0, []
    def send(self, name, message): self.answers.append((name, self.server.serve(message)))
    def receive(self, seconds): return self.answers.pop(0) if self.answers else None
    def dismiss(self, name, reason): pass

sys.exit(_native.run_command([os.fsencode(word) for word in sys.argv], OneNode()))
"""

if platform.machine() == "x86_64":

    def test_a_node_serves_a_level_whatever_its_own_name_and_caches():
        words = ["tune", MATMUL, *SIZES, "--threads=1", "--trials=2", "--target=cpu:x86-64-v2"]
        driver = subprocess.Popen([sys.executable, "-c", ONE_NODE, *words], text=True, **PIPES)
        assert "stored in" in finish(driver)[0]


def test_ray_is_needed_only_for_a_cluster():
    script = f"""
import sys; sys.modules["ray"] = None
import tilewright as tw
tw.compile({str(MATMUL)!r}, sizes=dict(M=4, N=4, K=4), trials=1)
tw.compile({str(MATMUL)!r}, trials=1, cluster="auto")
"""
    done = subprocess.run([sys.executable, "-c", script], check=False, text=True, **PIPES)
    assert "line 5" in done.stderr
    assert "pip install 'tilewright[ray]'" in done.stderr
