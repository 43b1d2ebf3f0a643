"""A kernel from a seed: one of a family, with steps before and after it, in several spellings."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np

from bench.cliffs.drawer import Drawer, Input, Shape, Sketch, listed, ranges
from bench.cliffs.families import FAMILIES
from bench.cliffs.spellings import RESPELLINGS, definitions, joined, renamed, statements
from bench.job import Array, aligned_copy, numpy_type

MOST_SPELLINGS = 4


@dataclass(frozen=True)
class Draw:
    seed: int
    family: str
    spellings: dict[str, str]  # Each is the text of a kernel with the same signature and results.
    inputs: dict[str, Input]
    operations: float
    bytes: int  # That any schedule must read and write.

    def arrays(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """The constants, and the arguments of a call."""
        rng = np.random.default_rng(self.seed)
        arguments = {
            name: aligned_copy(each.values(rng).astype(numpy_type(each.dtype), copy=False))
            for name, each in self.inputs.items()
        }
        fixed = [name for name, each in self.inputs.items() if each.is_constant]
        return {name: arguments.pop(name) for name in fixed}, arguments


def axes_of(shape: Shape) -> tuple[str, str]:
    """Subscripts for a tensor of that shape, and their ranges."""
    indices = [f"a{axis}" for axis in range(len(shape))]
    return listed(indices), ranges(indices, shape)


def with_prologue(d: Drawer, sketch: Sketch) -> Sketch:
    shape = d.inputs[sketch.data].shape
    at, over = axes_of(shape)
    x = f"{sketch.data}[{at}]"
    if d.chance(0.5):
        value = d.activation(x)
    else:
        d.weights("gain", shape[-1])
        value = f"{x} * gain[a{len(shape) - 1}] + 0.5"
    bodies = {
        name: f"ready[{over}] = {value}; {renamed(body, {sketch.data: 'ready'})}"
        for name, body in sketch.bodies.items()
    }
    return replace(sketch, bodies=bodies)


def with_epilogue(d: Drawer, sketch: Sketch) -> Sketch:
    shape = sketch.outputs["y"]
    at, over = axes_of(shape)
    rows, row_ranges = axes_of(shape[:-1])
    raw, column = f"raw[{at}]", f"a{len(shape) - 1}"
    match d.pick("bias", "residual", *(("norm", "total") if len(shape) > 1 else ())):
        case "bias":
            d.weights("bias", shape[-1])
            steps = f"biased[{over}] = {raw} + bias[{column}];"
            steps += f"y[{over}] = {d.activation(f'biased[{at}]')};"
        case "residual":
            d.floats("skip", *shape)
            steps = f"y[{over}] = skip[{at}] + 0.5 * {raw};"
        case "norm":
            steps = f"power[{row_ranges}] = sum({raw} ** 2 for {column} < {shape[-1]});"
            steps += f"y[{over}] = {raw} * rsqrt(power[{rows}] + 1);"
        case _:
            reducer = d.pick("sum", "max")
            steps = f"y[{row_ranges}] = {reducer}(abs({raw}) for {column} < {shape[-1]});"
            shape = shape[:-1]
    bodies = {name: renamed(body, {"y": "raw"}) + steps for name, body in sketch.bodies.items()}
    return replace(sketch, bodies=bodies, outputs=sketch.outputs | {"y": shape})


def composed(d: Drawer, sketch: Sketch) -> Sketch:
    if sketch.data and d.chance(0.25):
        sketch = with_prologue(d, sketch)
    # A scatter goes only into an output.
    may_go_on = not sketch.dtype and all(
        any(each.name == "y" for each in definitions(body)) for body in sketch.bodies.values()
    )
    return with_epilogue(d, sketch) if may_go_on and d.chance(0.4) else sketch


def spelled(d: Drawer, sketch: Sketch) -> dict[str, str]:
    """The family's own spellings, and then others that are made from those."""
    own = {name: joined(statements(body)) for name, body in sketch.bodies.items()}
    bodies = dict(d.shuffled(list(own.items()))[:MOST_SPELLINGS])
    for how in d.shuffled(list(RESPELLINGS)):
        name = d.pick(*own)
        body = RESPELLINGS[how](own[name], sketch.outputs, d.rng)
        if len(bodies) < MOST_SPELLINGS and body not in (*own.values(), *bodies.values()):
            bodies[f"{name}, {how}"] = body
    return dict(d.shuffled(list(bodies.items())))


def family_of(seed: int) -> str:
    return list(FAMILIES)[seed % len(FAMILIES)]


def draw(seed: int, scale: float = 1) -> Draw:
    """With `scale` at 1, a good schedule takes about 0.1 to 5 ms on a few cores."""
    d = Drawer(random.Random(seed), scale)
    family = family_of(seed)
    sketch = composed(d, FAMILIES[family](d))
    dtype = sketch.dtype or d.real
    inputs = listed([f"{name}: {x.dtype}[{listed(x.shape)}]" for name, x in d.inputs.items()])
    outputs = listed([f"{name}: {dtype}[{listed(s)}]" for name, s in sketch.outputs.items()])
    spellings = {
        name: f"kernel {family}({inputs})\n    -> ({outputs}) {{\n{body}}}\n"
        for name, body in spelled(d, sketch).items()
    }
    read = sum(math.prod(x.shape) * numpy_type(x.dtype).itemsize for x in d.inputs.values())
    width = numpy_type(dtype).itemsize
    read = min(read, round(sketch.elements_read * width) or read)
    written = width * sum(map(math.prod, sketch.outputs.values()))
    # An operation in double precision takes the room of two.
    operations = sketch.operations * (2 if dtype == "f64" else 1)
    return Draw(seed, family, spellings, d.inputs, operations, read + written)
