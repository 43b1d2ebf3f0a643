"""Index maps: Python functions that are called once, on symbols, to learn what they compute."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeAlias

from ._native import ScheduleError

Term: TypeAlias = "Arithmetic | int"
IndexMap: TypeAlias = Callable[..., "Sequence[Term] | Term"]


class Arithmetic:
    """What may stand in an index expression."""

    __slots__ = ()

    def __add__(self, other: Term) -> Index:
        return Index("+", self, other)

    def __radd__(self, other: Term) -> Index:
        return Index("+", other, self)

    def __sub__(self, other: Term) -> Index:
        return Index("-", self, other)

    def __rsub__(self, other: Term) -> Index:
        return Index("-", other, self)

    def __mul__(self, other: Term) -> Index:
        return Index("*", self, other)

    def __rmul__(self, other: Term) -> Index:
        return Index("*", other, self)

    def __floordiv__(self, other: Term) -> Index:
        return Index("//", self, other)

    def __rfloordiv__(self, other: Term) -> Index:
        return Index("//", other, self)

    def __mod__(self, other: Term) -> Index:
        return Index("%", self, other)

    def __rmod__(self, other: Term) -> Index:
        return Index("%", other, self)

    def __neg__(self) -> Index:
        return Index("-", 0, self)


class Index(Arithmetic):
    """An argument of an index map, or an operator and its operands."""

    __slots__ = ("parts",)

    def __init__(self, *parts: object) -> None:
        self.parts = parts

    # A branch would be taken once, for all indices, and the map would silently be another.
    def __bool__(self) -> NoReturn:
        raise TypeError("it branches on an index")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("it compares an index")

    def __hash__(self) -> NoReturn:
        raise TypeError("it looks an index up")


def trace(index_map: Callable[..., object]) -> list[object]:
    """The rank of the map, followed by its results."""
    try:
        parameters = inspect.signature(index_map).parameters.values()
        if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
            raise TypeError("it does not name its arguments one by one")
        # A default is how a lambda captures a value.
        rank = sum(parameter.default is parameter.empty for parameter in parameters)
        results = index_map(*(Index("index", n) for n in range(rank)))
    except (TypeError, ValueError) as error:
        raise ScheduleError(
            "an index map may only combine its arguments, integers and samples "
            f"by + - * // and %: {error}"
        ) from error
    return [rank, *(results if isinstance(results, tuple | list) else [results])]
