"""Files that change under a loaded program, and files that no output may replace."""

import gc
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from model_builder import Builder
from numpy.testing import assert_array_equal
from samples import DOUBLE, ROOT, whole

import tilewright as tw

SCALE = "kernel scale(x: f32[N], w: f32[N]) -> (y: f32[N]) { y[i] = x[i] * w[i]; }"
ONES = np.ones(8, np.float32)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def overwrite(path, how):
    """In place, as any writer that opens it with "wb" does."""
    size = Path(path).stat().st_size
    Path(path).write_bytes(b"\x7f" * size if how == "rewritten" else b"")


def save_model(location="net.data"):
    """Gives what it computes. Its table is read by each call, and its matrix is packed."""
    table, w = whole(500, 64, seed=1), whole(64, 64, seed=2)
    b = Builder()
    model = b.model(b("MatMul", b("Gather", table, b.input("i", ["rows"], np.int64)), w))
    onnx.save(model, "net.onnx", save_as_external_data=location is not None, location=location)
    return lambda ids: table[ids] @ w


@pytest.mark.parametrize("how", ["rewritten", "truncated"])
@pytest.mark.parametrize("location", ["net.data", None])
@pytest.mark.parametrize("sizes", [{"rows": 3}, {"rows": (1, 4)}, {}], ids=str)
def test_a_model_keeps_the_weights_that_it_was_compiled_with(how, location, sizes, target):
    expected, ids = save_model(location), np.int64([1, 499, 7])
    model = tw.compile("net.onnx", sizes=sizes, target=target)
    for path in Path().glob("net.*"):
        overwrite(path, how)
    assert_array_equal(model(ids), expected(ids))
    if sizes and target == "cpu":
        model.export("libmodel.so")
        assert_array_equal(tw.load("libmodel.so")(ids), expected(ids))


@pytest.mark.parametrize("how", ["rewritten", "truncated"])
def test_a_kernel_keeps_its_text_its_mapped_constant_and_its_cached_code(how, cache):
    text = "kernel add(x: f32[M, N], w: f32[N]) -> (y: f32[M, N]) { y[i, j] = x[i, j] + w[j]; }"
    Path("add.tw").write_text(text)
    w = whole(4096)
    np.save("w.npy", w)
    for _ in range(2):
        kernel = tw.compile("add.tw", constants={"w": np.load("w.npy", mmap_mode="r")})
        kernel(whole(2, 4096))
    for path in ["add.tw", "w.npy", *cache.rglob("*.twc")]:
        overwrite(path, how)
    for rows in (2, 3):
        assert_array_equal(kernel(whole(rows, 4096)), whole(rows, 4096) + w)


@pytest.mark.parametrize("keeps_first", [False, True])
def test_a_library_is_copied_over_one_that_was_loaded(keeps_first):
    Path("new").mkdir()
    tw.compile(SCALE, constants={"w": ONES}).export("libk.so")
    tw.compile(SCALE, constants={"w": 2 * ONES}).export("new/libk.so")
    first = [tw.load("libk.so")]
    assert first[0](ONES)[0] == 1
    if not keeps_first:
        first.clear()
        gc.collect()
    shutil.copy("new/libk.so", "libk.so")
    second = tw.load("libk.so")
    os.truncate("libk.so", 0)
    assert [kernel(ONES)[0] for kernel in [*first, second]] == [1] * keeps_first + [2]


def test_a_dropped_library_frees_its_memory():
    x = np.ones(1 << 18, np.float32)
    for factor in range(3):
        tw.compile(SCALE, constants={"w": factor * x}, threads=2).export("libk.so")
        loaded = tw.load("libk.so", threads=2)
        assert (loaded(x) == factor).all()
        assert str(Path("libk.so").absolute()) in Path("/proc/self/maps").read_text()
        del loaded
        assert str(Path("libk.so").absolute()) not in Path("/proc/self/maps").read_text()


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture
def refused(command):
    def check(*arguments, why):
        before = contents()
        assert why in command(*arguments, status=1).stderr
        assert contents() == before

    return check


@pytest.fixture
def files(database):
    Path("k.txt").write_text(SCALE)
    Path("other.tw").write_text(DOUBLE)
    for name, array in {"x": ONES, "w": ONES, "i": np.int64([3])}.items():
        np.save(f"{name}.npy", array)
    save_model()
    shutil.copy(ROOT / "tests/data/database_v2.db", database)
    shutil.copy(database, "other.db")


KERNEL = ["k.txt", "--in", "x=x.npy", "--const", "w=w.npy"]
MODEL = ["net.onnx", "--in", "i=i.npy"]
VICTIMS = [
    (KERNEL, "k.txt", "the kernel's text"),
    (KERNEL, "w.npy", "the file of the constant 'w'"),
    (KERNEL, "tuning.db", "the tuning database"),
    (KERNEL, "other.db", "a database"),
    (KERNEL, "other.tw", "a kernel's text"),
    (MODEL, "net.onnx", "the model"),
    (MODEL, "net.data", "the model's weights"),
]


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(("program", "victim", "why"), VICTIMS, ids=[row[1] for row in VICTIMS])
def test_the_command_writes_over_nothing_that_it_is_made_from(refused, program, victim, why):
    (output,) = tw.compile(Path(program[0])).outputs
    for link in ("out.npy", "libout.so", "linked.h", "out.html"):
        Path(link).symlink_to(victim)
    for path in (victim, Path(victim).absolute(), "out.npy"):
        refused("run", *program, "--out", f"{output}={path}", "--tune", "1h", why=why)
    for library in ("libout.so", "liblinked.a"):
        refused("build", *program, "-o", library, why=why)
    for page in (victim, "out.html"):
        refused("report", "-o", page, why="cannot write")


@pytest.mark.usefixtures("files")
def test_a_hard_link_and_a_database_that_is_yet_to_be_made(refused):
    os.link("k.txt", "hard.npy")
    refused("run", *KERNEL, "--out", "y=hard.npy", why="the kernel's text")
    Path("ahead.npy").symlink_to("new.db")
    refused("run", *KERNEL, "--out", "y=ahead.npy", "--trials", 1, "--db", "new.db", why="database")


@pytest.mark.usefixtures("files")
def test_two_outputs_do_not_meet_through_a_link(refused):
    Path("two.tw").write_text(
        "kernel two(x: f32[8]) -> (y: f32[8], z: f32[8]) { y[i] = x[i]; z[i] = -x[i]; }"
    )
    Path("z.npy").symlink_to("y.npy")
    outputs = ["--out", "y=y.npy", "--out", "z=z.npy", "--tune", "1h"]
    refused("run", "two.tw", "--in", "x=x.npy", *outputs, why="two outputs")


@pytest.mark.usefixtures("files")
def test_an_output_may_replace_an_input_and_a_page_a_page(command):
    np.save("w.npy", 3 * ONES)
    for _ in range(2):
        command("run", *KERNEL, "--out", "y=x.npy")
        command("report", "-o", "page", "--db", "absent.db")
    assert_array_equal(np.load("x.npy"), 9 * ONES)


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("library", ["libmodel.so", "libmodel.a", "model.o"])
def test_only_an_exports_own_header_is_replaced(refused, library):
    kernel = tw.compile(DOUBLE, sizes={"N": 8})
    Path("model.h").write_text(
        "/*\n * Calls what was Written by Tilewright.\n */\nint mine(void);\n"
    )
    for search in ([], ["--tune", "1h"]):
        refused("build", *KERNEL, "-o", library, *search, why="'model.h': Tilewright did not write")
    before = contents()
    with pytest.raises(tw.Error, match="Tilewright did not write"):
        kernel.export(library)
    assert contents() == before

    released = (ROOT / "tests/data/export_v1/matmul.h").read_bytes()
    for header in (released, released.replace(b"\n", b"\r\n"), b""):
        Path("model.h").write_bytes(header)
        kernel.export(library)
        assert "tw_model_run" in Path("model.h").read_text()
    kernel.export(library)


@pytest.mark.parametrize("sizes", [{"rows": 2}, {"rows": (1, 4)}], ids=str)
def test_python_exports_over_no_weights(sizes, tmp_path, monkeypatch):
    save_model("net.o")
    model, before = tw.compile("net.onnx", sizes=sizes), contents()
    monkeypatch.chdir("/")
    with pytest.raises(tw.Error, match="the model's weights"):
        model.export(tmp_path / "net.o")
    monkeypatch.chdir(tmp_path)
    assert contents() == before
