"""Holds the back end to eager PyTorch on PyTorch's own samples of its operators."""

import argparse
import collections
import random
import sys
import warnings

import torch
from torch.utils import _pytree

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from torch.testing._internal import common_methods_invocations as catalog

# It seeds the generator within the call, which no compiler can trace.
catalog.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)

# Only the shapes and the types of their results can be compared.
UNDEFINED = ("empty", "new_empty", "resize_")


def name_of(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def operators(dtype):
    return {name_of(op): op for op in catalog.op_db if op.supports_dtype(dtype, "cpu")}


def agree(got, wanted):
    """To 1e-4 of each element, and 1e-5 of the largest."""
    if not (isinstance(wanted, torch.Tensor) and wanted.is_floating_point()):
        torch.testing.assert_close(got, wanted, equal_nan=True)
        return
    largest = wanted.double().nan_to_num(0, 0, 0).abs().max().item() if wanted.numel() else 0
    step = max(1e-5, 2 * torch.finfo(wanted.dtype).eps)
    torch.testing.assert_close(
        got, wanted, rtol=10 * step, atol=step * max(largest, 1), equal_nan=True
    )


def leaves(value):
    return [each for each in _pytree.tree_leaves(value) if each is not None]


def copied(sample):
    """For an operator that writes to its arguments. A clone would close a view's gaps."""

    def copy(x):
        if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
            return x
        like = x.new_empty(0).set_(
            x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()
        )
        return like.requires_grad_(x.requires_grad)

    return _pytree.tree_map(copy, ((sample.input, *sample.args), sample.kwargs))


def with_gradients(function, arguments):
    results = leaves(function(*arguments))
    sources = [x for x in leaves(arguments) if getattr(x, "requires_grad", False)]
    ends = [x for x in results if getattr(x, "requires_grad", False)]
    if ends and sources:
        seeded = torch.Generator().manual_seed(0)
        weights = [torch.rand(x.shape, generator=seeded).to(x.dtype) for x in ends]
        results += torch.autograd.grad(ends, sources, weights, materialize_grads=True)
    return results


def judge(op, sample, dynamic):
    """ "passes", or else why not."""

    def function(args, kwargs):
        return op.op(*args, **kwargs)

    graphs = []

    def backend(graph, inputs):
        from tilewright.torch import backend

        graphs.append(graph)
        return backend(graph, inputs, options={"fallback": False})

    try:
        state = torch.manual_seed(1).get_state()
        wanted = with_gradients(function, copied(sample))
        is_vague = not state.equal(torch.get_rng_state()) or op.name.startswith(UNDEFINED)
    except Exception as error:
        return "not valid", str(error)
    torch.compiler.reset()
    try:
        compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)
        got = with_gradients(compiled, copied(sample))
    except Exception as error:
        if "Tilewright cannot compile" in str(error):
            return "falls back", " ".join(str(error).split("operators:")[1].split()[:30])
        try:
            torch.compiler.reset()
            traced = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=dynamic)
            with_gradients(traced, copied(sample))
        except Exception:
            return "not traced", str(error)
        return "fails", f"{type(error).__name__}: {error}"
    if not graphs:
        return "not traced", "no graph"
    try:
        for own, other in zip(got, wanted, strict=True):
            if is_vague:
                assert (own.shape, own.dtype) == (other.shape, other.dtype)
            else:
                agree(own, other)
    except (AssertionError, ValueError) as error:
        return "wrong", f"{error}"
    return ("has the right shape" if is_vague else "passes"), ""


VERDICTS = [
    "wrong",
    "fails",
    "falls back",
    "not traced",
    "has the right shape",
    "passes",
    "not valid",
]


def verdict(op, dtype=torch.float32, most=4, gradients=False, dynamic=False):
    """The worst over a seeded choice of its samples."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        samples = list(
            op.sample_inputs("cpu", dtype, requires_grad=gradients and op.supports_autograd)
        )
        worst = ("not valid", "")
        for sample in random.Random(0).sample(samples, min(most, len(samples))):
            found, why = judge(op, sample, dynamic)
            if VERDICTS.index(found) < VERDICTS.index(worst[0]):
                worst = (found, f"{why[:400]} | {sample.summary()[:300]}" if why else "")
            if found in VERDICTS[:4]:
                break
        return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="by default all")
    parser.add_argument("--samples", type=int, default=8, help="the most for each operator")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--gradients", action="store_true", help="compare those too")
    parser.add_argument("--dynamic", action="store_true", help="trace with symbolic sizes")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth operator")
    parser.add_argument("--first", type=int, default=0)
    args = parser.parse_args()
    dtype = getattr(torch, args.dtype)
    known = operators(dtype)
    counts = collections.Counter()
    for name in (args.names or list(known))[args.first :: args.every]:
        found, why = verdict(known[name], dtype, args.samples, args.gradients, args.dynamic)
        counts[found] += 1
        print(f"{name}: {found} {' '.join(why.split())}", flush=True)
    print(dict(counts))
    return counts["wrong"] + counts["fails"] > 0


if __name__ == "__main__":
    sys.exit(main())
