"""Notices every change to a weight, so that a packed copy of it is never out of date.

A tensor's version misses writes through `.data`. So a small weight is compared with a copy of its
bytes. A large one's memory is marked as copy-on-write, with no other owner: PyTorch then takes the
mark off before it writes there or hands out the address, and copies nothing.
"""

import collections
import ctypes
import functools
import gc
import hashlib
import mmap
import weakref
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import _native

_MOST_COMPARED_BYTES = 16384

_is_marked = torch._C._is_cow_tensor
_address = torch.Tensor.const_data_ptr

# From each marked storage to the digest of its bytes, since some readers take the mark off too.
_digests: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
# It differs once any digest does. A mark that one graph has put back is no news to the others.
_epoch = 0


def addresses(tensors: Sequence[Any]) -> tuple[int, ...]:
    """Unlike `data_ptr`, this promises to only read."""
    return tuple(map(_address, tensors))


def _memory(weight: Any) -> Any:
    """From its first element to its last."""
    last = sum((n - 1) * step for n, step in zip(weight.shape, weight.stride(), strict=True))
    count = (last + 1) * weight.itemsize if weight.numel() else 0
    return (ctypes.c_char * count).from_address(_address(weight))


def _tensors_on(storage: Any) -> int:
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1


class _Owners:
    """Who else in this process can reach a weight's memory. It looks only when it is asked."""

    @functools.cached_property
    def _objects(self) -> list[Any]:
        return [
            each for each in gc.get_objects() if issubclass(type(each), torch.Tensor | mmap.mmap)
        ]

    @functools.cached_property
    def _aliases(self) -> dict[int, list[Any]]:
        found = collections.defaultdict(list)
        for each in self._objects:
            if type(each) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(each):
                found[each.untyped_storage()._cdata].append(each)
        return found

    @functools.cached_property
    def _loaded_files(self) -> list[range]:
        """Where native code has mapped files that this process's writes do not reach."""
        maps = [each for each in self._objects if isinstance(each, mmap.mmap) and not each.closed]
        starts = [np.frombuffer(each, np.uint8).ctypes.data for each in maps]
        rows = (line.split() for line in Path("/proc/self/maps").read_bytes().splitlines())
        ends = (row[0].split(b"-") for row in rows if row[1].endswith(b"p") and row[4] != b"0")
        spans = (range(int(start, 16), int(end, 16)) for start, end in ends)
        return [span for span in spans if not any(start in span for start in starts)]

    def is_lent(self, weight: Any) -> bool:
        """Whether native code holds a tensor on its memory, as whoever took it by DLPack does."""
        storage = weight.untyped_storage()
        count = _tensors_on(storage)
        aliases = [weight] if count == 1 else self._aliases[storage._cdata]
        # Each view holds its base. A tensor that requires a gradient cannot be lent.
        holders = sum(each._use_count() - 1 for each in aliases if not each.requires_grad)
        views = sum(each._base is not None and not each._base.requires_grad for each in aliases)
        return len(aliases) < count or holders > views

    def is_alone_in_a_file(self, weight: Any) -> bool:
        """As a loader leaves it."""
        is_alone = _tensors_on(weight.untyped_storage()) == 1
        return is_alone and any(_address(weight) in span for span in self._loaded_files)


def _resize_unmarked(reference: Callable[[], Any], size: int) -> Any:
    """PyTorch refuses all writes to a storage that was resized with its mark on."""
    storage = reference()
    storage.data_ptr()
    return torch.UntypedStorage.resize_(storage, size)


def _mark(weight: Any, owners: _Owners) -> bytes | None:
    """Gives the digest, or None if a write might not take the mark off."""
    global _epoch
    storage = weight.untyped_storage()
    if _is_marked(weight) and storage in _digests:
        return _digests[storage]
    # A buffer may be resized, and no hook could take its mark off first.
    if not isinstance(weight, torch.nn.Parameter) or storage.is_shared() or owners.is_lent(weight):
        return None
    if not storage.resizable():
        if not owners.is_alone_in_a_file(weight):
            return None
        storage._swap_data_ptr_(storage.clone())
    try:
        torch._lazy_clone(weight.detach())
    except RuntimeError:  # Another allocator owns it.
        return None
    storage.resize_ = functools.partial(_resize_unmarked, weakref.ref(storage))
    start = _address(weight) - weight.storage_offset() * weight.itemsize
    digest = hashlib.sha256((ctypes.c_char * storage.nbytes()).from_address(start)).digest()
    if _digests.get(storage) != digest:
        _digests[storage] = digest
        _epoch += 1
    return digest


class Watch:
    """The weights of one call as they were at some time, but for the loose ones."""

    def __init__(self, weights: Sequence[Any], loose: Collection[int]) -> None:
        owners = _Owners()
        self.digests: list[bytes | None] = [None] * len(weights)
        self._marked, copies = [], []
        for i, weight in enumerate(weights):
            if i in loose:
                continue
            if len(memory := _memory(weight)) <= _MOST_COMPARED_BYTES:
                copies.append((_address(weight), bytes(memory)))
                self.digests[i] = copies[-1][1]
            elif digest := _mark(weight, owners):
                self.digests[i] = digest
                self._marked.append(i)
        self._snapshot = _native.Snapshot(copies)
        self.loose = [i for i, digest in enumerate(self.digests) if digest is None]
        self.addresses = addresses(weights)
        self.ids = set(map(id, weights))
        self._storages = [weakref.ref(weight.untyped_storage()) for weight in weights]
        self._epoch = _epoch

    def holds(self, weights: Sequence[Any]) -> bool:
        """Whether those at the same addresses are surely unchanged."""
        return (
            self._epoch == _epoch
            and all(map(_is_marked, map(weights.__getitem__, self._marked)))
            and self._snapshot.is_current()
        )

    def is_alive(self) -> bool:
        return all(storage() is not None for storage in self._storages)

    def on_death(self, *actions: Callable[[], None]) -> None:
        """They are called once the memory of a weight that is not loose is freed."""

        def act(_: object) -> None:
            for action in actions:
                action()

        pairs = zip(self._storages, self.digests, strict=True)
        self._storages = [
            own if digest is None else weakref.ref(own(), act) for own, digest in pairs
        ]
