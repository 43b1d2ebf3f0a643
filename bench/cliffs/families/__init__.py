"""The kinds of kernel that are drawn. Each is a function from a `Drawer` to a `Sketch`."""

from collections.abc import Callable

from bench.cliffs.drawer import Drawer, Sketch
from bench.cliffs.families import indexed, integers, points, products, rows, scans, windows

FAMILIES: dict[str, Callable[[Drawer], Sketch]] = {
    family.__name__: family
    for module in (products, windows, indexed, scans, rows, points, integers)
    for family in module.FAMILIES
}
