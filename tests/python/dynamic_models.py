"""Models whose shapes, branches and trips depend on data, each with the calls to make of it."""

from dataclasses import dataclass

import numpy as np
import onnx.parser

RNG = np.random.default_rng(0)


def parsed(graph, opset=19):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]>\nnet {graph}')


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def scalar(value, dtype=np.int64):
    return np.array(value, dtype)


def boxes(batch, count):
    corners = RNG.uniform(0, 8, (batch, count, 2))
    return np.float32(np.concatenate([corners, corners + RNG.uniform(1, 6, corners.shape)], 2))


@dataclass
class Case:
    graph: str
    calls: list

    def model(self):
        return parsed(self.graph)

    def inputs(self):
        names = [port.name for port in self.model().graph.input]
        return [dict(zip(names, call, strict=True)) for call in self.calls]


SIGNS = [[floats(5, 7)], [-abs(floats(5, 7))], [abs(floats(5, 7))]]

CASES = {
    "rows picked by a mask go through a layer": Case(
        """(float[9, 4] x, float[4, 3] w) => (float[] y, float[] total) <float zero = {0}> {
            column = Gather<axis = 1>(x, first)
            first = Constant<value = int64 {0}>()
            mask = Greater(column, zero)
            found = NonZero(mask)
            rows = Transpose(found)
            picked = GatherND(x, rows)
            product = MatMul(picked, w)
            y = Softmax(product)
            total = ReduceSum<keepdims = 0>(y)
        }""",
        [[x, floats(4, 3)] for x in (floats(9, 4), -abs(floats(9, 4)), abs(floats(9, 4)))],
    ),
    "a masked assignment": Case(
        """(float[5, 7] x) => (float[] y, int64[] found) <float zero = {0}> {
            mask = Greater(x, zero)
            found = NonZero(mask)
            places = Transpose(found)
            values = GatherND(x, places)
            roots = Sqrt(values)
            negative = Less(x, zero)
            again = Not(negative)
            same = NonZero(again)
            targets = Transpose(same)
            y = ScatterND(x, targets, roots)
        }""",
        SIGNS,
    ),
    "many parts of found lengths are joined": Case(
        """(float[5, 7] x) => (float[] y) <float zero = {0}, int64[1] flat = {-1}> {
            r0, r1, r2, r3, r4 = Split<num_outputs = 5>(x)
            """
        + "".join(
            f"v{i} = Reshape(r{i}, flat)\nm{i} = Greater(v{i}, zero)\nk{i} = Compress(v{i}, m{i})\n"
            for i in range(5)
        )
        + """all = Concat<axis = 0>(k0, k1, k2, k3, k4)
            y = Log(all)
        }""",
        SIGNS,
    ),
    "durations stretch a sequence": Case(
        """(float[4] d, float[4, 3] x, float[2, 3, 3] w) => (float[] y)
            <int64 zero = {0}, int64 one = {1}, int64[1] front = {0}, int64[1] back = {1}> {
            whole = Cast<to = 7>(d)
            ends = CumSum(whole, zero)
            starts = Sub(ends, whole)
            total = ReduceSum<keepdims = 0>(whole)
            frames = Range(zero, total, one)
            column = Unsqueeze(frames, back)
            after = GreaterOrEqual(column, starts)
            before = Less(column, ends)
            both = And(after, before)
            path = Cast<to = 1>(both)
            stretched = MatMul(path, x)
            turned = Transpose(stretched)
            batch = Unsqueeze(turned, front)
            y = Conv<pads = [1, 1]>(batch, w)
        }""",
        [[np.float32(d), floats(4, 3), floats(2, 3, 3)] for d in ([1, 0, 0, 0], [3, 2, 900, 1])],
    ),
    "computed arguments": Case(
        """(float[6, 4] x, int64[1] k, int64[2] starts, int64[2] ends, int64[2] shape)
            => (float[] top, float[] part, float[] back, float[] shaped, float[] tiled)
            <int64[2] axes = {0, 1}, int64[2] steps = {-2, -1}, int64[1] one = {1}> {
            top, places = TopK<axis = 0>(x, k)
            part = Slice(x, starts, ends)
            back = Slice(x, ends, starts, axes, steps)
            shaped = Reshape(x, shape)
            repeats = Concat<axis = 0>(one, k)
            tiled = Tile(x, repeats)
        }""",
        [
            [floats(6, 4), ints(2), ints(1, -3), ints(99, 3), ints(-1, 8)],
            [floats(6, 4), ints(6), ints(-99, 0), ints(-1, 2**63 - 2), ints(0, -1)],
            [floats(6, 4), ints(0), ints(4, 2), ints(2, 2), ints(24, 1)],
        ],
    ),
    "computed padding": Case(
        """(float[4, 5] x, int64[4] pads) => (float[] a, float[] b, float[] c, float[] d) {
            a = Pad(x, pads)
            b = Pad<mode = "reflect">(x, pads)
            c = Pad<mode = "edge">(x, pads)
            d = Pad<mode = "wrap">(x, pads)
        }""",
        [[floats(4, 5), pads] for pads in (ints(1, 2, 3, 0), ints(0, 0, 0, 0), ints(-1, 2, 1, -1))],
    ),
    "computed extents": Case(
        """(float[3, 1] x, int64[3] shape, float[3] bounds, float[1, 1, 4, 4] image)
            => (float[] wide, float[] filled, float[] steps, float[] resized) {
            wide = Expand(x, shape)
            filled = ConstantOfShape<value = float[1] {2}>(shape)
            start, limit, delta = Split<num_outputs = 3>(bounds)
            steps = Range(start, limit, delta)
            ones = Constant<value = int64[2] {1, 1}>()
            ends = Constant<value = int64[2] {0, 2}>()
            sides = Gather(shape, ends)
            sizes = Concat<axis = 0>(ones, sides)
            resized = Resize<mode = "linear">(image, , , sizes)
        }""",
        [
            [floats(3, 1), ints(2, 1, 6), np.float32([1, 3, 0.25]), floats(1, 1, 4, 4)],
            [floats(3, 1), ints(9, 3, 1), np.float32([1, 3, -1]), floats(1, 1, 4, 4)],
        ],
    ),
    "distinct values and rows": Case(
        """(int64[12, 2] x) => (int64[] a, int64[] b, int64[] c, int64[] d, int64[] e, int64[] f) {
            a, b, c, d = Unique<sorted = 0>(x)
            e, , f = Unique<axis = 0>(x)
        }""",
        [[RNG.integers(-1, most, (12, 2))] for most in (0, 2, 50)],
    ),
    "suppression": Case(
        """(float[2, 40, 4] boxes, float[2, 3, 40] scores, int64 most, float overlap, float least)
            => (int64[] kept, int64[] centered) {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
            centered = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap)
        }""",
        [
            [boxes(2, 40), floats(2, 3, 40), scalar(most), *map(np.array, np.float32(limits))]
            for most, limits in ((2**63 - 1, [0.3, 0]), (3, [0.1, -1]), (0, [0.5, 0]), (9, [0, 9]))
        ],
    ),
    "suppression of many boxes": Case(
        """(float[1, 700, 4] boxes, float[1, 2, 700] scores, int64 most, float overlap)
            => (int64[] kept) {
            kept = NonMaxSuppression(boxes, scores, most, overlap)
        }""",
        [
            [boxes(1, 700), floats(1, 2, 700), scalar(most), scalar(0.6, np.float32)]
            for most in (700, 150)
        ],
    ),
    "branches of different shapes": Case(
        """(float[5, 7] x) => (float[] y, float[] z) <float zero = {0}> {
            total = ReduceSum<keepdims = 0>(x)
            positive = Greater(total, zero)
            e = Exp(x)
            chosen, z = If(positive) <
                then_branch = a () => (float[] p, float[] q) {
                    p = Concat<axis = 0>(e, x)
                    q = Identity(e)
                },
                else_branch = b () => (float[] r, float[] s) {
                    r = Constant<value = float[1, 2] {3, 4}>()
                    s = Neg(e)
                }>
            y = Mul(chosen, total)
        }""",
        SIGNS[1:] * 2,
    ),
    "a branch that is not taken checks nothing": Case(
        """(float[4] x, int64 i) => (float[] y) <int64 four = {4}> {
            inside = Less(i, four)
            y = If(inside) <
                then_branch = a () => (float[] p) { p = Gather(x, i) },
                else_branch = b () => (float[] q) { q = ReduceMax<keepdims = 0>(x) }>
        }""",
        [[floats(4), scalar(i)] for i in (2, 400)],
    ),
    "a loop that its condition ends": Case(
        """(float[3] x, float[3, 3] w, int64 most) => (float[] last, float[] all, float[] other)
            <float limit = {40}, bool yes = {1}> {
            shift = Abs(x)
            last, other, all = Loop(most, yes, x, shift) <
                body = b (int64 i, bool go, float[3] h, float[3] g)
                    => (bool more, float[3] next, float[3] old, float[3] each) {
                    product = MatMul(h, w)
                    bent = Tanh(product)
                    sum = Add(bent, g)
                    next = Add(sum, shift)
                    old = Identity(h)
                    number = Cast<to = 1>(i)
                    each = Mul(next, number)
                    top = ReduceMax<keepdims = 0>(each)
                    more = Less(top, limit)
                }>
        }""",
        [[floats(3), floats(3, 3), scalar(most)] for most in (2**63 - 1, 3, 1)],
    ),
    "nested loops with values that grow and shrink": Case(
        """(float[6] x, int64 n) => (float[] kept, float[] joined)
            <bool yes = {1}, float[0] none = {}, float step = {0.25}, int64 two = {2}> {
            kept, joined = Loop(n, yes, x, none) <
                body = outer (int64 i, bool go, float[] left, float[] so_far)
                    => (bool more, float[] fewer, float[] longer) {
                    more = Identity(go)
                    lower = Loop(i, yes, left) <
                        body = inner (int64 j, bool on, float[] v) => (bool again, float[] w) {
                            again = Identity(on)
                            odd = Mod(j, two)
                            is_odd = Cast<to = 9>(odd)
                            w = If(is_odd) <
                                then_branch = a () => (float[] p) { p = Identity(v) },
                                else_branch = b () => (float[] q) { q = Sub(v, step) }>
                        }>
                    mask = Greater(lower, step)
                    fewer = Compress(lower, mask)
                    longer = Concat<axis = 0>(so_far, fewer)
                }>
        }""",
        [[floats(6) + 1, scalar(n)] for n in (0, 1, 3, 9)],
    ),
    "a scan in both directions": Case(
        """(float[2] h, float[2, 5] a, float[5, 2] b) => (float[] last, float[] y, float[] z) {
            last, y, z = Scan(h, a, b) <
                num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
                scan_output_axes = [1, 0], scan_output_directions = [1, 0],
                body = b (float[2] s, float[2] u, float[2] v) => (float[2] t, float[2] p, float q) {
                    scaled = Mul(s, u)
                    t = Add(scaled, v)
                    p = Neg(t)
                    q = ReduceSum<keepdims = 0>(s)
                }>
        }""",
        [[floats(2), floats(2, 5), floats(5, 2)]],
    ),
    "sequences that a loop fills": Case(
        """(float[5, 3] x, int64 n)
            => (float[] stacked, float[] ragged, float[] item, int64[] count)
            <bool yes = {1}, int64[1] zero = {0}, int64 last = {-1}> {
            rows = SplitToSequence<keepdims = 0>(x)
            empty = SequenceEmpty()
            equal, unequal = Loop(n, yes, empty, empty) <
                body = b (int64 i, bool go, seq(float[]) s, seq(float[]) t)
                    => (bool more, seq(float[]) s2, seq(float[]) t2) {
                    more = Identity(go)
                    row = SequenceAt(rows, i)
                    s2 = SequenceInsert(s, row)
                    end = Unsqueeze(i, zero)
                    head = Slice(x, zero, end)
                    t2 = SequenceInsert(t, head)
                }>
            stacked = ConcatFromSequence<axis = 1, new_axis = 1>(equal)
            ragged = ConcatFromSequence<axis = 0>(unequal)
            item = SequenceAt(unequal, last)
            count = SequenceLength(equal)
        }""",
        [[floats(5, 3), scalar(n)] for n in (1, 2, 5)],
    ),
    "a list that only some trips add to": Case(
        """(float[5, 3] x, float least) => (float[] y, int64[] count)
            <bool yes = {1}, int64 five = {5}, int64 two = {2}> {
            empty = SequenceEmpty()
            kept = Loop(five, yes, empty) <
                body = b (int64 i, bool go, seq(float[]) s) => (bool more, seq(float[]) s2) {
                    more = Identity(go)
                    row = Gather(x, i)
                    most = ReduceMax<keepdims = 0>(row)
                    keeps = Greater(most, least)
                    s2 = If(keeps) <
                        then_branch = c () => (seq(float[]) twice) {
                            twice = Loop(two, yes, s) <
                                body = d (int64 j, bool on, seq(float[]) t)
                                    => (bool again, seq(float[]) t2) {
                                    again = Identity(on)
                                    t2 = SequenceInsert(t, row)
                                }>
                        },
                        else_branch = e () => (seq(float[]) same) { same = Identity(s) }>
                }>
            y = ConcatFromSequence<axis = 0, new_axis = 1>(kept)
            count = SequenceLength(kept)
        }""",
        [
            [np.float32([[1] * 3, [3] * 3, [0] * 3, [2, 5, 1], [0] * 3]), scalar(v, np.float32)]
            for v in (-1, 2, 4)
        ],
    ),
    "a list of states that a loop replaces": Case(
        """(float[2] x, float[3, 1] z, int64 n) => (float[] y)
            <bool yes = {1}, int64 zero = {0}, int64 one = {1}> {
            first = SequenceConstruct(x, z)
            last = Loop(n, yes, first) <
                body = b (int64 i, bool go, seq(float[]) s) => (bool more, seq(float[]) s2) {
                    more = Identity(go)
                    old = SequenceAt(s, zero)
                    new = Cos(old)
                    rest = SequenceErase(s, zero)
                    s2 = SequenceInsert(rest, new, zero)
                }>
            p = SequenceAt(last, zero)
            q = SequenceAt(last, one)
            y = Add(p, q)
        }""",
        [[floats(2), floats(3, 1), scalar(n)] for n in (0, 1, 3)],
    ),
    "a list of found items that no trip may add to": Case(
        """(float[6] x, int64 n) => (int64[] y) <bool yes = {1}> {
            found = NonZero(x)
            first = SequenceConstruct(found)
            last = Loop(n, yes, first) <
                body = b (int64 i, bool go, seq(int64[]) s) => (bool more, seq(int64[]) s2) {
                    more = Identity(go)
                    negated = Neg(x)
                    own = NonZero(negated)
                    s2 = SequenceInsert(s, own)
                }>
            y = ConcatFromSequence<axis = 0>(last)
        }""",
        [[np.float32([1, 0, 2, 0, 0, 3]), scalar(n)] for n in (0, 2)],
    ),
    "a loop of no trips over an empty tensor": Case(
        """(float[0, 2] x, float[2] h) => (float[] y) <bool yes = {1}, int64 none = {0}> {
            y = Loop(none, yes, h) <body = b (int64 i, bool go, float[] a)
                => (bool more, float[] c) {
                more = Identity(go)
                row = Gather(x, i)
                c = Add(a, row)
            }>
        }""",
        [[floats(0, 2), floats(2)]],
    ),
    "PyTorch's unbind": Case(
        """(float[4, 3] x, int64 i) => (float[] y) <int64 one = {1}> {
            rows = SplitToSequence<keepdims = 0>(x, one)
            y = SequenceAt(rows, i)
        }""",
        [[floats(4, 3), scalar(2)]],
    ),
    "found extents of 1 stretch": Case(
        """(float[4, 3] x, int64[1] end, int64[2] shape)
            => (float[] y, float[] z, float[] wide, float[] product)
            <bool yes = {1}, int64[1] zero = {0}, int64[2] whole = {4, 3}> {
            head = Slice(x, zero, end)
            y = Add(head, x)
            ones = ConstantOfShape<value = float[1] {1}>(shape)
            z = Where(yes, ones, x)
            wide = Expand(head, whole)
            product = Einsum<equation = "ij,ij->i">(head, x)
        }""",
        [
            [floats(4, 3), ints(end), ints(*shape)]
            for end, shape in [(1, (1, 3)), (4, (4, 1)), (4, (4, 3))]
        ],
    ),
    "the first of a selection that may be empty": Case(
        """(float[5] x)
            => (float[] y) <float zero = {0}, int64[1] start = {0}, int64[1] end = {1}> {
            mask = Greater(x, zero)
            kept = Compress(x, mask)
            first = Slice(kept, start, end)
            y = Sub(kept, first)
        }""",
        [[abs(floats(5))], [-abs(floats(5))]],
    ),
    "a range of floats that ends near a step": Case(
        """(float limit)
            => (float[] y, float[] z) <float zero = {0}, float step = {0.1}, float end = {0.3}> {
            y = Range(zero, limit, step)
            z = Range(zero, end, step)
        }""",
        [[scalar(limit, np.float32)] for limit in (0.3, 0.5, 0.7)],
    ),
    "a list and an optional value": Case(
        """(float[5, 3] x) => (float[] y, bool[] has) <int64[2] parts = {2, 3}, int64 zero = {0}> {
            list = SplitToSequence(x, parts)
            first = SequenceAt(list, zero)
            rest = SequenceErase(list, zero)
            turned = SequenceInsert(rest, first)
            maybe = Optional(turned)
            has = OptionalHasElement(maybe)
            sure = OptionalGetElement(maybe)
            y = ConcatFromSequence<axis = 0>(sure)
        }""",
        [[floats(5, 3)]],
    ),
}
