"""Exports for several processors, and for one whose schedules came from another machine."""

import json
import os
import platform
import re
from pathlib import Path

import numpy as np
import pytest
import test_state
from dynamic_models import CASES
from model_builder import Builder, assert_agrees, image, vision_model
from numpy.testing import assert_array_equal
from ort_reference import assert_close
from samples import MATMUL, whole
from test_database import SIZES, save
from test_dynamic_models import check
from test_export import EXAMPLE, STATIC, shell
from test_graph_decisions import decisions_of

import tilewright as tw

pytestmark = pytest.mark.usefixtures("command")  # It gives a scratch folder.
LEVELS = ["cpu:x86-64-v2", "cpu:x86-64-v4", "cpu:x86-64-v3"]
RANGE = ["--size=M=1..4", "--size=K=24", "--size=N=40"]
FIXED = [f"--size={name}={size}" for name, size in SIZES.items()]
MARK = "[None, 7]"


def flags(targets):
    return [f"--target={target}" for target in targets]


def emulated(processor, status=0):
    return shell("qemu-x86_64", "-cpu", processor, "./program", 3, status=status)


def imported(command, machine, threads, target, factor=7, **changes):
    """Stores a narrow win from there, with a schedule that the compiler would never choose."""
    tw.compile(MATMUL, sizes=SIZES, trials=1, db="there.db")
    s = tw.Schedule(MATMUL, sizes=SIZES, target=target)
    outer, inner = s.split(s.loops(s.block("c"))[0], [None, factor])
    if target.startswith("cuda"):
        s.bind(outer, "blockIdx.x")
        s.bind(inner, "threadIdx.x")
    else:
        s.parallel(outer)
    line = json.loads(command("db", "export", "--db", "there.db").stdout)
    line |= {"target": machine, "threads": threads, "trace": json.loads(s.trace.to_json())}
    line |= {"best_us": 1, "default_us": 1.05, "default_hash": "0123456789abcdef"}
    command("db", "import", save(line | changes))


def is_used(target, **options):
    return MARK in tw.compile(MATMUL, sizes=SIZES, target=target, **options).source("schedule")


@pytest.mark.parametrize(
    ("machine", "threads"),
    [
        ("cpu:sapphirerapids 32x64B L1=48K L2=2048K", 56),
        ("cpu:neoverse-v1 32x16B L1=64K L2=512K", 1),
        ("cpu:x86-64-v2 16x16B L1=32K L2=512K", 1),
        ("cpu:x86-64-v2 16x16B L1=16K L2=256K", 12),
        ("cuda:sm_120 NVIDIA RTX 5090 D 170x1024T shared=99K", 1),
    ],
)
def test_an_imported_schedule_is_used_for_its_processor(command, machine, threads):
    target = machine.split()[0]
    imported(command, machine, threads, target)
    assert is_used(target)
    assert is_used(target, threads=threads)
    assert not is_used("cpu")
    shown = command("show", MATMUL, *FIXED, "--target", target, "--stage=schedule", "--json")
    assert MARK in shown.stdout
    assert json.loads(shown.stdout)["threads"] == threads


def test_a_models_graph_decisions_are_used_for_their_processor(command):
    b = Builder()
    model = b.model(b.conv(b.conv(b.input("x", [1, 8, 9, 9]), 8, 16, 3), 16, 16, 1))

    def layouts():
        made = decisions_of(tw.compile(model, target="cpu:neoverse-v1"))
        return {label: value for label, (value, _) in made.items() if label.startswith("layout")}

    others = {label: 1 - value for label, value in layouts().items()}
    line = {"format": "tilewright-profile", "version": 1, "name": "any", "sizes": {}, "kernels": []}
    line |= {"target": "cpu:neoverse-v1 32x16B L1=64K L2=512K", "threads": 48}
    command("db", "import", save(line | {"default_us": 2, "best_us": 1, "decisions": others}))
    assert others
    assert layouts() == others


def test_a_gpu_that_is_absent_goes_by_its_targets_name(command):
    built = command("build", MATMUL, *FIXED, "--target=opencl:99", "-o", "libm.so")
    assert built.stdout.endswith("\n  opencl: 0 of 1 kernel tuned\n")


def test_what_does_not_suit_a_named_processor(command):
    target = "cpu:neoverse-v1"
    imported(command, "cpu:neoverse-v1 32x16B L1=64K L2=1024K", 64, target)
    with pytest.warns(RuntimeWarning, match="for 64 threads, so a compile for 8 does not"):
        assert not is_used(target, threads=8)
    assert not is_used("cpu:neoverse-v2")
    for machine in (
        "cpu:znver4 16x32B L1=32K L2=1024K",
        "cpu:znver4 32x64B L1=0K L2=1K",
        "cpu:znver4 ",
    ):
        imported(command, machine, 1, "cpu:znver4")
        assert not is_used("cpu:znver4")


def test_a_record_of_the_first_release_counts_if_its_win_is_clear(command):
    machine = "cpu:neoverse-v1 32x16B L1=64K L2=512K"
    imported(command, machine, 4, "cpu:neoverse-v1", default_hash="")
    assert not is_used("cpu:neoverse-v1")
    imported(command, machine, 4, "cpu:neoverse-v1", default_hash="", best_us=0.5)
    assert is_used("cpu:neoverse-v1")


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (["cpu:x86-64-v3", "cpu:neoverse-n1"], "different architectures"),
        (["cpu", "cuda:sm_90"], "only processors .* 'cuda:sm_90' is none"),
        (["interp", "cpu"], "only processors .* 'interp' is none"),
        (["cpu", "cpu:nothing"], "no x86-64 or AArch64 processor named 'nothing'"),
        ("cpu:x86-64-v3,znver4", "write 'cpu:x86-64-v3,cpu:znver4'"),
        ([], "at least one"),
    ],
)
def test_targets_that_cannot_share_a_library(targets, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(MATMUL, sizes=SIZES, target=targets)


if platform.machine() == "x86_64":

    @pytest.mark.debian_tools
    def test_the_best_code_that_can_run_is_picked(command):
        command("build", MATMUL, *RANGE, *flags(LEVELS), "-o", "libmatmul.so")
        assert "the processors x86-64-v4, x86-64-v3, x86-64-v2." in Path("matmul.h").read_text()
        shell("cc", "-I.", EXAMPLE, "./libmatmul.so", "-o", "program")

        def multiplies_with(processor):
            """Only the kernel has vectors of floats, and the emulator lists what it runs."""
            logging = ["-cpu", processor, "-d", "in_asm", "-D", "log"]
            assert "right" in shell("qemu-x86_64", *logging, "./program", 3)
            return set(re.findall(r"\b(vfmadd|mulps)", Path("log").read_text()))

        assert multiplies_with("Haswell") == {"vfmadd"}
        assert multiplies_with("Nehalem") == {"mulps"}
        assert re.search("error -5: .*'x86-64-v2': it lacks .*sse4.2", emulated("core2duo", 1))

        first = Path("libmatmul.so").read_bytes()
        command("build", MATMUL, *RANGE, "--target", ",".join(LEVELS[::-1]), "-o", "libmatmul.so")
        assert Path("libmatmul.so").read_bytes() == first

    @pytest.mark.debian_tools
    @pytest.mark.parametrize("library", ["libmatmul.a", "matmul.o"])
    def test_static_forms_choose_too(command, library):
        command("build", MATMUL, *RANGE, *flags(LEVELS), "-o", library)
        shell("cc", "-I.", EXAMPLE, library, *STATIC, "-o", "program")
        assert "right" in shell("./program", 3)
        assert "right" in emulated("Nehalem")

    def test_weights_are_stored_once():
        a, b = whole(32, 512), whole(512, 1024)
        kernel = tw.compile(MATMUL, sizes={"M": 32}, constants={"b": b}, target=LEVELS, trials=2)
        kernel.export("libdense.so")
        assert b.nbytes < Path("libdense.so").stat().st_size < b.nbytes + 300_000
        assert_array_equal(kernel(a), a @ b)
        assert_array_equal(tw.load("libdense.so")(a), a @ b)

    def test_folded_weights_are_stored_once():
        b = Builder()
        x = b.input("x", [1, 128, 8, 8])
        model = b.model(b("Relu", b.batch_norm(b.conv(x, 128, 256, 3), 256)))
        tw.compile(model, target=LEVELS[1:]).export("libnet.so")
        assert Path("libnet.so").stat().st_size < model.ByteSize() + 300_000
        inputs = {"x": np.random.default_rng(0).random((1, 128, 8, 8), np.float32)}
        assert_agrees(tw.load("libnet.so").run(inputs), model, inputs)

    def reloaded(model, **options):
        tw.compile(model, target=LEVELS[1:], **options).export("libnet.so")
        return tw.load("libnet.so")

    def test_a_model():
        assert_agrees(reloaded(vision_model()).run(image()), vision_model(), image())

    def test_a_model_with_a_flow():
        case = CASES["nested loops with values that grow and shrink"]
        check(reloaded(case.model()), case)

    def test_a_model_with_a_state():
        sizes = test_state.SIZES | {"batch_size": 2, "sequence_length": (1, 2)}
        decoder = reloaded(test_state.PROTO, sizes=sizes, state="auto")
        state, tokens = decoder.new_state(), test_state.TOKENS[:, :5]
        steps = [test_state.feed(decoder, state, part) for part in np.split(tokens, [2, 3], 1)]
        assert_close(np.concatenate(steps, 1), test_state.all_at_once(tokens), 1e-5)

    def test_each_target_takes_its_own_imported_schedule(command):
        def exported(factor, best_us):
            machine = "cpu:x86-64 16x16B L1=24K L2=2048K"
            imported(command, machine, 3, "cpu:x86-64", factor, best_us=best_us)
            tw.compile(MATMUL, sizes=SIZES, target=["cpu", "cpu:x86-64"]).export("libmatmul.so")
            return Path("libmatmul.so").read_bytes()

        # Each faster record takes the place of the one before, for the same machine and threads.
        first = exported(7, 0.9)
        assert exported(5, 0.8) != first
        assert exported(7, 0.7) == first

    def test_a_build_tells_the_threads_and_the_schedules_of_each_target(command):
        imported(command, "cpu:x86-64 16x16B L1=24K L2=2048K", 300, "cpu:x86-64")
        imported(command, "cpu:x86-64-v2 16x16B L1=16K L2=256K", 12, "cpu:x86-64-v2")
        targets = flags(["cpu:x86-64", "cpu:x86-64-v3", "cpu:x86-64-v2"])
        build = ["build", MATMUL, *FIXED, *targets, "-o", "libm.so"]
        untuned, *tuned = command(*build).stdout.splitlines()[1:]
        assert re.fullmatch(r"  cpu:x86-64-v3 on \d+ threads?: 0 of 1 kernel tuned", untuned)
        assert tuned == [
            "  cpu:x86-64-v2 on 12 threads: 1 of 1 kernel tuned",
            "  cpu:x86-64 on 300 threads: 1 of 1 kernel tuned",
        ]
        last = {"name": "cpu:x86-64", "threads": 300, "kernels": 1, "tuned_kernels": 1}
        assert json.loads(command(*build, "--json").stdout)["targets"][-1] == last

    def test_a_schedule_from_a_larger_machine_starts_no_more_threads(command):
        cores = len(os.sched_getaffinity(0))
        sizes = SIZES | {"M": 1024}
        machine = "cpu:x86-64-v2 16x16B L1=16K L2=256K"
        imported(command, machine, cores + 64, "cpu:x86-64-v2", sizes=sizes)
        kernel = tw.compile(MATMUL, sizes=sizes, target="cpu:x86-64-v2")
        assert MARK in kernel.source("schedule")
        a, b = whole(sizes["M"], sizes["K"]), whole(sizes["K"], sizes["N"])
        before = len([*Path("/proc/self/task").iterdir()])
        product = kernel(a, b)
        assert len([*Path("/proc/self/task").iterdir()]) < before + cores
        assert_array_equal(product, a @ b)

    def test_a_schedule_of_ones_own_is_for_one_target():
        with pytest.raises(tw.Error, match="for one target"):
            tw.compile(tw.Schedule(MATMUL, sizes=SIZES), target=LEVELS)
