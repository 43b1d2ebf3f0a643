"""What a schedule's steps give: handles to its loops, blocks and sampled integers."""

from typing import Generic, TypeVar

from . import _native
from ._index import Arithmetic

Ref = TypeVar("Ref", _native.LoopRef, _native.BlockRef, _native.SampleRef)


class Handle(Generic[Ref]):
    """It serves the schedule that gave it, and later copies. Its attributes ask the former."""

    __slots__ = ("_ref", "_state")

    def __init__(self, state: _native.Schedule, ref: Ref) -> None:
        self._state = state
        self._ref: Ref = ref

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        try:
            return f"<{type(self).__name__} {self._describe()}>"
        except _native.ScheduleError:
            return f"<{type(self).__name__} (not in the schedule)>"

    def _key(self) -> tuple[int, int]:
        return self._ref.step, self._ref.slot

    def _describe(self) -> str:
        raise NotImplementedError


class Loop(Handle[_native.LoopRef]):
    """A loop. The handle goes stale when a step replaces the loop."""

    __slots__ = ()

    @property
    def name(self) -> str:
        """The name of its variable."""
        return self._state.loop_name(self._ref)

    @property
    def extent(self) -> int | None:
        """Its number of iterations, or None if that is not a constant."""
        return self._state.extent(self._ref)

    def _describe(self) -> str:
        return self.name if self.extent is None else f"{self.name} < {self.extent}"


class Block(Handle[_native.BlockRef]):
    """A stage of the kernel. The handle goes stale when a step removes the block."""

    __slots__ = ()

    @property
    def name(self) -> str:
        """The name that `Schedule.block` finds it by."""
        return self._state.block_name(self._ref)

    def _describe(self) -> str:
        return self.name


class Sample(Handle[_native.SampleRef], Arithmetic):
    """A sampled integer. Pass the sample, not its value, so that tuning can change it."""

    __slots__ = ()

    @property
    def value(self) -> int:
        """What was decided."""
        return self._state.value(self._ref)

    def _describe(self) -> str:
        return str(self.value)
