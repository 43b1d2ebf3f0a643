"""PyTorch's symbolic numbers as extents, as formulas and as Python functions."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._sympy.printers import PythonPrinter

from .._native import Builder, Error, Extent, Tensor
from ._values import SYMBOLIC, scalar_type

Dim = int | Extent

_INFIX = {"Add": "+", "Mul": "*", "And": "and", "Or": "or", "FloatPow": "**"}
_INFIX |= {"FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%", "FloatTrueDiv": "/"}
_CALLS = {
    "Abs": "abs({})",
    "CeilToInt": "i64(ceil({}))",
    "FloorToInt": "i64(floor({}))",
    "Identity": "{}",
    "IntTrueDiv": "(f64({}) / f64({}))",
    "Not": "(not {})",
    "OpaqueUnaryFn_exp": "exp(f64({}))",
    "OpaqueUnaryFn_log": "log(f64({}))",
    "OpaqueUnaryFn_sqrt": "sqrt(f64({}))",
    "RoundToInt": "i64(round({}))",
    "ToFloat": "f64({})",
    "TruncToInt": "i64({})",
}


def expression(value: Any) -> Any:
    return value.node.expr if isinstance(value, SYMBOLIC) else sympy.sympify(value)


def is_size(number: Any) -> bool:
    """Whether a symbol is an integer that is never negative."""
    symbol = expression(number)
    return bool(symbol.is_integer and number.node.shape_env.var_to_range[symbol].lower >= 0)


def symbols_in(values: Iterable[Any]) -> list[Any]:
    """Those of numbers, and of the shapes and strides of tensors."""
    found = free_symbols([value for value in values if value is not None])
    return sorted(found, key=str)


def evaluator(symbols: Sequence[Any], expressions: Iterable[Any]) -> Callable[..., tuple[Any, ...]]:
    """A function from the values of the symbols to those of the expressions."""
    body = "".join(f"{PythonPrinter().doprint(each)}, " for each in expressions)
    scope: dict[str, Any] = {"math": math, "torch": torch, "__name__": __name__}
    exec(f"def evaluate({', '.join(map(str, symbols))}): return ({body})", scope)
    function: Callable[..., tuple[Any, ...]] = scope["evaluate"]
    return function


def example(value: Any) -> int:
    """The value that was traced. One that only a call can know is taken as small."""
    if not isinstance(value, torch.SymInt):
        return int(value)
    return int(value.node.expr.xreplace(examples([value], value.node.shape_env)))


def examples(values: Iterable[Any], shape_env: Any) -> dict[Any, int]:
    def of(symbol: Any) -> int:
        if symbol in shape_env.backed_var_to_val:
            return int(shape_env.backed_var_to_val[symbol])
        bounds = shape_env.var_to_range[symbol]
        return int(min(max(bounds.lower, 8), bounds.upper))

    return {symbol: of(symbol) for symbol in symbols_in(values) if symbol.is_integer}


class Symbols:
    """What each symbol stands for in one translation: a size, or else a tensor of rank 0."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self.sizes: dict[Any, Dim] = {}
        self.numbers: dict[Any, Tensor] = {}
        self.may_find = False  # Whether a shape may depend on data.

    def learn(self, axes: Iterable[tuple[Any, Dim]]) -> None:
        """Takes it that each traced extent is the given one, and finds its symbols from that."""
        pairs = [(expression(traced), extent) for traced, extent in axes]
        for stated, extent in sorted(pairs, key=lambda pair: not pair[0].is_Symbol):
            unknown = stated.free_symbols - self.sizes.keys()
            if len(unknown) == 1:
                (symbol,) = unknown
                offset, term = stated.as_coeff_Add()
                factor, rest = term.as_coeff_Mul()
                if rest == symbol and factor > 0:
                    self.sizes[symbol] = (extent - int(offset)) // int(factor)
            self._b.require_same(extent, self._extent(stated))

    def extent(self, value: Any) -> Dim:
        return value if isinstance(value, int) else self._extent(expression(value))

    def scalar(self, value: Any) -> Dim | Tensor:
        """An extent if it is one, and else a tensor of rank 0."""
        stated = expression(value)
        dtype = scalar_type(value)
        if dtype == "i64":
            try:
                return self._extent(stated)
            except Error:
                pass
        return self._b.define(dtype, [], self._formula(stated))

    def require(self, condition: Any) -> None:
        """Holds calls to a comparison of extents."""
        stated = expression(condition)
        for part in sympy.And.make_args(stated):
            if isinstance(part, sympy.Eq):
                self._b.require_same(*map(self._extent, part.args))
            elif hasattr(part, "lts"):
                gap = int(part.rel_op in "<>")
                self._b.require_order(self._extent(part.lts) + gap, self._extent(part.gts))
            elif part is not sympy.true:
                met = self._b.size_from(f"i64({self._formula(part)})", f"whether {part}")
                self._b.require_same(met, 1)

    def _extent(self, stated: Any) -> Dim:
        if stated.is_Integer:
            return int(stated)
        if stated in self.sizes:
            return self.sizes[stated]
        kind = type(stated).__name__
        if kind in ("TruncToInt", "FloorToInt", "CeilToInt"):
            over, under = self._ratio(stated.args[0])
            if kind == "TruncToInt":
                return self._b.most(over, 0) // under - self._b.most(0 - over, 0) // under
            return (over + (under - 1 if kind == "CeilToInt" else 0)) // under
        if kind in ("Pow", "PowByNatural") and stated.args[1].is_Integer and stated.args[1] > 0:
            return self._fold(operator.mul, [stated.args[0]] * int(stated.args[1]))
        combine: Any = {
            "Add": operator.add,
            "CleanDiv": operator.floordiv,
            "FloorDiv": operator.floordiv,
            "Identity": operator.pos,
            "Max": self._b.most,
            "Min": self._b.least,
            "Mod": operator.mod,
            "Mul": operator.mul,
            "PythonMod": operator.mod,
        }.get(kind)
        if combine is None:
            raise Error(f"the extent {stated} is not supported")
        return self._fold(combine, stated.args)

    def _fold(self, combine: Callable[..., Any], parts: Iterable[Any]) -> Dim:
        return functools.reduce(combine, map(self._extent, parts))

    def _ratio(self, stated: Any) -> tuple[Dim, Dim]:
        """A float that is exactly a quotient of extents."""
        kind = type(stated).__name__
        if kind == "IntTrueDiv":
            return self._extent(stated.args[0]), self._extent(stated.args[1])
        if kind == "ToFloat":
            return self._extent(stated.args[0]), 1
        factor, rest = stated.as_coeff_Mul()
        exact = Fraction(float(factor))
        if rest == stated or exact <= 0 or exact.denominator > 1024:
            raise Error(f"an extent that is rounded from {stated} is not supported")
        over, under = self._ratio(rest)
        return over * exact.numerator, under * exact.denominator

    def _formula(self, stated: Any) -> str:
        if stated in self.numbers:
            return str(self.numbers[stated])
        if stated in self.sizes:
            return f"({self.sizes[stated]})"
        if stated is sympy.true or stated is sympy.false:
            return f"bool({int(bool(stated))})"
        if stated.is_Number:
            return f"({int(stated)})" if stated.is_Integer else f"f64({float(stated)!r})"
        kind = type(stated).__name__
        parts = [self._formula(part) for part in stated.args]
        if kind in ("Add", "Mul") and not stated.is_integer:
            parts = [f"f64({part})" for part in parts]
        if stated.is_Relational or kind in _INFIX:
            return "(" + f" {_INFIX.get(kind) or stated.rel_op} ".join(parts) + ")"
        if kind in ("Min", "Max"):
            return f"{kind.lower()}({', '.join(parts)})"
        if kind in _CALLS:
            return _CALLS[kind].format(*parts)
        if kind in ("Pow", "PowByNatural") and stated.args[1].is_Integer and stated.args[1] >= 0:
            return f"({parts[0]} ** {stated.args[1]})"
        raise Error(f"the number {stated} is not supported")
