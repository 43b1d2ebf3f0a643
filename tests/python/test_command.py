"""The `tilewright` command."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import DOUBLE, MATMUL, whole

import tilewright as tw

A, B = whole(5, 7), whole(7, 9)
RUN = ["run", MATMUL, "--in", "a=a.npy", "--in", "b=b.npy"]
SIZES = ["--size", "M=32", "--size", "K=16", "--size", "N=48"]


@pytest.fixture(autouse=True)
def files(command):
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.save("x.npy", whole(4))


def check_refused(command, arguments, *parts, status=1):
    before = set(Path().iterdir())
    done = command(*arguments, status=status)
    assert done.stdout == ""
    for part in parts:
        assert done.stderr.count(part) == 1, done.stderr
    assert set(Path().iterdir()) == before
    return done.stderr


def test_version_and_help(command):
    assert command("--version").stdout == f"tilewright {tw.__version__}\n"
    assert "--budget" in command("tune", "--help").stdout


@pytest.mark.parametrize(
    "more", [[], ["--const", "b"], ["--target", "interp"], ["--tune", "20s", "--trials", "2"]]
)
def test_run(command, more):
    done = command(*RUN, "--out", "c=c.npy", *more)
    assert (done.stdout, done.stderr) == ("", "")
    assert_array_equal(np.load("c.npy"), A @ B, strict=True)


def test_flags_may_come_before_the_file(command):
    command("run", "--out", "c=c.npy", "--const", "b=b.npy", "--in", "a=a.npy", MATMUL)
    assert_array_equal(np.load("c.npy"), A @ B)


def test_an_output_with_no_file_is_summarised(command):
    assert command(*RUN).stdout.startswith(f"c: f32[5, 9] = {(A @ B)[0, 0]:g} ")
    result = json.loads(command(*RUN, "--out", "c=c.npy", "--json").stdout)
    assert result["outputs"] == {"c": {"dtype": "f32", "shape": [5, 9], "file": "c.npy"}}


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_any_kind_of_npy_file(command, version):
    for name, array in (("a", np.asfortranarray(A)), ("b", B.astype(">f4"))):
        with Path(f"{name}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
    command(*RUN, "--out", "c=c.npy")
    assert_array_equal(np.load("c.npy"), A @ B)


def test_any_kind_of_text_file(command):
    text = "\ufeff# größe ≥ 1\n" + MATMUL.read_text().replace("  ", "\t")
    Path("odd.tw").write_bytes(text.replace("\n", "\r\n").encode())
    command("run", "odd.tw", *RUN[2:], "--out", "c=c.npy")
    assert_array_equal(np.load("c.npy"), A @ B)


@pytest.mark.parametrize(
    ("body", "part"),
    [("2 * ;", "';'"), ("x[i] + i32(x[i])", "f32("), ("x[i + 1]", "range")],
    ids=["syntax", "types", "bounds"],
)
def test_an_error_in_a_kernel_shows_its_place(command, body, part):
    Path("bad.tw").write_text(f"kernel f(x: f32[N]) -> (y: f32[N]) {{\n  y[i] = {body};\n}}\n")
    arguments = ["run", "bad.tw", "--in", "x=x.npy", "--out", "y=y.npy"]
    message, line, caret = check_refused(command, arguments, "bad.tw:2:").splitlines()
    assert message.startswith("bad.tw:2:")
    assert part in message
    assert body in line
    assert "^" in caret


@pytest.mark.parametrize(
    ("b", "part"),
    [(whole(6, 9), "K is 6 from axis 0 of input 'b', but 7"), (np.ones((7, 9)), "but has f64")],
)
def test_a_wrong_shape_or_dtype(command, b, part):
    np.save("b.npy", b)
    check_refused(command, [*RUN, "--out", "c=c.npy"], part)


def test_a_truncated_file(command):
    Path("b.npy").write_bytes(Path("b.npy").read_bytes()[:-5])
    check_refused(command, [*RUN, "--out", "c=c.npy"], "b.npy")


@pytest.mark.parametrize(
    ("arguments", "part"),
    [
        (["tune", MATMUL, "--size", "M=4"], "K, N are missing"),
        (["bench", MATMUL], "M, K, N are missing"),
        (["show", MATMUL, "--stage", "asm"], "M, K, N are missing"),
        (["show", MATMUL, "--const", "b", "--size", "N=2"], "shape of constant 'b'"),
        (["show", MATMUL, "--stage", "ast"], "no stage named 'ast'"),
        (["show", MATMUL, "--size", "M=8..1"], "is empty"),
        (["show", MATMUL, "--target", "metal"], "no target named 'metal'"),
        (["show", "model.onnx"], "No such file"),
        (["show", "absent.tw"], "absent.tw"),
        (RUN[:4], "input 'b' of 'matmul' is missing"),
        ([*RUN, "--in", "z=x.npy"], "no input named 'z'"),
        ([*RUN, "--out", "d=d.npy"], "no output named 'd'"),
        ([*RUN, "--out", "c=.", "--tune", "1h"], "it is a folder"),
        ([*RUN, "--out", "c=absent/c.npy", "--tune", "1h"], "absent/c.npy"),
    ],
)
def test_bad_input(command, arguments, part):
    check_refused(command, arguments, part)


@pytest.mark.parametrize(
    ("arguments", "part"),
    [
        ([], "give a command"),
        (["frobnicate"], "frobnicate"),
        (["run"], "FILE"),
        (["show", MATMUL, "--fast"], "--fast"),
        (["show", MATMUL, "--size", "M"], "NAME=VALUE"),
        (["show", MATMUL, "--size", "M=x"], "whole number"),
        (["show", MATMUL, "--size", "M=1", "--size", "M=2"], "twice"),
        (["show", MATMUL, "--threads", "0"], "--threads"),
        (["tune", MATMUL, "--budget", "2 weeks"], "--budget"),
        (["tune", MATMUL, "--budget", "0"], "--budget"),
    ],
)
def test_bad_usage(command, arguments, part):
    check_refused(command, arguments, part, status=2)


def test_outputs_are_written_all_or_not_at_all(command):
    Path("two.tw").write_text(
        "kernel f(x: f32[N]) -> (y: f32[N], z: f32[N]) { y[i] = x[i]; z[i] = x[i32(x[i]) + 9]; }"
    )
    arguments = ["run", "two.tw", "--in", "x=x.npy", "--out", "y=y.npy", "--out"]
    check_refused(command, [*arguments, "z=z.npy"], "two.tw:1:")
    check_refused(command, [*arguments, "z=./y.npy"], "two outputs")


def test_tune_stores_and_show_takes_it(command, database):
    flags = [*SIZES, "--const", "b", "--threads", "1"]
    done = command("tune", MATMUL, *flags, "--trials", "4", "--seed", "1", "--json")
    result = json.loads(done.stdout)
    assert done.stderr == ""
    assert result["sizes"] == {"M": 32, "K": 16, "N": 48}
    assert 1 <= result["trials"] <= 4
    assert 0 < result["best_us"] <= result["default_us"]
    assert result["db"] == str(database)
    kernel = tw.compile(MATMUL, sizes={"M": 32}, constants={"b": whole(16, 48)}, threads=1)
    shown = command("show", MATMUL, *flags, "--stage", "schedule").stdout
    assert shown.strip() == kernel.source("schedule").strip()
    assert (
        "stored in other.db"
        in command(*["tune", MATMUL, *flags], "--budget", "500ms", "--db", "other.db").stdout
    )


def test_bench_counts_the_work(command):
    flags = [*SIZES, "--const", "b", "--time", "20ms"]
    result = json.loads(command("bench", MATMUL, *flags, "--json").stdout)
    nanoseconds = result["time_us"] * 1e3
    assert result["gflops"] * nanoseconds == pytest.approx(2 * 32 * 16 * 48)
    assert result["gbytes_per_second"] * nanoseconds == pytest.approx(4 * (512 + 768 + 1536))
    assert "GFLOP/s" in command("bench", MATMUL, *flags).stdout


def test_bench_gives_the_roofline_the_scratch_memory_and_the_stages(command):
    Path("k.tw").write_text("""kernel k(x: f32[N], w: f32[N]) -> (y: f32[N]) {
      total = sum(w[i] for i < N);
      running[i < N] = x[i] + (running[i - 1] if i > 0 else 0);
      y[i] = running[N - 1 - i] / total;
    }""")
    flags = ["--size", "N=100000", "--const", "w", "--time", "10ms", "--json"]
    result = json.loads(command("bench", "k.tw", *flags).stdout)
    assert result["roofline_share"] > 0
    assert result["bound_by"] in ("arithmetic", "memory")
    assert 400_000 <= result["scratch_bytes"] < 500_000
    assert {stage["name"] for stage in result["stages"]} == {"running", "y"}
    assert sum(stage["time_us"] for stage in result["stages"]) == pytest.approx(result["time_us"])


def test_show(command):
    Path("double.tw").write_text(DOUBLE)
    assert command("show", "double.tw").stdout.strip() == str(tw.Schedule(DOUBLE)).strip()
    done = command("show", "double.tw", "--in", "x=x.npy", "--stage", "asm", "--json")
    assert "tw_run" in json.loads(done.stdout)["source"]


def test_ctrl_c_on_a_terminal_keeps_the_best(command_path, database):
    terminal, other_end = pty.openpty()
    sizes = ["--size", "M=300", "--size", "K=300", "--size", "N=300"]
    with subprocess.Popen(
        [command_path, "tune", MATMUL, *sizes, "--budget", "10m", "--json"],
        stdout=subprocess.PIPE,
        stderr=other_end,
        process_group=0,
    ) as process:
        os.close(other_end)
        progress = b""
        while b", best " not in progress:
            progress += os.read(terminal, 1024)
        os.killpg(process.pid, signal.SIGINT)
        result = json.loads(process.communicate(timeout=60)[0])
    os.close(terminal)
    assert b"tuning matmul: " in progress
    assert process.returncode == 130
    assert result["db"] == str(database)
