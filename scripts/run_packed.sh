#!/usr/bin/env bash
# The entry to a packed build.
set -euo pipefail

usage() {
  cat <<'END'
usage: run COMMAND [ARGUMENT...]

  test [ARGUMENT...]    run the GPU tests whose tools this machine has; arguments go to pytest
  bench [ARGUMENT...]   compare with PyTorch on the GPU; see run bench --help
  python [ARGUMENT...]  run Python with the package

Each takes $PYTHON, or python3, if that is 3.11 or later and has what the command needs. Otherwise
it takes the packed Python, which has NumPy but no PyTorch. The command is bin/tilewright.
END
}

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
export PYTHONPATH=$here/python:$here${PYTHONPATH:+:$PYTHONPATH} PATH=$here/bin:$PATH

# python_with MODULES ARGUMENT...
python_with() {
  local python=${PYTHON:-python3}
  if ! "$python" -c "import tomllib, tilewright, $1" 2>/dev/null; then
    echo "run: $python is too old or lacks $1, so the packed Python is used" >&2
    python=$here/own-python/bin/python3
    export PYTHONHOME=$here/own-python PYTHONNOUSERSITE=1
    PYTHONPATH=$here/own-python/packages:$PYTHONPATH
  fi
  exec "$python" "${@:2}"
}

command=${1:-}
shift || true
case $command in
  test)
    export TILEWRIGHT_PACKED=1 TILEWRIGHT_VERIFY=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
    PYTHONPATH=$here/testing:$PYTHONPATH
    python_with ml_dtypes -m pytest "$here"/tests/python/test_gpu_*.py "$@"
    ;;
  bench) python_with torch -m bench.gpu "$@" ;;
  python) python_with numpy "$@" ;;
  help | -h | --help) usage ;;
  *)
    usage >&2
    exit 2
    ;;
esac
