#!python
"""The wheel's `tilewright`. It becomes the program in the package, wherever pip has put that."""

import os
import signal
import sys
from importlib.machinery import PathFinder
from pathlib import Path

# `pip install --target DIR` puts this file in DIR/bin.
beside = str(Path(__file__).resolve().parents[1])
package = PathFinder.find_spec("tilewright", [*sys.path, beside])
if package is None or package.origin is None:
    sys.exit(f"tilewright: {sys.executable} cannot find the package 'tilewright'")
# Python ignores these, and a program would inherit that.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv(package.origin.removesuffix("__init__.py") + "lib/tilewright", sys.argv)
