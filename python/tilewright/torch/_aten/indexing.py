"""Operators whose subscripts come from tensors."""

from collections.abc import Sequence
from typing import Any

from ..._native import Error, Tensor
from .._sizes import Dim
from .call import Call, Operand, converts, fixed, is_float, literal, lowest, product, read, replaced
from .call import indices as named
from .movement import stored_as

_ASSIGNMENTS = {None: "=", "add": "+=", "sum": "+=", "mean": "+=", "multiply": "*=", "prod": "*="}
_ASSIGNMENTS |= {"amax": "max=", "amin": "min="}


@converts("embedding")
def embedding(c: Call, weight: Tensor, indices: Tensor, **rest: Any) -> Tensor:
    """Its other arguments bear only on the gradient."""
    here = named(indices.rank + 1)
    return c.b.view(weight, c.shape, [read(indices, here[:-1]), here[-1]])


@converts("index_select")
def index_select(c: Call, x: Tensor, dim: int, index: Tensor) -> Tensor:
    (x, axis), (index, _) = c.with_axis(x, dim), c.with_axis(index, 0)
    shape = replaced(c.b.shape(x), axis, c.b.shape(index)[0])
    return c.shaped(c.b.view(x, shape, replaced(named(x.rank), axis, f"{index}[i{axis}]")))


@converts("gather")
def gather(c: Call, x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    if 0 in c.shape:
        return c.b.define(c.dtype, c.shape, literal(0, c.dtype))
    (x, axis), (index, _) = c.with_axis(x, dim), c.with_axis(index, 0)
    here = named(x.rank)
    return c.shaped(c.b.view(x, c.b.shape(index), replaced(here, axis, read(index, here))))


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in ("bool", "u8")


def positions_of(c: Call, mask: Tensor) -> list[Tensor]:
    """For each axis, the subscripts of the elements that are not 0."""
    if not c.symbols.may_find:
        raise Error("a shape that depends on data is not supported")
    flat, shape = c.b.true_positions(mask), c.b.shape(mask)
    return [
        c.b.map("i64", "{} // {} % {}", flat, product(shape[axis + 1 :]), length)
        for axis, length in enumerate(shape)
    ]


@converts("nonzero")
def nonzero(c: Call, x: Tensor) -> Tensor:
    columns = [c.b.reshape(each, [*c.b.shape(each), 1]) for each in positions_of(c, x)]
    return c.b.concatenate(columns, 1)


def _advanced(
    c: Call, x: Tensor, indices: Sequence[Tensor | None], letter: str
) -> tuple[list[Dim], list[str]]:
    """NumPy's indexing by arrays: the shape of the selection, and its subscripts in `x`."""
    arrays: list[Tensor | None] = []
    for index in indices:
        arrays += positions_of(c, index) if index is not None and _is_mask(index) else [index]
    own = c.b.shape(x)
    given = {a: c.b.wrapped(each, own[a]) for a, each in enumerate(arrays) if each is not None}
    common: list[Dim] = []
    for each in given.values():
        common = c.b.broadcast(common, c.b.shape(each))
    first = min(given) if max(given) - min(given) < len(given) else 0
    rest = [length for axis, length in enumerate(own) if axis not in given]
    shape = [*rest[:first], *common, *rest[first:]]
    here = named(len(shape), letter)
    inner, others = (
        here[first : first + len(common)],
        iter(here[:first] + here[first + len(common) :]),
    )
    return shape, [
        c.stretched(given[a], inner) if a in given else next(others) for a in range(x.rank)
    ]


@converts("index.Tensor _unsafe_index.Tensor")
def index(c: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return c.b.view(x, *_advanced(c, x, indices, "i"))


@converts("index_put _unsafe_index_put")
def index_put(
    c: Call, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    axis, mask = given[0]
    rest = x.rank - axis - mask.rank
    if (
        len(given) == 1
        and _is_mask(mask)
        and product(c.b.shape(values)[: max(values.rank - rest, 0)]) == 1
    ):
        mask = c.b.reshape(c.cast(mask, "bool"), c.b.shape(mask) + [1] * rest)
        values = c.b.reshape(values, c.b.shape(values)[max(values.rank - rest, 0) :])
        new = (
            c.map("{} | {}" if c.dtype == "bool" else "{} + {}", x, values)
            if accumulate
            else c.cast(values)
        )
        return c.b.map(c.dtype, "{1} if {0} else {2}", mask, new, x)
    shape, target = _advanced(c, x, indices, "k")
    values = c.b.reshape(values, c.b.shape(values)[max(values.rank - len(shape), 0) :])
    value = c.stretched(stored_as(c, values, x), named(len(shape), "k"))
    return c.b.update(x, shape, target, _assignment(c, "add" if accumulate else None), value)


def _assignment(c: Call, reduce: str | None) -> str:
    sign = _ASSIGNMENTS[reduce]
    return {"+=": "max=", "*=": "min="}.get(sign, sign) if c.dtype == "bool" else sign


def _reduced_into(
    c: Call,
    x: Tensor,
    shape: Sequence[Dim],
    target: Sequence[str],
    value: str,
    reduce: str | None,
    include_self: bool,
) -> Tensor:
    if not include_self:
        least = lowest(c.dtype)
        start = {"prod": literal(1, c.dtype), "amax": least}.get(reduce or "", literal(0, c.dtype))
        if reduce == "amin":
            start = f"-{least}" if is_float(c.dtype) else f"~{least}"
        x = c.b.update(x, shape, target, "=", start)
    result = c.b.update(x, shape, target, _assignment(c, reduce), value)
    if reduce == "mean":
        counts = c.b.define(c.dtype, c.b.shape(x), literal(include_self, c.dtype))
        counts = c.b.update(counts, shape, target, "+=", "1")
        result = c.map(
            "{} / max({}, 1)" if is_float(c.dtype) else "{} // max({}, 1)", result, counts
        )
    return c.shaped(result)


@converts("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def scatter(
    c: Call,
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | None = None,
    value: Operand = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if 0 in c.b.shape(index):
        return x
    (x, axis), (index, _) = c.with_axis(x, dim), c.with_axis(index, 0)
    points = named(x.rank, "k")
    term = (
        literal(value, c.dtype)
        if src is None
        else read(stored_as(c, c.with_axis(src, 0)[0], x), points)
    )
    target = replaced(points, axis, read(index, points))
    return _reduced_into(c, x, c.b.shape(index), target, term, reduce, include_self)


@converts("scatter_add")
def scatter_add(c: Call, x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter(c, x, dim, index, src, reduce="add")


@converts("index_reduce")
def index_reduce(
    c: Call,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str | None,
    include_self: bool,
) -> Tensor:
    (x, axis), (index, _), (source, _) = (
        c.with_axis(x, dim),
        c.with_axis(index, 0),
        c.with_axis(source, 0),
    )
    points = named(x.rank, "k")
    target = replaced(points, axis, f"{index}[k{axis}]")
    value = read(stored_as(c, source, x), points)
    return _reduced_into(c, x, c.b.shape(source), target, value, reduce, include_self)


@converts("index_copy")
def index_copy(c: Call, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return index_reduce(c, x, dim, index, source, None, True)


@converts("index_add")
def index_add(
    c: Call, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Operand
) -> Tensor:
    terms = source if alpha == 1 else c.map("{} * {}", source, alpha)
    return index_reduce(c, x, dim, index, terms, "add", True)


@converts("take")
def take(c: Call, x: Tensor, index: Tensor) -> Tensor:
    flat = c.flat(x)
    return c.b.view(flat, *_advanced(c, flat, [index], "i"))


@converts("_embedding_bag_forward_only")
def embedding_bag(
    c: Call,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    mode: int,
    per_sample_weights: Tensor | None,
    padding_idx: int,
    **rest: Any,
) -> list[Tensor | None]:
    """Its other results serve only the gradient."""
    bags, count = c.shape[0], c.b.shape(indices)[0]
    has_next = f"i0 + 1 < {c.b.shape(offsets)[0]}"
    ends = c.b.define("i64", [bags], f"i64({offsets}[i0 + 1]) if {has_next} else {count}")
    over = f"for {offsets}[i0] <= k0 < {ends}[i0]"
    term = f"{weight}[{indices}[k0], i1]"
    term += "" if per_sample_weights is None else f" * {per_sample_weights}[k0]"
    reducer, start = ("max", "-inf") if mode == 2 else ("sum", "0")
    sizes = f"{ends}[i0] - i64({offsets}[i0])"
    if padding_idx >= 0:
        term += f" if {indices}[k0] != {padding_idx} else {start}"
        sizes = f"sum(i64({indices}[k0] != {padding_idx}) {over})"
    total = c.b.define(c.dtype, c.shape, f"{reducer}({term} {over})")
    pattern = ["{0}", "{0} / max({1}, 1)", "{0} if {1} > 0 else 0"][mode]
    return [c.map(pattern, total, c.b.define("i64", [bags, 1], sizes)), None, None, None]


@converts("histc")
def histogram(c: Call, x: Tensor, bins: int, min: Operand, max: Operand) -> Tensor:
    x = c.flat(x)
    ends = [c.map("{}", end) for end in (min, max)]
    if min == max and 0 not in c.b.shape(x):
        ends = [c.b.reduce(c.dtype, x, reducer, [0], False) for reducer in ("min", "max")]
    low, high = (c.map(f"{{{i}}} + ({2 * i - 1} if {{0}} == {{1}} else 0)", *ends) for i in (0, 1))
    place = f"min(i64(({{0}} - {{1}}) * {bins} / ({{2}} - {{1}})), {bins - 1})"
    places = c.b.map("i64", f"{place} if {{1}} <= {{0}} <= {{2}} else {bins}", x, low, high)
    counts = c.b.define("i64", [bins + 1], "0")  # The last is for what lies outside.
    counts = c.b.update(counts, c.b.shape(x), [f"{places}[k0]"], "+=", "1")
    return c.b.view(counts, c.shape, ["i0"])


@converts("put")
def put(c: Call, x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    return c.shaped(index_put(c, c.flat(x), [c.flat(index)], c.flat(source), accumulate))


@converts("masked_scatter")
def masked_scatter(c: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    chosen = c.flat(c.b.define("bool", c.shape, c.stretched(mask, named(len(c.shape)))))
    taken = c.b.scan(c.cast(chosen, "i64"), 0, "{0} + {1}")
    old = c.flat(c.b.define(x.dtype, c.shape, c.stretched(x, named(len(c.shape)))))
    formula = f"{c.flat(source)}[{taken}[i0] - 1] if {chosen}[i0] else {old}[i0]"
    return c.shaped(c.b.define(x.dtype, c.b.shape(old), formula))


@converts("searchsorted.Tensor searchsorted.Scalar")
def search_sorted(
    c: Call,
    sorted_sequence: Tensor,
    x: Operand,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Tensor | None,
) -> Tensor:
    """A binary search, with one definition for each halving."""
    count = fixed(c.b.shape(sorted_sequence)[-1], "the length of the sequence")
    exact = not isinstance(x, float) and not any(
        is_float(t.dtype) for t in (x, sorted_sequence) if isinstance(t, Tensor)
    )
    common = "i64" if exact else "f64"
    here = named(len(c.shape))
    row = here[: sorted_sequence.rank - 1]
    value = read(c.cast(x, common), here) if isinstance(x, Tensor) else literal(x, common)
    below = c.b.define("i64", c.shape, "0")
    for step in (1 << bit for bit in reversed(range(count.bit_length()))):
        at = f"{read(below, here)} + {step - 1}"
        place = at if sorter is None else read(sorter, [*row, at])
        item = f"{common}({read(sorted_sequence, [*row, place])})"
        passes = f"not {item} {'>' if right or side == 'right' else '>='} {value}"
        formula = f"{at} + 1 if {at} < {count} and {passes} else {read(below, here)}"
        below = c.b.define("i64", c.shape, formula)
    return below


@converts("bucketize.Tensor bucketize.Scalar")
def bucketize(c: Call, x: Operand, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    return search_sorted(c, boundaries, x, out_int32, right, None, None)
