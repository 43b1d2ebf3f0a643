#!/usr/bin/env bash
# The entry to a packed build.
set -euo pipefail

usage() {
  cat <<'END'
usage: run COMMAND [ARGUMENT...]

  all FOLDER                 the next three in under ten minutes; each writes to FOLDER as it goes
  test [ARGUMENT...]         run the tests that use a GPU; arguments go to pytest
  bench [ARGUMENT...]        compare with PyTorch on the GPU; see run bench --help
  fuzz [ARGUMENT...]         compare random kernels and schedules on the GPU with the interpreter
  bench-cpu [ARGUMENT...]    compare on the processor with the libraries that the Python has
  python [ARGUMENT...]       run Python with the package

Each takes $PYTHON, or python3, if that is 3.11 or later and has what the command needs. Otherwise
it takes the packed Python, which has NumPy but no PyTorch. The command is bin/tilewright.
END
}

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
export PYTHONPATH=$here/python:$here${PYTHONPATH:+:$PYTHONPATH} PATH=$here/bin:$PATH

# python_with MODULES ARGUMENT...
python_with() {
  local python=${PYTHON:-python3}
  if ! "$python" -B -c "import tomllib, tilewright, $1" 2>/dev/null; then
    echo "run: $python is too old or lacks $1, so the packed Python is used" >&2
    python=$here/own-python/bin/python3
    export PYTHONHOME=$here/own-python PYTHONNOUSERSITE=1
    PYTHONPATH=$here/own-python/packages:$PYTHONPATH
  fi
  exec "$python" "${@:2}"
}

# part FOLDER NAME SECONDS ARGUMENT...: runs one of the commands into a log, for at most that long.
part() {
  timeout "$3" "$here/run" "${@:4}" 2>&1 | tee "$1/$2.log" || failed+=("$2")
}

run_all() {
  local failed=()
  mkdir -p "$1"
  export PYTHONUNBUFFERED=1
  part "$1" test 150 test -q
  part "$1" untuned 180 bench --tune 0 --json "$1/untuned.json"
  part "$1" fuzz 60 fuzz --count 300
  part "$1" tuned 200 bench --tune 60 --json "$1/tuned.json" \
    --row "matmul_f16 M4096" --row "half/attention H32"
  ((${#failed[@]} == 0)) || { echo "run: failed or ran out of time: ${failed[*]}" >&2 && exit 1; }
}

command=${1:-}
shift || true
case $command in
  all) run_all "${1:?run all takes a folder for its results}" ;;
  test)
    export TILEWRIGHT_PACKED=1 TILEWRIGHT_VERIFY=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
    export OMP_NUM_THREADS=1
    PYTHONPATH=$here/testing:$PYTHONPATH
    python_with ml_dtypes -m pytest -p xdist -n "$(nproc --all)" "$here/tests/python" \
      --ignore "$here/tests/python/test_docs.py" "$@"
    ;;
  bench) python_with torch -m bench.gpu "$@" ;;
  fuzz) exec "$here/tests/tw_fuzz" --gpu --device cuda "$@" ;;
  bench-cpu) python_with torch -m bench --peers-here "$@" ;;
  python) python_with numpy "$@" ;;
  help | -h | --help) usage ;;
  *)
    usage >&2
    exit 2
    ;;
esac
