"""Candidates that misbehave, and tuners that are killed."""

import json
import platform
import random
import re
import subprocess
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from gpu_tools import in_own_process
from samples import DOTS, DOTS_LLVM, MATMUL, children_of, eventually, register_dots, whole

import tilewright as tw

KERNEL = DOTS.replace("pairs", "dots").replace("4", "64")
WRONG = DOTS_LLVM.replace("fadd <4 x float> %even", "fsub <4 x float> %even")
# It divides by zero where its first element is under 1. That traps on x86, and gives 0 on Arm.
DIVIDING = WRONG.replace(
    "ret <4 x float> %r",
    """%first = extractelement <8 x float> %a, i32 0
    %whole = fptosi float %first to i32
    %quotient = sdiv i32 7, %whole
    %lane = sitofp i32 %quotient to float
    %spoiled = insertelement <4 x float> %r, float %lane, i32 0
    ret <4 x float> %spoiled""",
)
FAULTY = {"wrong": WRONG, "dividing": DIVIDING}
REASONS = (
    {"wrong result": 1, "crashed": 1} if platform.machine() == "x86_64" else {"wrong result": 2}
)


def space_of(*intrinsics):
    register_dots()
    for name, llvm in FAULTY.items():
        tw.experimental.register_intrinsic(DOTS.replace("pairs", name), llvm, cost=1000)

    def space(s):
        _, inner = s.split(s.loops(s.block("c"))[0], [None, 4])
        count = len(intrinsics)
        s.tensorize(
            inner, intrinsics[s.sample_categorical(range(count), [1 / count] * count).value]
        )

    return space


def tune_among(*intrinsics):
    with warnings.catch_warnings(record=True, action="always") as caught:
        kernel = tw.compile(KERNEL, space=space_of(*intrinsics), trials=20)
    a, b = whole(64, 2), whole(64, 2, seed=1)
    np.testing.assert_array_equal(kernel(a, b), (a * b).sum(1))
    return kernel, [str(warning.message) for warning in caught]


# An intrinsic stays registered, and the searches of later tests would try the faulty ones.
@in_own_process()
def test_each_fault_costs_one_trial_and_is_counted():
    kernel, said = tune_among("wrong", "dividing", "pairs")
    assert kernel.tuning.trials == 3
    assert kernel.tuning.rejected == REASONS
    assert kernel.tuning.intrinsics == ["pairs"]
    folders = [Path(re.search(r"A reproducer is in (.*)", message)[1]) for message in said]
    assert len(folders) == 2
    [folder] = [f for f in folders if '"wrong"' in (f / "schedule.py").read_text()]
    assert "kernel dots" in (folder / "kernel.tw").read_text()
    assert "tilewright db check record.jsonl" in (folder / "README").read_text()


@in_own_process()
def test_the_default_is_kept_if_every_candidate_fails():
    kernel, _ = tune_among("wrong", "dividing")
    assert kernel.tuning.rejected == REASONS
    assert kernel.source("schedule") == tw.compile(KERNEL).source("schedule")


def tune_command(command_path, rows, *flags):
    sizes = [f"--size={size}" for size in (f"M={rows}", "K=16", "N=16")]
    return [command_path, "tune", MATMUL, *sizes, "--json", "--threads=1", *flags]


def test_fifty_kills_lose_no_record_that_was_reported(command, command_path):
    start = time.monotonic()
    subprocess.run(tune_command(command_path, 1, "--trials=1"), check=True, capture_output=True)
    usual = time.monotonic() - start
    kills, reported = [], {1}

    def tune_and_kill(first):
        chance = random.Random(first)
        for rows in range(first, 10_000, 2):
            if len(kills) >= 50:
                return
            words = tune_command(command_path, rows, "--trials=1")
            with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as tuner:
                time.sleep(chance.uniform(0, 2 * usual))
                tuner.kill()
                printed = tuner.stdout.read()
            if printed and json.loads(printed)["db"]:
                reported.add(rows)
            if tuner.returncode != 0:
                kills.append(rows)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(tune_and_kill, (2, 3)))
    exported = command("db", "export")
    assert exported.stderr == ""
    assert reported <= {json.loads(line)["sizes"]["M"] for line in exported.stdout.splitlines()}


def is_gone(process):
    try:
        return ") Z " in Path(f"/proc/{process}/stat").read_text()
    except OSError:
        return True


def test_no_worker_outlives_a_killed_tuner(command_path):
    with subprocess.Popen(tune_command(command_path, 300, "--budget=10m")) as tuner:
        try:
            workers = eventually(lambda: children_of(tuner.pid))
        finally:
            tuner.kill()
    eventually(lambda: all(map(is_gone, workers)))


def test_running_again_resumes(command):
    def tune():
        tw.compile(MATMUL, sizes={"M": 40, "K": 32, "N": 48}, trials=4)
        return json.loads(command("db", "export").stdout)

    first, second = tune(), tune()
    assert second["trials"] > first["trials"]
    assert second["history"]["progress"][0] == first["history"]["progress"][0]
