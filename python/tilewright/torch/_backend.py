"""The back end of `torch.compile`."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.utils.checkpoint import CheckpointPolicy

from .. import _options
from .._native import Error
from ._decompositions import decompositions
from ._operator import SHARED_OPTIONS
from ._partition import Partition
from ._sizes import symbols_in
from ._values import aten, cannot_compile, refusals, traced

_OPTIONS = (*SHARED_OPTIONS, "cluster")
_MODES: dict[str | None, dict[str, Any]] = {None: {}, "default": {}, "reduce-overhead": {}}
_MODES |= {"max-autotune": {"tune": 60}, "max-autotune-no-cudagraphs": {"tune": 60}}


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """What `torch.compile(module, backend="tilewright")` calls with each graph that it captures."""
    if mode not in _MODES:
        raise Error(f"there is no mode '{mode}'; there are {', '.join(filter(None, _MODES))}")
    chosen = _MODES[mode] | _options.by_name("options", options)
    may_fall_back = _options.flag("fallback", chosen.pop("fallback", True))
    for name in chosen.keys() - _OPTIONS:
        raise Error(f"the back end has no option '{name}'; it has fallback, {', '.join(_OPTIONS)}")
    compile_graph = functools.partial(_compile_graph, chosen, may_fall_back, set())
    return aot_autograd(
        fw_compiler=functools.partial(compile_graph, "forward"),
        bw_compiler=functools.partial(compile_graph, "backward"),
        inference_compiler=functools.partial(compile_graph, "inference"),
        partition_fn=_split_at_the_loss,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(graph, example_inputs)


def _split_at_the_loss(joint: Any, *args: Any, **kwargs: Any) -> Any:
    """A checkpoint keeps what it drew, or the mask made of that, since no draw can be repeated."""
    for node in joint.graph.nodes:
        is_drawn = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if is_drawn and node.meta.pop("recompute", None) is not None:
            types = [getattr(traced(user), "dtype", None) for user in node.users]
            is_kept = isinstance(traced(node), torch.Tensor) and set(types) != {torch.bool}
            for kept in [node] if is_kept else node.users:
                kept.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return min_cut_rematerialization_partition(joint, *args, **kwargs)


def _compile_graph(
    options: Mapping[str, Any],
    may_fall_back: bool,
    reported: set[str],
    role: str,
    module: Any,
    example_inputs: Sequence[Any],
) -> Callable[..., Any]:
    partition = Partition(module, _weights(module, role), options)
    obstacles = refusals(partition.obstacles)
    if obstacles and not may_fall_back:
        raise cannot_compile(obstacles.values())
    if listed := [text for name, text in obstacles.items() if name not in reported]:
        message = "\n".join(["Tilewright leaves these operators to PyTorch:", *listed])
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    reported |= obstacles.keys()
    run: Callable[..., Any] = make_boxed_func(partition.run)
    return run


def _weights(module: Any, role: str) -> set[Any]:
    """The inputs that are worth packing: parameters and buffers that are not being trained."""
    graph = module.graph
    weights = {
        node for node in graph.find_nodes(op="get_attr") if isinstance(traced(node), torch.Tensor)
    }
    if role != "backward":
        inputs = graph.find_nodes(op="placeholder")
        metadata = TracingContext.get().fw_metadata
        weights |= {
            inputs[i]
            for i in metadata.static_input_indices
            if role == "inference" or not metadata.input_info[i].requires_grad
        }
    written = {
        node.args[0] for node in graph.find_nodes(op="call_function", target=aten.copy_.default)
    }
    return {
        node
        for node in weights - written
        if isinstance(traced(node), torch.Tensor) and not symbols_in([traced(node)])
    }
