"""The `tilewright` command, with its searches on a Ray cluster.

usage: python -m tilewright.cluster ADDRESS COMMAND [ARGUMENT...]

ADDRESS is that of a running cluster, or "auto". For example:

    python -m tilewright.cluster auto tune model.onnx --budget 5m
"""

import os
import sys
from contextlib import redirect_stdout

from . import _native

__all__: list[str] = []


def _main(arguments: list[str]) -> int:
    asks_for_help = arguments[:1] in (["-h"], ["--help"])
    if asks_for_help or len(arguments) < 2:
        print(__doc__, end="", file=sys.stdout if asks_for_help else sys.stderr)
        return 0 if asks_for_help else 2
    address, *words = arguments
    try:
        from ._ray import RayCluster

        # Ray prints its news of nodes, and the command writes its results past `sys.stdout`.
        with redirect_stdout(sys.stderr), RayCluster(address) as cluster:
            return _native.run_command([b"tilewright", *map(os.fsencode, words)], cluster)
    except _native.Error as error:
        print(f"tilewright: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
