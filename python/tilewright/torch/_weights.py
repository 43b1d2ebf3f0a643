"""Notices every change to a weight, so that a packed copy of it is never out of date.

A tensor's version misses writes through `.data`. So its memory is marked as copy-on-write, with no
other owner: PyTorch then takes the mark off before anything writes there, and copies nothing.
"""

import ctypes
import hashlib
import weakref
from collections.abc import Collection, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import torch

_is_marked = torch._C._is_cow_tensor
_address = torch.Tensor.const_data_ptr

# From each marked storage to the digest of its bytes, since some readers take the mark off too.
_digests: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
# It differs once any digest does. A mark that one graph has put back is no news to the others.
_epoch = 0


def _private_mappings() -> list[range]:
    """Where this process has mapped files that its writes do not reach."""
    rows = (line.split() for line in Path("/proc/self/maps").read_bytes().splitlines())
    spans = (row[0].split(b"-") for row in rows if row[1].endswith(b"p") and row[4] != b"0")
    return [range(int(start, 16), int(end, 16)) for start, end in spans]


def _mark(weight: Any, mappings: Sequence[range]) -> bytes | None:
    """Gives the digest, or None if something other than PyTorch may write the memory."""
    global _epoch
    storage = weight.untyped_storage()
    if _is_marked(weight) and storage in _digests:
        return _digests[storage]
    if storage.nbytes() == 0 or storage.is_shared():
        return None
    if not storage.resizable():
        if not any(_address(weight) in mapping for mapping in mappings):
            return None
        storage._swap_data_ptr_(storage.clone())  # Loaders leave weights in their file's pages.
    try:
        torch._lazy_clone(weight.detach())
    except RuntimeError:  # Another allocator owns it.
        return None
    start = _address(weight) - weight.storage_offset() * weight.itemsize
    digest = hashlib.sha256((ctypes.c_char * storage.nbytes()).from_address(start)).digest()
    if _digests.get(storage) != digest:
        _digests[storage] = digest
        _epoch += 1
    return digest


class Watch:
    """The weights of one call as they were at some time."""

    def __init__(self, weights: Sequence[Any], ignored: Collection[int] = ()) -> None:
        is_foreign = any(not weight.untyped_storage().resizable() for weight in weights)
        mappings = _private_mappings() if is_foreign else []
        self.digests = [
            None if i in ignored else _mark(weight, mappings) for i, weight in enumerate(weights)
        ]
        self.addresses = addresses(weights)
        self._storages = [weakref.ref(weight.untyped_storage()) for weight in weights]
        self._epoch = _epoch

    def holds(self, weights: Sequence[Any]) -> bool:
        """Whether those at the same addresses are surely unchanged, but for any with no digest."""
        return self._epoch == _epoch and all(map(_is_marked, compress(weights, self.digests)))

    def is_alive(self) -> bool:
        return all(storage() is not None for storage in self._storages)


def addresses(tensors: Sequence[Any]) -> tuple[int, ...]:
    """Unlike `data_ptr`, this promises to only read."""
    return tuple(map(_address, tensors))
