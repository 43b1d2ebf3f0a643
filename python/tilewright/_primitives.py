"""A schedule's methods, made from the compiler's catalogue of primitives."""

import inspect
import numbers
from collections.abc import Callable, Sequence

import numpy as np

from . import _index, _native
from ._handles import Block, Handle, Loop, Sample
from ._native import ScheduleError

_MAX_DEPTH = 64


class Primitives:
    """The base of `Schedule`. The typed stub beside this file lists its methods."""

    _state: _native.Schedule


class _Annotation(str):
    """A type as text, which a signature prints without quotes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def _encode(operand: object, depth: int = 0) -> object:
    """An operand in built-in types and the compiler's handles."""
    if depth > _MAX_DEPTH:
        raise TypeError("an operand is nested too deeply")
    if operand is None or isinstance(operand, bool | str):
        return operand
    if isinstance(operand, Handle):
        return operand._ref
    if isinstance(operand, numbers.Integral):
        if not -(2**63) <= int(operand) < 2**63:
            raise TypeError("an integer does not fit in 64 bits")
        return int(operand)
    if isinstance(operand, numbers.Real):
        return float(operand)
    if isinstance(operand, np.ndarray | np.bool_):
        return _encode(operand.tolist(), depth + 1)
    if isinstance(operand, _index.Index):
        operand = operand.parts
    elif callable(operand):
        operand = _index.trace(operand)
    if not isinstance(operand, Sequence) or isinstance(operand, bytes):
        raise TypeError(f"no operand is of type {type(operand).__name__}")
    return [_encode(item, depth + 1) for item in operand]


def _decode(state: _native.Schedule, result: object) -> object:
    if isinstance(result, _native.LoopRef):
        return Loop(state, result)
    if isinstance(result, _native.BlockRef):
        return Block(state, result)
    if isinstance(result, _native.SampleRef):
        return Sample(state, result)
    if isinstance(result, list):
        return [_decode(state, item) for item in result]
    return result


def _signature(
    parameters: list[tuple[str, str, object, bool]], result_type: str
) -> inspect.Signature:
    P = inspect.Parameter
    described = [P("self", P.POSITIONAL_OR_KEYWORD)]
    after_variadic = False
    for name, type_text, default, variadic in parameters:
        if variadic:
            item_type = _Annotation(type_text.removeprefix("Sequence[").removesuffix("]"))
            described.append(P(name, P.VAR_POSITIONAL, annotation=item_type))
            after_variadic = True
        else:
            kind = P.KEYWORD_ONLY if after_variadic else P.POSITIONAL_OR_KEYWORD
            fallback = P.empty if default is ... else default
            described.append(P(name, kind, default=fallback, annotation=_Annotation(type_text)))
    return inspect.Signature(described, return_annotation=_Annotation(result_type))


def _method(name: str, doc: str, signature: inspect.Signature) -> Callable[..., object]:
    def method(self: Primitives, /, *args: object, **keywords: object) -> object:
        try:
            bound = signature.bind(self, *args, **keywords)
            bound.apply_defaults()
            operands = [_encode(operand) for operand in list(bound.arguments.values())[1:]]
        except TypeError as error:
            raise ScheduleError(f"{name} refused: {error}") from None
        return _decode(self._state, self._state.apply(name, operands))

    method.__name__ = name
    method.__qualname__ = f"Schedule.{name}"
    method.__doc__ = doc
    method.__dict__["__signature__"] = signature
    return method


for _name, _doc, _parameters, _result_type in _native.primitives():
    setattr(Primitives, _name, _method(_name, _doc, _signature(_parameters, _result_type)))
