# shellcheck shell=bash
# Part of ./dev: the kinds of build, and the tests that run in each.

release=${root:?}/build/release
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

# Lets a clone in another folder use what this one compiled.
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1

# configure FOLDER [OPTION...]: runs CMake if the folder is new or the options have changed.
configure() {
  local folder=$1
  shift
  if is_on_conda; then set -- "$@" "-DTILEWRIGHT_TOOLCHAIN=${toolchain:?}"; fi
  [[ -f $folder/build.ninja && -f $folder/options && $(<"$folder/options") == "$*" ]] && return
  cmake --fresh -G Ninja -S "$root" -B "$folder" --log-level=WARNING "$@" >&2
  echo "$*" >"$folder/options"
}

# configure_instrumented FOLDER FLAGS [OPTION...]
configure_instrumented() {
  local flags="-O1 -g1 -fno-omit-frame-pointer -fno-sanitize-recover=all $2"
  configure "$1" -DCMAKE_BUILD_TYPE=Instrumented "-DCMAKE_C_FLAGS=$flags" \
    "-DCMAKE_CXX_FLAGS=$flags -D_GLIBCXX_ASSERTIONS" "${@:3}"
}

configure_release() {
  local drivers=OFF
  [[ ! -f ${venv:?}/requirements-test.txt ]] || drivers=ON
  configure "$release" -DTILEWRIGHT_PYTHON=ON "-DPython_EXECUTABLE=$venv/bin/python" \
    "-DTILEWRIGHT_DRIVER_TESTS=$drivers"
}

# compile FOLDER [TARGET...]
compile() {
  ninja -C "$1" -j "$jobs" "${@:2}" >&2
}

build_release() {
  need_toolchain
  configure_release
  compile "$release" "$@"
}

# The command and the Python package, without the tests.
build_product() {
  build_release tilewright python/all
}

built_python() {
  PYTHONPATH=$release/python${PYTHONPATH:+:$PYTHONPATH} PATH=$release/bin:$PATH \
    "$venv/bin/python" "$@"
}

torch_python() {
  need_torch
  PYTHONPATH=$release/python${PYTHONPATH:+:$PYTHONPATH} PATH=$release/bin:$PATH \
    "${torch_env:?}/bin/python" "$@"
}

# Turns the IR verifier on, and keeps the tests away from the user's database and compile cache.
enter_test_environment() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  export TILEWRIGHT_VERIFY=1 TILEWRIGHT_DB=$scratch/tuning.db TILEWRIGHT_CACHE=$scratch/cache
  cd "$root" || exit
}

ctest_flags=(-j "$jobs" --timeout 600 --no-tests=error --output-on-failure --progress)

run_tests() {
  need_test_tools chromium fonts-dejavu-core patchelf procps
  build_release all
  enter_test_environment
  local pytest=(-m pytest -q -n "$jobs" --dist worksteal) only=()
  if is_on_conda; then
    echo "dev: conda-forge has no Oclgrind, Chromium or QEMU for x86-64; leaving out their tests" >&2
    only=(-m "not debian_tools")
  fi
  ctest --test-dir "$release" "${ctest_flags[@]}"
  built_python "${pytest[@]}" "${only[@]}" tests --ignore tests/pytorch
  torch_python "${pytest[@]}" tests/pytorch
}

test_packages() {
  need_test_tools
  need_torch
  build_release tilewright python/all packaged_command packaged_worker
  "$venv/bin/python" -m pytest -q -s "$root/tests/package/check_packages.py" "$@"
}

# On conda-forge's toolchain even on Debian. Its Python has the stable interface that nanobind needs.
build_wheel() {
  need_conda_toolchain
  TILEWRIGHT_TOOLCHAIN=conda "$toolchain/bin/python" -m pip wheel --disable-pip-version-check \
    --no-deps --wheel-dir "$root/dist" "$root"
}

pack() {
  ! is_on_conda || die "pack needs Debian's LLVM and Python"
  need_test_tools patchelf xz-utils
  build_release tilewright portable_native mock_cuda tw_sample_traces tw_fuzz
  "$venv/bin/python" "$root/scripts/pack.py" "$release" "$1"
}

# The sanitizers of GCC 12 fail at random under the wider address randomisation of newer kernels.
unrandomised() {
  if setarch -R true 2>/dev/null; then setarch -R "$@"; else "$@"; fi
}

sanitize() {
  need_toolchain
  configure_instrumented "$root/build/tsan" -fsanitize=thread
  compile "$root/build/tsan" runtime_test teams_test
  configure_instrumented "$root/build/asan" -fsanitize=address,undefined
  compile "$root/build/asan"
  enter_test_environment
  # Tests ask for absurd amounts of memory, to see the error.
  export ASAN_OPTIONS=allocator_may_return_null=1 TSAN_OPTIONS=allocator_may_return_null=1
  export UBSAN_OPTIONS=print_stacktrace=1
  unrandomised "$root/build/tsan/tests/runtime_test" --gtest_brief=1
  unrandomised "$root/build/tsan/tests/teams_test" --gtest_brief=1
  unrandomised ctest --test-dir "$root/build/asan" "${ctest_flags[@]}"
}

# Each reader's corpus, and any input that breaks it, stay in build/libfuzzer/<reader>/.
fuzz_readers() {
  [[ $1 =~ ^[1-9][0-9]*$ ]] || die "fuzz-readers takes a number of seconds, not '$1'"
  local folder=$root/build/libfuzzer readers reader seeds
  read -ra readers <<<"${READERS:-kernel npy onnx trace}"
  ! is_on_conda || die "fuzz-readers needs Debian's Clang"
  need_test_tools clang-19 libclang-rt-19-dev
  configure_instrumented "$folder" -fsanitize=fuzzer-no-link,address,undefined \
    -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 -DTILEWRIGHT_LIBFUZZER=ON
  compile "$folder" "${readers[@]/%/_fuzzer}"
  for reader in "${readers[@]}"; do
    seeds=$folder/$reader/seeds
    mkdir -p "$folder/$reader/corpus" "$seeds"
    [[ $reader != trace ]] || build_product # Its seeds are made through the Python package.
    built_python "$root/tests/fuzzers/seeds.py" "$reader" "$seeds"
    unrandomised "$folder/tests/fuzzers/${reader}_fuzzer" "-max_total_time=$1" -timeout=10 \
      -max_len=4096 -verbosity=0 -print_funcs=0 -print_final_stats=1 \
      "-artifact_prefix=$folder/$reader/" "$folder/$reader/corpus" "$seeds"
  done
}
