"""Operators that work on each element apart."""

import math
from typing import Any

import torch
import torch._inductor.inductor_prims  # It declares `prims::fma`, which captured graphs have.
from torch.fx.node import map_arg

from ..._native import Error, Tensor
from .._values import traced, type_name
from .call import Call, Operand, converts, is_float, wide

# Each is in the type of its result, and takes the operator's arguments in order.
_FORMULAS = {
    "abs": "abs({0})",
    "atan": "atan2({0}, 1.0)",
    "atan2": "atan2({0}, {1})",
    "bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor": "{0} & {1}",
    "bitwise_not": "~{0}",
    "bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor": "{0} | {1}",
    "bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor": "{0} ^ {1}",
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Scalar "
    "__lshift__.Tensor": "{0} << {1}",
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Scalar "
    "__rshift__.Tensor": "{0} >> {1}",
    "cos": "cos({0})",
    "div.Tensor div.Scalar": "{0} / {1}",
    "elu": "{2} * {0} if {0} > 0 else {1} * {2} * expm1({3} * {0})",
    "erf": "erf({0})",
    "erfc": "erfc({0})",
    "exp": "exp({0})",
    "exp2": "2.0 ** {0}",
    "expm1": "expm1({0})",
    "fmax": "{1} if {0} != {0} else {0} if {1} != {1} else max({0}, {1})",
    "fmin": "{1} if {0} != {0} else {0} if {1} != {1} else min({0}, {1})",
    "hardtanh": "clamp({0}, {1}, {2})",
    "leaky_relu": "{0} if {0} > 0 else {0} * {1}",
    "log": "log({0})",
    "log1p": "log1p({0})",
    "maximum": "max({0}, {1})",
    "minimum": "min({0}, {1})",
    "neg": "-{0}",
    "prims::fma": "{0} * {1} + {2}",
    "reciprocal": "1 / {0}",
    "relu": "relu({0})",
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": "{0} % {1}",
    "rsqrt": "rsqrt({0})",
    "sigmoid": "sigmoid({0})",
    "silu": "{0} * sigmoid({0})",
    "sin": "sin({0})",
    "sqrt": "sqrt({0})",
    "tan": "sin({0}) / cos({0})",
    "tanh": "tanh({0})",
}
_ROUNDINGS = {
    "ceil": "ceil({0})",
    "floor": "floor({0})",
    "round": "round({0})",
    "trunc": "ceil({0}) if {0} < 0 else floor({0})",
}
_COMPARISONS = {"eq": "==", "ge": ">=", "gt": ">", "le": "<=", "lt": "<", "ne": "!="}
_LOGIC = {"and": "{0} & {1}", "not": "not {0}", "or": "{0} | {1}", "xor": "{0} ^ {1}"}


def _declare_formula(names: str, pattern: str) -> None:
    @converts(names)
    def formula(call: Call, **rest: Operand) -> Tensor:
        return call.map(pattern, *rest.values())


def _declare_rounding(name: str, pattern: str) -> None:
    @converts(name)
    def rounding(c: Call, x: Tensor) -> Tensor:
        return c.map(pattern, x) if is_float(x.dtype) else x


def _declare_function(name: str) -> None:
    @converts(name)
    def function(c: Call, x: Tensor) -> Any:
        return getattr(c.b, name)(c.cast(x))


def _declare_comparison(name: str, sign: str) -> None:
    @converts(f"{name}.Tensor {name}.Scalar")
    def comparison(c: Call, x: Tensor, other: Operand) -> Tensor:
        operands = map_arg(c.node.args, traced)
        common = type_name(torch.result_type(*map(_stand_in, operands)))
        if common != wide(common):  # A number is compared as that type has it.
            x, other = _rounded(c, x, common), _rounded(c, other, common)
        sides = (c.operand(side, wide(common)) for side in (x, other))
        return c.b.map("bool", f"{{}} {sign} {{}}", *sides)


def _stand_in(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty([1] * min(value.ndim, 1), dtype=value.dtype, device="meta")
    return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(value), value)


def _rounded(c: Call, value: Operand, dtype: str) -> Tensor:
    tensor = value if isinstance(value, Tensor) else c.b.map("f32", "{}", c.operand(value, "f32"))
    return c.b.map(dtype, f"{dtype}({{}})", tensor)


for _name, _pattern in _FORMULAS.items():
    _declare_formula(_name, _pattern)
for _name, _pattern in _LOGIC.items():
    _declare_formula(f"logical_{_name}", _pattern)
for _name, _pattern in _ROUNDINGS.items():
    _declare_rounding(_name, _pattern)
for _name, _pattern in _COMPARISONS.items():
    _declare_comparison(_name, _pattern)
for _name in ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh"):
    _declare_function(_name)


@converts("add.Tensor add.Scalar")
def add(c: Call, x: Operand, other: Operand, alpha: Operand) -> Tensor:
    if c.dtype == "bool":
        return c.map("{0} | {1} & {2}", x, other, alpha)
    return c.map("{0} + {1}" if alpha == 1 else "{0} + {2} * {1}", x, other, alpha)


@converts("sub.Tensor sub.Scalar")
def subtract(c: Call, x: Operand, other: Operand, alpha: Operand) -> Tensor:
    return c.map("{0} - {1}" if alpha == 1 else "{0} - {2} * {1}", x, other, alpha)


@converts("mul.Tensor mul.Scalar")
def multiply(c: Call, x: Operand, other: Operand) -> Tensor:
    return c.map("{} & {}" if c.dtype == "bool" else "{} * {}", x, other)


def _as_tensor(c: Call, value: Operand) -> Tensor:
    return c.cast(value) if isinstance(value, Tensor) else c.map("{}", value)


@converts("div.Tensor_mode div.Scalar_mode floor_divide")
def divide(c: Call, x: Operand, other: Operand, rounding_mode: str | None = "floor") -> Tensor:
    if rounding_mode != "trunc":
        return c.map("{} // {}" if rounding_mode else "{} / {}", x, other)
    quotient = c.b.truncated_quotient(_as_tensor(c, x), _as_tensor(c, other))
    return c.map(_ROUNDINGS["trunc"], quotient) if is_float(c.dtype) else quotient


@converts("fmod.Tensor fmod.Scalar")
def fmod(c: Call, x: Tensor, other: Operand) -> Tensor:
    return c.b.truncated_remainder(c.cast(x), _as_tensor(c, other))


@converts("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def power(c: Call, x: Operand, exponent: Operand) -> Tensor:
    if isinstance(exponent, int | float):
        if exponent in range(65):
            return c.map(f"{{}} ** {int(exponent)}", x)
        roots = {0.5: "sqrt({})", -0.5: "rsqrt({})", -1: "1 / {}"}
        if exponent in roots:
            return c.map(roots[exponent], x)
    if is_float(c.dtype):
        return c.map("{} ** {}", x, exponent)
    return c.b.integer_power(_as_tensor(c, x), _as_tensor(c, exponent))


@converts("log2 log10")
def logarithm(c: Call, x: Tensor) -> Tensor:
    """A power of the base gives a whole number exactly."""
    base = 2.0 if c.node.target.overloadpacket.__name__ == "log2" else 10.0
    x = c.cast(x, "f64")
    near = c.b.map("f64", "log({}) / {}", x, math.log(base))
    if c.dtype != "f64":
        return near
    return c.b.map("f64", "round({0}) if {2} ** round({0}) == {1} else {0}", near, x, base)


@converts("hypot")
def hypotenuse(c: Call, x: Tensor, other: Tensor) -> Tensor:
    large, small = (c.map(f"{end}(abs({{}}), abs({{}}))", x, other) for end in ("max", "min"))
    length = c.map("{0} * sqrt(1 + ({1} / {0}) ** 2) if {0} != 0 else 0", large, small)
    return c.map("inf if abs({}) == inf or abs({}) == inf else {}", x, other, length)


@converts("round.decimals")
def round_to_decimals(c: Call, x: Tensor, decimals: int) -> Tensor:
    pattern = "round({0} * {1}) / {1}" if decimals >= 0 else "round({0} / {1}) * {1}"
    return c.map(pattern, x, 10.0 ** abs(decimals))


@converts("sign")
def sign(c: Call, x: Tensor) -> Tensor:
    if c.dtype == "bool":
        return x
    return c.map(
        "min({0}, 1)" if c.dtype[0] == "u" else "1 if {0} > 0 else -1 if {0} < 0 else 0", x
    )


def _bits(c: Call, x: Tensor) -> Tensor:
    dtype = f"i{wide(x.dtype)[1:]}"
    return c.b.map(dtype, f"bitcast({{}}, {dtype})", c.b.cast(wide(x.dtype), x))


@converts("signbit")
def sign_bit(c: Call, x: Tensor) -> Tensor:
    return c.b.map("bool", "{} < 0", _bits(c, x) if is_float(x.dtype) else c.cast(x, "i64"))


@converts("copysign.Tensor copysign.Scalar")
def copy_sign(c: Call, x: Tensor, other: Operand) -> Tensor:
    signs = _bits(c, _as_tensor(c, other))
    return c.b.map(c.dtype, "-abs({0}) if {1} < 0 else abs({0})", c.cast(x), signs)


@converts("nextafter")
def next_after(c: Call, x: Tensor, other: Tensor) -> Tensor:
    if traced(c.node).itemsize < 4:
        raise Error("it is supported only for float32 and float64")
    x, other = c.cast(x), c.cast(other)
    least = 2.0**-149 if c.dtype == "f32" else 2.0**-1074
    step = f"bitcast({{2}} + (1 if ({{0}} < {{1}}) == ({{0}} > 0) else -1), {c.dtype})"
    pattern = (
        "{0} + {1} if {0} != {0} or {1} != {1} else {1} if {0} == {1} else "
        f"({least} if {{1}} > 0 else -{least}) if {{0}} == 0 else {step}"
    )
    return c.b.map(c.dtype, pattern, x, other, _bits(c, x))


@converts("isnan")
def is_nan(c: Call, x: Tensor) -> Tensor:
    return c.b.map("bool", "{0} != {0}", x)


@converts("isinf")
def is_infinite(c: Call, x: Tensor) -> Tensor:
    return c.b.map("bool", "abs({0}) == inf" if is_float(x.dtype) else "{0} != {0}", x)


@converts("clamp clamp.Tensor clamp_min clamp_min.Tensor clamp_max clamp_max.Tensor")
def clamp(c: Call, x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    if min is not None and max is not None:
        return c.map("clamp({}, {}, {})", x, min, max)
    if min is not None:
        return c.map("max({}, {})", x, min)
    return x if max is None else c.map("min({}, {})", x, max)


@converts("where.self")
def where(c: Call, condition: Tensor, x: Tensor, other: Tensor) -> Tensor:
    return c.b.map(
        c.dtype, "{1} if {0} else {2}", c.cast(condition, "bool"), c.cast(x), c.cast(other)
    )


@converts("gelu")
def gelu(c: Call, x: Tensor, approximate: str) -> Tensor:
    return c.b.gelu_by_tanh(x) if approximate == "tanh" else c.map("gelu({})", x)


@converts("softplus")
def softplus(c: Call, x: Tensor, beta: Operand, threshold: Operand) -> Tensor:
    scaled = x if beta == 1 else c.map("{} * {}", x, beta)
    soft = c.b.softplus(scaled)
    soft = soft if beta == 1 else c.map("{} / {}", soft, beta)
    return c.map("{} if {} > {} else {}", x, scaled, threshold, soft)


@converts("_to_copy")
def to_copy(c: Call, x: Tensor) -> Tensor:
    return converted(c, x, type_name(traced(c.node).dtype))


@converts("prims::convert_element_type")
def convert_element_type(c: Call, a: Tensor) -> Tensor:
    return to_copy(c, a)


def converted(c: Call, x: Tensor, dtype: str) -> Tensor:
    """A float wraps into a short integer, where the language's cast would saturate."""
    if is_float(x.dtype) and dtype in ("i8", "u8", "i16", "u16"):
        x = c.b.cast("i32", x)
    return c.b.rounded_to(dtype, x)


@converts("view.dtype")
def reinterpret(c: Call, x: Tensor) -> Tensor:
    dtype = type_name(traced(c.node).dtype)
    if dtype == x.dtype:
        return x
    stored = x if x.dtype == wide(x.dtype) else c.b.map(x.dtype, f"{x.dtype}({{}})", x)
    return c.b.map(dtype, f"bitcast({{}}, {dtype})", stored)
