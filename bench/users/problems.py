"""Inputs that suit each of the users' kernels, and its right results."""

import math
import re

import numpy as np

from bench.job import Array, numpy_type
from bench.rows import Row
from bench.users import formulas


def special_inputs(
    row: Row, normal: dict[str, Array], rng: np.random.Generator
) -> dict[str, Array]:
    """Those that are not normally distributed, or that follow from the others."""
    sizes = row.sizes

    def uniform(name: str, low: float, high: float) -> Array:
        return rng.uniform(low, high, normal[name].shape)

    match row.operator:
        case "mamba":
            return {"dt": uniform("dt", 0.001, 0.1), "a": uniform("a", -16, -1)}
        case "moe":
            return {
                "expert": rng.random((sizes["T"], sizes["E"])).argsort(1)[:, : sizes["S"]],
                "gate": formulas.softmax(normal["gate"]),
                "up": normal["up"] / math.sqrt(sizes["D"]),
                "down": normal["down"] / math.sqrt(sizes["H"]),
            }
        case "embedding_bag":
            return {"ids": np.where(uniform("ids", 0, 1) < 0.1, -1, uniform("ids", 0, sizes["V"]))}
        case "paged_attention":
            room = sizes["M"] * sizes["S"]
            pages = np.resize(rng.permutation(sizes["P"]), normal["table"].shape)
            return {"table": pages, "length": uniform("length", room // 4, room)}
        case "attention_bwd":
            scores = normal["q"] @ normal["k"].swapaxes(1, 2) / math.sqrt(sizes["D"])
            return {
                "o": formulas.softmax(scores) @ normal["v"],
                "lse": np.log(np.exp(scores).sum(2)),
            }
        case "layernorm_bwd":
            return {"mean": normal["x"].mean(1), "rstd": 1 / np.sqrt(normal["x"].var(1) + 1e-5)}
        case "image":
            return {
                "img": uniform("img", 0, 256),
                "taps": np.array([1, 4, 6, 4, 1]) / 16,
                "mean": np.array([0.485, 0.456, 0.406]),
                "std": np.array([0.229, 0.224, 0.225]),
            }
        case "black_scholes":
            return {name: uniform(name, 50, 150) for name in "sk"} | {"t": uniform("t", 0.1, 3)}
        case "lennard_jones":
            lattice = np.indices((13, 13, 13)).reshape(3, -1).T[: sizes["N"]]
            return {"pos": lattice * formulas.BOX / 13 + uniform("pos", -0.1, 0.1)}
        case "hamming":
            return {name: rng.integers(0, 2**64, x.shape, np.uint64) for name, x in normal.items()}
    return {}


def inputs_of(row: Row) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    types = row.input_types()
    normal = {name: rng.standard_normal(shape, np.float32) for name, (_, shape) in types.items()}
    inputs = {
        name: np.ascontiguousarray(array, numpy_type(types[name][0]))
        for name, array in (normal | special_inputs(row, normal, rng)).items()
    }
    if row.operator == "gaussian_blur":
        inputs["sigma"] = np.array(1.5, np.float32)
    return inputs


def results_of(row: Row, inputs: dict[str, Array]) -> list[Array]:
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs.values()]
    results = formulas.formula_of(row)(*wide)
    types = re.findall(r": (\w+)\[", re.split("->|{", row.path.read_text())[1])
    return [
        np.ascontiguousarray(result, numpy_type(dtype))
        for result, dtype in zip(results if len(types) > 1 else [results], types, strict=True)
    ]
