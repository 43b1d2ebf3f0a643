"""Which weights are packed, and the kernels that hold each set of them."""

import collections
import threading
from collections.abc import Sequence
from typing import Any

from ._weights import Watch, addresses

# Packing a weight does not pay if it has changed within this many calls, this many times.
_FEW_CALLS = 100
_MOST_CHANGES = 2
# Equal layers may share a graph, and each has a pack.
_MOST_PACKS = 256


class Pack:
    def __init__(self, watch: Watch, changes: collections.Counter[int]) -> None:
        self.kernels: dict[Any, Any] = {}
        self.launches: dict[Any, Any] = {}
        self.calls = 0
        self.changes = changes  # For each weight, how often it did so soon after it was packed.
        self.watch = watch


class Packs:
    def __init__(self) -> None:
        self._packs: dict[tuple[int, ...], Pack] = {}
        self._lock = threading.Lock()

    def holding(self, weights: Sequence[Any]) -> Pack:
        """The pack for these weights as they are now."""
        pack = self._packs.get(addresses(weights))
        if pack is not None and pack.watch.holds(weights):
            return pack
        with self._lock:
            return self._renewed(weights, pack or self._predecessor(weights))

    def _predecessor(self, weights: Sequence[Any]) -> Pack | None:
        """That of mostly the same tensors, or of tensors that are gone."""
        packs = self._packs.values()
        ids = set(map(id, weights))
        found = [pack for pack in packs if 2 * len(ids & pack.watch.ids) >= len(ids)]
        found += [pack for pack in packs if not pack.watch.is_alive()]
        return found[0] if found else None

    def _renewed(self, weights: Sequence[Any], old: Pack | None) -> Pack:
        if old is None and len(self._packs) >= _MOST_PACKS:
            old = next(reversed(self._packs.values()))
        watch = Watch(weights, () if old is None else old.watch.loose)
        if old is not None and watch.digests == old.watch.digests:
            pack, old.watch = old, watch
        else:
            changes = collections.Counter() if old is None else old.changes
            if old is not None and old.calls < _FEW_CALLS:
                pairs = enumerate(zip(old.watch.digests, watch.digests, strict=True))
                changes.update(i for i, (before, now) in pairs if before != now)
            restless = {i for i, count in changes.items() if count >= _MOST_CHANGES}
            if not restless.issubset(watch.loose):
                watch = Watch(weights, restless.union(watch.loose))
            pack = Pack(watch, changes)
        pack.watch.on_death(pack.kernels.clear, pack.launches.clear)
        kept = [each for each in self._packs.values() if each.watch.is_alive() and each is not old]
        self._packs = {each.watch.addresses: each for each in (*kept, pack)}
        return pack
