"""Operators that make tensors from numbers, and random ones."""

from typing import Any

from ..._native import Error, Tensor
from .._values import traced, type_name
from .call import Call, Operand, converts, is_float, literal
from .pointwise import converted


def _filled(c: Call, value: Operand) -> Tensor:
    dtype = type_name(traced(c.node).dtype)
    if isinstance(value, Tensor):
        return c.b.define(dtype, c.shape, str(converted(c, c.b.reshape(value, []), dtype)))
    return c.b.define(dtype, c.shape, f"{dtype}({literal(value, dtype)})")


@converts("full full_like new_full")
def full(c: Call, fill_value: Operand, x: Any = None, size: Any = None) -> Tensor:
    return _filled(c, fill_value)


@converts("fill.Scalar fill.Tensor")
def fill(c: Call, x: Tensor, value: Operand) -> Tensor:
    return _filled(c, value)


@converts("scalar_tensor")
def scalar_tensor(c: Call, s: Operand) -> Tensor:
    return _filled(c, s)


@converts("empty.memory_format empty_like empty_permuted empty_strided new_empty new_empty_strided")
def empty(c: Call, **rest: Any) -> Tensor:
    return _filled(c, 0)


@converts("arange arange.start arange.start_step")
def arange(c: Call, end: Operand, start: Operand = 0, step: Operand = 1) -> Tensor:
    are_whole = not is_float(c.dtype) or (isinstance(start, int) and isinstance(step, int))
    dtype = "i64" if are_whole else "f64"
    # Bare, so that what reads through the result can prove its subscripts in range.
    first, stride = (
        literal(value, dtype)
        if isinstance(value, Tensor | float) or not are_whole
        else f"({value})"
        for value in (start, step)
    )
    steps = c.b.define(dtype, c.shape, f"{first} + {stride} * {'i0' if are_whole else 'f64(i0)'}")
    return c.b.rounded_to(type_name(traced(c.node).dtype), steps)


@converts("rand rand_like uniform")
def uniform(c: Call, **rest: Any) -> Tensor:
    _refuse_generator(rest)
    draws = c.b.uniform(c.dtype, c.shape)
    digits = {"f16": 11, "bf16": 8}.get(type_name(traced(c.node).dtype))
    if digits is not None:  # Rounding would reach 1.
        draws = c.map("floor({0} * {1}) / {1}", draws, 2.0**digits)
    if "to" not in rest:
        return draws
    return c.map("{1} + {0} * ({2} - {1})", draws, rest["from"], rest["to"])


@converts("randn randn_like normal_functional")
def normal(c: Call, **rest: Any) -> Tensor:
    _refuse_generator(rest)
    draws = c.b.normal(c.dtype, c.shape)
    return c.map("{} * {} + {}", draws, rest["std"], rest["mean"]) if "std" in rest else draws


@converts("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float")
def normal_around(c: Call, mean: Operand, std: Operand, **rest: Any) -> Tensor:
    return normal(c, mean=mean, std=std, **rest)


@converts("exponential")
def exponential(c: Call, x: Tensor, lambd: Operand) -> Tensor:
    # Never 0, since sampling divides by it.
    return c.b.map("f64", "-log({} + 2.0 ** -54) / {}", c.b.uniform("f64", c.shape), lambd)


@converts("randint randint.low randint_like randint_like.low_dtype")
def integers(c: Call, high: Operand, low: Operand = 0, x: Any = None, size: Any = None) -> Tensor:
    if not (isinstance(low, int) and isinstance(high, int) and 0 < high - low <= 2**32):
        raise Error("it is supported only for a fixed range of at most 2^32 integers")
    return c.b.map("i64", f"i64({{}} * {high - low}.0) + ({low})", c.b.uniform("f64", c.shape))


@converts("bernoulli.p")
def bernoulli(c: Call, x: Tensor, p: Operand) -> Tensor:
    return c.b.map("bool", "{} < {}", c.b.uniform("f32", c.shape), literal(p, "f32"))


def _refuse_generator(arguments: dict[str, Any]) -> None:
    if arguments.get("generator") is not None:
        raise Error("the argument 'generator' is not supported")
