"""Clamped, mirrored, periodic and guarded edges: their results, and the code of their interiors."""

import re

import numpy as np
import pytest
from samples import whole

import tilewright as tw

# Each is a subscript for the place `@` of an axis of `N`, with NumPy's name for that padding.
FOLDS = [
    ("clamp(@, 0, N - 1)", "edge"),
    ("(0 if @ < 0 else N - 1 if @ >= N else @)", "edge"),
    ("N - 1 - abs(N - 1 - abs(@))", "reflect"),
    ("(-@ if @ < 0 else 2 * N - 2 - @ if @ > N - 1 else @)", "reflect"),
    ("@ % N", "wrap"),
    ("(@ + N) % N", "wrap"),
]


def blur(fold: str, taps: int) -> str:
    def at(index: str, size: str) -> str:
        return fold.replace("N", size).replace("@", f"({index} + t - {taps // 2})")

    return f"""kernel blur(x: f32[H, W], w: f32[{taps}]) -> (y: f32[H, W]) {{
      a[i < H, j < W] = sum(w[t] * x[i, {at("j", "W")}] for t < {taps});
      y[i, j] = sum(w[t] * a[{at("i", "H")}, j] for t < {taps});
    }}"""


def blurred(x: np.ndarray, w: np.ndarray, mode: str) -> np.ndarray:
    padded = np.pad(x, len(w) // 2, mode)
    return np.lib.stride_tricks.sliding_window_view(padded, (len(w), len(w))) @ w @ w


def innermost_loops(kernel: tw.Kernel) -> list[str]:
    """The bodies of the lowered loops that hold no other."""
    lines = kernel.source("lowered").splitlines()
    bodies = []
    for place, line in enumerate(lines):
        if head := re.match(r"( *)(parallel )?for ", line):
            body = re.match(rf"({head[1]} .*\n)*", "\n".join(lines[place + 1 :]) + "\n")[0]
            if "for " not in body:
                bodies.append(body)
    return bodies


@pytest.mark.parametrize(("fold", "mode"), FOLDS)
@pytest.mark.parametrize(("shape", "taps"), [((4, 5), 7), ((37, 131), 5), ((21, 150), 35)])
def test_a_blur_in_two_passes(fold, mode, shape, taps):
    x, w = whole(*shape), whole(taps)
    np.testing.assert_array_equal(tw.compile(blur(fold, taps))(x, w), blurred(x, w, mode))


@pytest.mark.parametrize(("fold", "mode"), FOLDS[::2])
def test_a_blur_over_a_range_of_widths(fold, mode):
    kernel = tw.compile(blur(fold, 5), sizes={"H": 9, "W": (3, 200)})
    assert "checked" not in kernel.source("ir")
    for width in (3, 8, 9, 34, 67, 200):
        x, w = whole(9, width), whole(5)
        np.testing.assert_array_equal(kernel(x, w), blurred(x, w, mode))


@pytest.mark.parametrize("fold", [fold for fold, _ in FOLDS])
def test_the_interior_reads_whole_vectors_with_no_test(fold):
    kernel = tw.compile(blur(fold, 7), sizes={"H": 256, "W": 1024}, target="cpu:x86-64-v3")
    loops = [body for body in innermost_loops(kernel) if "x[" in body]
    assert loops
    for body in loops:
        assert not re.search(r"x\[(?!ramp)|mask| if ", body)


@pytest.mark.parametrize("fold", [fold for fold, mode in FOLDS if mode != "wrap"])
def test_passes_with_near_folds_share_their_rows(fold):
    kernel = tw.compile(blur(fold, 7), sizes={"H": 4000, "W": 1000})
    [elements] = re.findall(r"allocate a: f32\[(\d+)\]", kernel.source("lowered"))
    assert int(elements) < 200 * 1000


@pytest.mark.parametrize(
    "value",
    [
        "x[i] if i == 0 or i == N - 1 else x[i - 1] + x[i + 1]",
        "x[i - 1] + x[i + 1] if i != 0 and i != N - 1 else x[i]",
        "x[i] if i < 1 else x[i] if not i < N - 1 else x[i - 1] + x[i + 1]",
    ],
)
def test_a_boundary_in_any_spelling(value):
    text = f"kernel f(x: f32[N]) -> (y: f32[N]) {{ y[i] = {value}; }}"
    x = whole(1001)
    np.testing.assert_array_equal(tw.compile(text)(x), np.r_[x[0], x[:-2] + x[2:], x[-1]])
    [body] = innermost_loops(tw.compile(text, sizes={"N": 1001}, target="cpu:x86-64-v3"))
    assert (
        "y[ramp(i_0 * 32, 1, 8)] = x[ramp(i_0 * 32 - 1, 1, 8)] + x[ramp(i_0 * 32 + 1, 1, 8)]\n"
        in body
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_a_window_slides_down_wide_rows(threads):
    x, w = whole(150, 4000), whole(7)
    kernel = tw.compile(blur(FOLDS[2][0], 7), inputs={"x": x, "w": w}, threads=threads)
    assert "rolling_buffer" in kernel.source("schedule")
    np.testing.assert_array_equal(kernel(x, w), blurred(x, w, "reflect"))


def test_a_circular_convolution_reads_an_unfolded_copy():
    text = """kernel f(x: f32[N], w: f32[N]) -> (y: f32[N]) {
      y[i] = sum(w[k] * x[(i - k) % N] for k < N);
    }"""
    x, w = whole(101), whole(101)
    kernel = tw.compile(text, sizes={"N": 101})
    assert "x_padded: f32[201]" in kernel.source("scheduled")
    np.testing.assert_array_equal(kernel(x, w), sum(w[k] * np.roll(x, k) for k in range(101)))


@pytest.mark.parametrize("shift", [-(2**63), -70, -1, 0, 5, 99, 2**63 - 4])
def test_folds_and_starts_that_are_data(shift):
    text = """kernel f(x: f32[N], s: i64) -> (rolled: f32[N], held: f32[N]) {
      rolled[i] = x[(i + s) % N];
      held[i] = x[clamp(s - i, 0, N - 1)];
    }"""
    x, s = np.arange(100, dtype=np.float32), np.array(shift)
    rolled, held = tw.compile(text)(x, s)
    np.testing.assert_array_equal(rolled, (np.arange(100) + s) % 100)
    np.testing.assert_array_equal(held, np.clip(s - np.arange(100), 0, 99))


def test_a_window_that_starts_at_data_is_still_checked():
    text = "kernel f(x: f32[N], s: i32) -> (y: f32[32]) { y[i] = x[s + i]; }"
    kernel, x = tw.compile(text, sizes={"N": 50}), whole(50)
    assert "x[ramp(" in kernel.source("lowered")
    np.testing.assert_array_equal(kernel(x, np.array(18, np.int32)), x[18:])
    for start in (-1, 19):
        with pytest.raises(tw.Error, match="out of range"):
            kernel(x, np.array(start, np.int32))
