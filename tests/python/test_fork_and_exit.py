"""A process that forks or ends while another of its threads is in Tilewright."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from samples import MATMUL

PRELUDE = f"""
import itertools, os, signal, sys, threading, time, warnings
import numpy as np, tilewright as tw
sys.path.append({str(Path(__file__).parent)!r})
warnings.simplefilter("ignore")
os.environ["TILEWRIGHT_CACHE_MB"] = "0"
MATMUL = {str(MATMUL)!r}
b = np.ones((32, 48), np.float32)
kernel = tw.compile(MATMUL, constants={{"b": b}}, threads=2)

def call(rows, kernel=kernel):
    assert (kernel(np.ones((rows, 32), np.float32)) == 32).all()

def tune(rows, **options):
    return tw.compile(MATMUL, sizes={{"M": rows}}, constants={{"b": b}}, **options)

def open_model():
    from model_builder import Builder
    builder = Builder()
    return tw.compile(builder.model(builder("MatMul", builder.input("x", ["rows", 32]), b)))

def reload(rows):
    path = f"lib{{os.getpid()}}.so"
    tune(rows).export(path)
    call(rows, tw.load(path))

def space(s):
    s.sample_categorical(list(range(100)), [1] * 100)
    started.set()
    time.sleep(0.01)

def start(work):
    def serve():
        for rows in itertools.count(2):
            if done.is_set():
                return
            work(rows)
            started.set()
    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    return thread

started, done = threading.Event(), threading.Event()
"""


def run_script(text, folder, first=""):
    script = first + PRELUDE + textwrap.dedent(text)
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=240, cwd=folder
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


WORK = {
    "calls": "lambda rows: call(256)",
    "copies of an input": "lambda rows, a=np.ones((32, 1 << 16), np.float32).T: kernel(a)",
    "calls that compile": "call",
    "a model's calls that compile": "lambda rows, model=open_model(): call(rows, model)",
    "ranges": "lambda rows: call(rows, tune((1, 16 * rows)))",
    "searches": "lambda rows: call(rows, tune(rows, trials=3))",
    "exports": "reload",
}


@pytest.mark.parametrize("work", WORK)
def test_python_ends_while_a_daemon_thread_works(work, tmp_path):
    run_script(f"start({WORK[work]}); started.wait(); time.sleep(0.05)", tmp_path)


@pytest.mark.parametrize(
    "search", ["tune=3600", "tune=3600, space=space", "tune=3600, space=lambda s: stall()"]
)
def test_python_ends_during_a_long_search(search, tmp_path):
    script = f"""
        def stall():
            started.set()
            while True:
                time.sleep(0.001)
        start(lambda rows: tune(300, {search}))
        started.wait(None if "space" in {search!r} else 1)
    """
    run_script(script, tmp_path)


def test_a_daemon_thread_still_serves_the_functions_of_atexit(tmp_path):
    script = """
        def finish():
            done.set()
            thread.join()
            call(999)
            print("joined")
        thread = start(call)
    """
    # Registered before the import, it runs after all that the package registers.
    first = "import atexit; atexit.register(lambda: finish())\n"
    assert run_script(script, tmp_path, first) == "joined\n"


@pytest.mark.parametrize("work", [name for name in WORK if name != "copies of an input"])
def test_a_child_does_what_another_thread_was_doing_at_the_fork(work, tmp_path):
    script = f"""
        work = {WORK[work]}
        thread = start(work)
        started.wait()
        children = []
        for delay in (0.001, 0.01, 0.04):
            time.sleep(delay)
            if (child := os.fork()) == 0:
                signal.alarm(120)
                work(100)
                sys.exit()
            children.append(child)
        done.set()
        thread.join()
        print([os.waitpid(child, 0)[1] for child in children])
    """
    assert run_script(script, tmp_path) == "[0, 0, 0]\n"


def test_a_fork_does_not_wait_for_a_search_to_end(tmp_path):
    script = """
        start(lambda rows: tune(300, tune=3600, space=space))
        started.wait()
        if (child := os.fork()) == 0:
            signal.alarm(120)
            call(5)
            sys.exit()
        print(os.waitpid(child, 0)[1])
    """
    assert run_script(script, tmp_path) == "0\n"


def test_a_child_takes_over_a_compile_that_its_parent_is_halfway_through(tmp_path):
    """The warning comes from within the call's compile, with the kernel's locks held."""
    script = """
        def hold(*_):
            if os.getpid() == parent:
                started.set()
                done.wait()
        parent = os.getpid()
        open("damaged.db", "w").write("junk" * 999)
        kernel = tw.compile(MATMUL, constants={"b": b}, db="damaged.db")
        warnings.simplefilter("always")
        warnings.showwarning = hold
        thread = start(lambda rows: call(7, kernel))
        started.wait()
        warnings.simplefilter("ignore")
        if (child := os.fork()) == 0:
            signal.alarm(120)
            call(7, kernel)
            sys.exit()
        done.set()
        thread.join()
        print(os.waitpid(child, 0)[1])
    """
    assert run_script(script, tmp_path) == "0\n"
