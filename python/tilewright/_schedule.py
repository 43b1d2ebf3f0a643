"""`tw.Schedule`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

from . import _native, _options
from ._primitives import Primitives


class Trace:
    """The steps of a schedule at one moment. As a `str`, Python that repeats them on `s`."""

    def __init__(self, state: _native.Schedule) -> None:
        self._state = state.copy()

    def to_json(self) -> str:
        """The steps, for `Schedule.replay`."""
        return self._state.to_json()

    def __repr__(self) -> str:
        return self._state.to_python()


class Schedule(Primitives):
    """A kernel's loop nests, and the primitives that rearrange them.

    A primitive keeps the kernel's meaning, or raises `ScheduleError` and changes nothing.

    Args:
        program: Kernel text, or a path (a `str` is one if it ends in ".tw").
        kernel: Which kernel, where the text has several.
        sizes: Sizes to fix. One that has a range `(lo, hi)`, or neither a value nor a default,
            stays symbolic.
        target: What it is scheduled for, named as for `compile`.
        constants: The names of the inputs whose values will be given to `compile`.
        threads: By default, all that the process may use.
        seed: What sampling steps draw from.
        strict: Refuses rewrites of the arithmetic beyond reassociation.
        approximate: Allows rewrites that are right only within a tolerance.
    """

    def __init__(
        self,
        program: str | os.PathLike[str],
        *,
        kernel: str | None = None,
        sizes: Mapping[str, int | tuple[int, int]] | None = None,
        target: str = "cpu",
        constants: Iterable[str] | None = None,
        threads: int | None = None,
        seed: int = 0,
        strict: bool = False,
        approximate: bool = False,
    ) -> None:
        self._state = _native.Schedule(
            _options.program(program, kernel),
            *_options.sizes(sizes),
            _options.names("constants", constants),
            _options.text("target", target),
            _options.threads(threads),
            _options.seed(seed),
            _options.flag("strict", strict),
            _options.flag("approximate", approximate),
        )

    @classmethod
    def _around(cls, state: _native.Schedule) -> Schedule:
        schedule = cls.__new__(cls)
        schedule._state = state
        return schedule

    @property
    def trace(self) -> Trace:
        """The steps so far."""
        return Trace(self._state)

    def replay(self, json: str | Trace) -> None:
        """Applies all the steps of a saved trace or, if one is refused, none."""
        self._state.replay(json.to_json() if isinstance(json, Trace) else json)

    def copy(self) -> Schedule:
        """An independent schedule, in which this one's handles so far are valid."""
        return self._around(self._state.copy())

    def __copy__(self) -> Schedule:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Schedule:
        return self.copy()

    def __repr__(self) -> str:
        return self._state.to_string()
