"""How long a contender takes to its first result."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def recorded(call: Callable[[], Any], file: Path) -> Callable[[], Any]:
    """Writes the seconds of its first call to the file."""
    is_first = True

    def timed() -> Any:
        nonlocal is_first
        if not is_first:
            return call()
        is_first, start = False, time.perf_counter()
        result = call()
        file.write_text(str(time.perf_counter() - start))
        return result

    return timed
