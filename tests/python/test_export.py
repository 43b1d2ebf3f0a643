"""Exported libraries, as C programs and `tw.load` use them."""

import ctypes
import os
import platform
import re
import resource
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from foreign_tensors import DLTensor
from gpu_samples import chain, compile_chain
from gpu_tools import run_python
from numpy.testing import assert_allclose, assert_array_equal
from samples import DOUBLE, MATMUL, ROOT, whole

import tilewright as tw

C_LIBRARY = ["libc.so.6", "libpthread.so.0", "libdl.so.2"]
EXAMPLE = ROOT / "examples/call_matmul.c"
FIRST_VERSION = ROOT / "tests/data/export_v1"
STATIC = ["-pthread", "-ldl"]  # An archive or an object needs them before glibc 2.34.
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
BYTES = """kernel matmul(a: u8[M, K], b: i8[K, N]) -> (c: i32[M, N]) {
  c[i, j] = sum(i32(a[i, k]) * i32(b[k, j]) for k < K);
}"""
SIZES = {"M": (1, 20), "K": 24, "N": 40}
BAD_ARGUMENT = -3


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def matmul(tmp_path_factory):
    return tw.compile(MATMUL, sizes=SIZES, db=tmp_path_factory.mktemp("db") / "none.db")


def shell(*words, status=0):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def reloaded(kernel, path="libkernel.so", **options):
    kernel.export(path)
    return tw.load(path, **options)


@pytest.mark.parametrize("library", ["libmatmul.so", "libmatmul.a", "matmul.o"])
def test_the_c_example_needs_only_the_export(matmul, library):
    matmul.export(library)
    needed = [] if library.endswith(".so") else STATIC
    assert shell("cc", *STRICT, "-I.", EXAMPLE, f"./{library}", *needed, "-o", "program") == ""
    assert shell("./program", 19).startswith("right")
    assert re.search("size M of 'matmul' is 21.* from 1 to 20", shell("./program", 21, status=1))


def test_the_command_builds_a_small_library_that_shows_only_its_interface(command):
    sizes = ["--size", "M=1..512", "--size", "K=384", "--size", "N=256"]
    assert "matmul.h" in command("build", MATMUL, *sizes, "-o", "libmatmul.so").stdout
    assert sorted(map(str, Path().iterdir())) == ["libmatmul.so", "matmul.h"]
    assert Path("libmatmul.so").stat().st_size < 300_000
    assert re.findall(r"NEEDED.*\[(.*)\]", shell("readelf", "-d", "libmatmul.so")) == C_LIBRARY
    declared = re.findall(r"(tw_matmul_\w+)\(", Path("matmul.h").read_text())
    defined = shell("nm", "-D", "--defined-only", "-j", "libmatmul.so").split()
    assert sorted(defined) == sorted(declared)


def test_the_first_version_of_the_interface_holds(matmul):
    """A change to these declarations needs a new TILEWRIGHT_API_VERSION, and a new fixture."""

    def declarations(path):
        return re.sub(r"/\*.*?\*/", "", Path(path).read_text(), flags=re.DOTALL).split()

    matmul.export("libmatmul.so")
    assert declarations("matmul.h") == declarations(FIRST_VERSION / "matmul.h")
    shell("cc", f"-I{FIRST_VERSION}", EXAMPLE, "./libmatmul.so", "-o", "program")
    assert shell("./program", 7).startswith("right")


def test_the_header_stands_without_dlpacks(matmul):
    matmul.export("libmatmul.so")
    hidden = ["-D__has_include(name)=0", "-w"]
    assert "dlpack.h" not in shell("cc", *hidden, "-M", "matmul.h")
    shell("cc", *hidden, "-I.", EXAMPLE, "./libmatmul.so", "-o", "program")
    assert shell("./program", 7).startswith("right")


def test_a_loaded_kernel_gives_the_same_bits_from_many_threads():
    rng = np.random.default_rng(0)
    constants = {"w": rng.random((24, 40), np.float32), "bias": rng.random(40, np.float32)}
    kernel = tw.compile(ROOT / "workloads/dense_gelu.tw", sizes={"M": (0, 9)}, constants=constants)
    kernel.export("libdense.so")
    Path("libdense.so").rename("renamed.so")
    loaded = tw.load("renamed.so")
    assert (loaded.name, loaded.inputs, loaded.outputs) == ("dense_gelu", ("x",), ("y",))

    def compare(rows):
        x = whole(rows, 24)
        assert_array_equal(loaded.run({"x": x})["y"], kernel(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(compare, list(range(10)) * 8))
    with pytest.raises(tw.Error, match="from 0 to 9"):
        loaded(whole(10, 24))
    with pytest.raises(tw.Error, match="no source"):
        loaded.source("asm")


def test_constants_are_stored_once_and_used_where_they_are_mapped():
    b = whole(512, 1024)
    loaded = reloaded(tw.compile(MATMUL, sizes={"M": 32}, constants={"b": b}))
    assert Path("libkernel.so").stat().st_size < b.nbytes + 300_000
    assert_array_equal(loaded(whole(32, 512)), whole(32, 512) @ b)
    pattern = rf"(\w+)-(\w+) r--p .*{re.escape(str(Path.cwd()))}"
    spans = re.findall(pattern, Path("/proc/self/maps").read_text())
    assert max(int(end, 16) - int(start, 16) for start, end in spans) >= b.nbytes


def test_extents_scalars_several_outputs_and_the_math_library():
    text = """kernel odd(x: f64[N], scale: f64, on: bool[N]) -> (y: f64[(N - 3) // 2], total: f64) {
      y[i] = scale * sin(x[2 * i]) if on[i] else 0;
      total = sum(x[i] for i < N);
    }"""
    loaded = reloaded(tw.compile(text, sizes={"N": (3, 50)}))
    x = whole(12, dtype=np.float64)
    y, total = loaded(x, 2, np.ones(12, bool))
    assert_allclose(y, 2 * np.sin(x[:8:2]))
    assert total == x.sum()
    assert "libm.so.6" in shell("readelf", "-d", "libkernel.so")


def test_a_failed_check_fails_only_its_own_call():
    text = "kernel pick(x: f32[9], at: i32[2]) -> (y: f32[2]) { y[i] = x[at[i]]; }"
    loaded = reloaded(tw.compile(text))
    with pytest.raises(tw.Error, match="<kernel>:1:"):
        loaded(whole(9), np.int32([0, 9]))
    assert_array_equal(loaded(whole(9), np.int32([8, 0])), whole(9)[[8, 0]])


def test_loading_sees_a_file_that_was_exported_again():
    loaded = [reloaded(tw.compile(DOUBLE.replace("2 *", f"{n} *"), sizes={"N": 3})) for n in (2, 5)]
    assert [kernel(np.ones(3, np.float32))[0] for kernel in loaded] == [2, 5]


class Direct:
    """The C interface of the matrix product, with tensors as they are given."""

    def __init__(self, kernel):
        kernel.export("libmatmul.so")
        self.library = ctypes.CDLL(str(Path("libmatmul.so").resolve()))
        self.library.tw_matmul_last_error.restype = ctypes.c_char_p
        self.kernel = ctypes.c_void_p()
        assert self.library.tw_matmul_create(2, 0, ctypes.byref(self.kernel)) == 0

    @staticmethod
    def tensors(arrays):
        def describe(array):
            strides = [stride // array.itemsize for stride in array.strides]
            layout = [(ctypes.c_int64 * array.ndim)(*items) for items in (array.shape, strides)]
            dtype = ("iuf".index(array.dtype.kind), 8 * array.itemsize, 1, 0)
            return DLTensor(array.ctypes.data - 8, (1, 0), array.ndim, dtype, *layout, 8)

        return (DLTensor * len(arrays))(*map(describe, arrays)), len(arrays)

    def run(self, inputs, outputs):
        arguments = *self.tensors(inputs), *self.tensors(outputs)
        return self.library.tw_matmul_run(self.kernel, *arguments, None), self.error()

    def error(self):
        return self.library.tw_matmul_last_error().decode()


def test_c_takes_any_layout_of_an_input(matmul):
    direct, b = Direct(matmul), whole(24, 40)
    misaligned = np.frombuffer(b"\0" + whole(5, 24).tobytes(), np.float32, offset=1).reshape(5, 24)
    odd_unit = np.lib.stride_tricks.as_strided(whole(24), (1, 24), (12, 4))
    for a in whole(24, 5).T, whole(10, 48)[::-2, ::2], misaligned, odd_unit:
        c = np.empty((len(a), 40), np.float32)
        assert direct.run([a, b], [c]) == (0, "")
        assert_array_equal(c, a @ b)


def test_c_refuses_bad_calls_and_writes_nothing(matmul):
    direct, a, b, c = Direct(matmul), whole(5, 24), whole(24, 40), whole(5, 40)
    for inputs, outputs, message in [
        ([a], [c], "'matmul' has 2 inputs, but the call has 1"),
        ([a, b], [], "has 1 output, but the call has 0"),
        ([a.astype(np.int8), b], [c], "input 'a' of 'matmul' must have dtype f32, but has i8"),
        ([a[0], b], [c], "must have rank 2, but has rank 1"),
        ([a, b[1:]], [c], "'b' of 'matmul' has the wrong shape: axis 0 is 23, but must be 24"),
        ([a[1:], b], [c], "'c' of 'matmul' has the wrong shape: axis 0 is 5, but must be 4"),
        ([a, b], [whole(40, 5).T], "must be dense"),
        ([a, b], [b[3:8]], "output 'c' of 'matmul' overlaps input 'b'"),
    ]:
        status, error = direct.run(inputs, outputs)
        assert status == BAD_ARGUMENT and message in error
    assert_array_equal(c, whole(5, 40))
    library = direct.library
    assert library.tw_matmul_run(None, None, 2, None, 1, None) == BAD_ARGUMENT
    assert library.tw_matmul_run(direct.kernel, None, 2, None, 1, None) == BAD_ARGUMENT
    assert library.tw_matmul_output_shape(*direct.tensors([a, b]), 1, None) == BAD_ARGUMENT
    assert library.tw_matmul_create(-1, 0, ctypes.byref(ctypes.c_void_p())) == BAD_ARGUMENT
    assert "threads" in direct.error()
    library.tw_matmul_destroy(direct.kernel)
    library.tw_matmul_destroy(None)


SEVERAL = r"""
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include "first.h"
#include "second.h"

static float data[3][256 * 256];
static int64_t shape[] = {256, 256};

static float call(__typeof__(tw_first_create)* create, __typeof__(tw_first_run)* run) {
  DLTensor tensors[3];
  for (int i = 0; i < 3; ++i) tensors[i] = (DLTensor){data[i], {1}, 2, {2, 32, 1}, shape};
  tilewright_kernel* kernel;
  data[0][0] = ++data[1][0];
  return create(2, 0, &kernel) || run(kernel, tensors, 2, tensors + 2, 1, NULL) ? -1 : data[2][0];
}

int main(void) {
  void* third = dlopen("./libthird.so", RTLD_NOW | RTLD_LOCAL);
  printf("%g ", call(dlsym(third, "tw_third_create"), dlsym(third, "tw_third_run")));
  dlclose(third);
  printf("%g ", call(tw_first_create, tw_first_run));
  printf("%g ", call(tw_second_create, tw_second_run));
  int entries = 0;
  for (DIR* threads = opendir("/proc/self/task"); readdir(threads);) ++entries;
  printf("%d threads", entries - 2);
}
"""


def test_several_exports_share_one_pool(tmp_path):
    kernel = tw.compile(MATMUL, sizes=dict.fromkeys("MKN", 256), threads=2)
    for library in "libfirst.a", "libsecond.a", "libthird.so":
        kernel.export(library)
    (tmp_path / "several.c").write_text(SEVERAL)
    shell("cc", "several.c", "libfirst.a", "libsecond.a", *STATIC, "-o", "several")
    assert shell("./several") == "1 4 9 2 threads"
    run_python(f"""
        import os, numpy as np, tilewright as tw
        a = np.ones((256, 256), np.float32)
        own = tw.compile({str(MATMUL)!r}, threads=2)
        own(a, a)
        threads = len(os.listdir("/proc/self/task"))
        loaded = tw.load("libthird.so", threads=2)
        assert (loaded(a, a) == 256).all()
        assert len(os.listdir("/proc/self/task")) == threads
        if (child := os.fork()) == 0:
            os._exit(int((loaded(a, a) != 256).any()))
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_a_library_that_was_edited_still_finds_the_pool():
    """As packaging tools do; this one moves the notes."""
    tw.compile(MATMUL, sizes=SIZES | {"M": 512, "K": 256}, threads=2).export("libmatmul.so")
    shell("patchelf", "--set-rpath", "/some/where" * 500, "libmatmul.so")
    shell("cc", "-I.", EXAMPLE, "./libmatmul.so", "-o", "program")
    assert shell("./program", 512).startswith("right")


if platform.machine() == "x86_64":

    def test_a_library_of_the_first_version_loads():
        a, b = whole(13, 24), np.arange(24 * 40, dtype=np.float32).reshape(24, 40) % 7 - 3
        assert_array_equal(tw.load(FIRST_VERSION / "libdense.so")(a), a @ b)

    @pytest.mark.parametrize("order", ["old, new", "new, old"])
    def test_a_library_with_the_first_pool_keeps_it_beside_the_new_one(order):
        run_python(f"""
            import os, numpy as np, tilewright as tw
            from concurrent.futures import ThreadPoolExecutor
            a = np.arange(128 * 128, dtype=np.float32).reshape(128, 128) % 5
            right = a @ a
            old = tw.load({str(FIRST_VERSION / "libfirst_pool.so")!r}, threads=2)
            new = tw.compile({str(MATMUL)!r}, inputs=dict(a=a, b=a), threads=2)
            for kernel in {order}:
                threads = len(os.listdir("/proc/self/task"))
                assert (kernel(a, a) == right).all()
                assert len(os.listdir("/proc/self/task")) == threads + 1
            with ThreadPoolExecutor(4) as pool:
                assert all(pool.map(lambda kernel: (kernel(a, a) == right).all(), [old, new] * 200))
        """)

    @pytest.mark.debian_tools
    def test_a_processor_that_lacks_the_instructions_gets_an_error():
        tw.compile(MATMUL, sizes=SIZES, target="cpu:x86-64-v3").export("libmatmul.so")
        shell("cc", "-I.", EXAMPLE, "./libmatmul.so", "-o", "program")
        refusal = shell("qemu-x86_64", "-cpu", "Nehalem", "./program", status=1)
        assert re.match("error -5: .*'x86-64-v3': it lacks .*avx2", refusal)
        assert "right" in shell("qemu-x86_64", "-cpu", "Haswell", "./program")
        tw.compile(MATMUL, sizes=SIZES, target="cpu:sapphirerapids").export("libmatmul.so")
        refusal = shell("qemu-x86_64", "-cpu", "Haswell", "./program", status=1)
        assert "avx512f" in refusal
        assert "amx" not in refusal
        sizes = dict.fromkeys("MKN", 128)
        tw.compile(BYTES, sizes=sizes, target="cpu:sapphirerapids").export("libmatmul.so")
        refusal = shell("qemu-x86_64", "-cpu", "Haswell", "./program", status=1)
        assert re.search("error -5: .*it lacks amx-bf16, amx-int8, amx-tile", refusal)

    def test_another_architecture_packs_its_constants_when_it_is_loaded(tmp_path):
        text = """kernel matmul(a: f32[M, K], b: f32[K, N], half: f32[K, N]) -> (c: f32[M, N]) {
          twice[k < K, j < N] = 2 * half[k, j];
          c[i, j] = sum(a[i, k] * twice[k, j] for k < K);
        }"""
        half = (np.arange(24 * 40, dtype=np.float32).reshape(24, 40) % 7 - 3) / 2
        options = {"sizes": {"M": 19}, "constants": {"half": half}, "target": "cpu:neoverse-n1"}
        kernel = tw.compile(text, **options)
        qemu = ["qemu-aarch64", "-cpu"]
        for library in "libmatmul.so", "libmatmul.a":
            kernel.export(library)
            shell("aarch64-linux-gnu-gcc", "-I.", EXAMPLE, f"./{library}", *STATIC, "-o", "program")
            assert shell(*qemu, "neoverse-n1", "./program", 19).startswith("right")
        assert "it lacks" in shell(*qemu, "cortex-a53", "./program", 19, status=1)
        with pytest.raises(tw.Error, match="another architecture"):
            tw.load("libmatmul.so")


def test_a_gpu_library_packs_on_its_device(gpu):
    loaded = reloaded(compile_chain(gpu, whole(5)))
    for n in 100, 7:
        assert_array_equal(loaded(whole(n), 3), chain(whole(n), whole(5), 3))
    assert re.findall(r"NEEDED.*\[(.*)\]", shell("readelf", "-d", "libkernel.so")) == C_LIBRARY
    if gpu == "cuda":
        result, _ = loaded(tw.DeviceTensor(whole(100), gpu), 3)
        assert isinstance(result, tw.DeviceTensor)
        assert_array_equal(np.asarray(result), chain(whole(100), whole(5), 3)[0])


def test_a_gpu_library_with_no_driver_says_so(opencl, monkeypatch):
    tw.compile(DOUBLE, sizes={"N": 4}, target=opencl).export("libdouble.so")
    monkeypatch.setenv("TILEWRIGHT_OPENCL", "absent.so")
    with pytest.raises(tw.Error, match="was not found"):
        tw.load("libdouble.so")


@pytest.mark.parametrize("name", ["int", "2 fast", 'a"; #include <b> *\\ ??', "é", "@x", "pthread"])
def test_any_name_gives_a_valid_header(name, tmp_path):
    text = "kernel void(int: f32[NULL], char: f32) -> (struct: f32[NULL]) { struct[i] = int[i]; }"
    loaded = reloaded(tw.compile(text, sizes={"NULL": 2}), f"{name}.so")
    assert_array_equal(loaded.run({"int": whole(2), "char": 0})["struct"], whole(2))
    shutil.copy(f"{name}.h", "copy.h")
    (tmp_path / "user.c").write_text('#include <pthread.h>\n#include "copy.h"\n#include "copy.h"\n')
    shell("cc", *STRICT, "-std=c99", "-fsyntax-only", "user.c")
    shell("c++", *STRICT, "-fsyntax-only", "-xc++", "user.c")


def test_what_cannot_be_exported_or_loaded(matmul, tmp_path):
    for action, message in [
        (lambda: tw.compile(MATMUL).export("libx.so"), "exporting needs every size .* M, K, N"),
        (lambda: tw.compile(MATMUL, sizes=SIZES, target="interp").export("libx.so"), "'interp'"),
        (lambda: matmul.export("x.dll"), "must end in .so"),
        (lambda: matmul.export("absent/libx.so"), "cannot write"),
        (lambda: matmul.export(3), "must be a path"),
        (lambda: tw.load("libx.so"), "cannot read 'libx.so'"),
        (lambda: tw.load("."), "cannot read"),
        (lambda: tw.load(MATMUL), "no shared library"),
        (lambda: tw.load(tw._native.__file__), "not exported by Tilewright"),
    ]:
        with pytest.raises(tw.Error, match=message):
            action()
    assert not any(Path().iterdir())
    matmul.export("libx.so")
    os.truncate("libx.so", Path("libx.so").stat().st_size // 2)
    with pytest.raises(tw.Error, match="damaged"):
        tw.load("libx.so")
    (tmp_path / "new.c").write_text("int tw_new_api_version(void) { return 2; }")
    shell("cc", "-shared", "new.c", "-o", "libnew.so")
    with pytest.raises(tw.Error, match="has version 2 of the interface"):
        tw.load("libnew.so")


def test_a_failed_or_interrupted_export_leaves_the_files_alone(command_path, tmp_path):
    # Any other header would be refused before the faults below could occur.
    old = {"libx.so": "old library", "x.h": "/*\n * 'old'. Written by Tilewright.\n */\n"}
    folder = tmp_path / "out"
    folder.mkdir()
    for name, text in old.items():
        (folder / name).write_text(text)
    (tmp_path / "double.tw").write_text(DOUBLE)

    def build(linker=None, most_bytes=resource.RLIM_INFINITY):
        def limit():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, resource.RLIM_INFINITY))

        environment = dict(os.environ)
        if linker:
            (tmp_path / "linker").write_text(f"#!/bin/sh\n{linker}\n")
            (tmp_path / "linker").chmod(0o755)
            environment["TILEWRIGHT_WORKER"] = str(tmp_path / "linker")
        words = [command_path, "build", "double.tw", "--size", "N=4", "-o", "out/libx.so"]
        done = subprocess.run(words, env=environment, preexec_fn=limit, capture_output=True)
        assert {path.name: path.read_text() for path in folder.iterdir()} == old
        return done.returncode

    assert build("printf half; exit 0") == 1
    assert build("kill -INT $PPID") == 130
    assert build("kill -KILL $PPID") == -signal.SIGKILL
    assert build(most_bytes=10_000) == 1
