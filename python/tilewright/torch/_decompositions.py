"""The operators that PyTorch spells in terms of others for us."""

import functools
from typing import Any

from torch._decomp import core_aten_decompositions, get_decompositions

from ._aten import CONVERTERS
from ._values import aten

# PyTorch has these, though not in its table for core ATen.
_FURTHER = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional as_strided_copy
    batch_norm_backward dist grid_sampler_2d ldexp linalg_vector_norm narrow_copy native_dropout
    permute_copy unbind_copy
"""


@functools.cache
def decompositions() -> dict[Any, Any]:
    further = get_decompositions([getattr(aten, name) for name in _FURTHER.split()])
    table = {**core_aten_decompositions(), **further}
    return {overload: rule for overload, rule in table.items() if overload not in CONVERTERS}
