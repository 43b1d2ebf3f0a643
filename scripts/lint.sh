# shellcheck shell=bash
# Part of ./dev: formatters, linters, the type checker and the layer check.

tools=${venv:?}/bin

# Sorts the given files, or else all that git does not ignore, into three arrays by language.
select_files() {
  local file files=()
  for file; do
    [[ -f $file ]] || die "no such file: $file"
    files+=("$(realpath --relative-to="${root:?}" "$file")")
  done
  cd "$root" || exit
  (($# > 0)) || mapfile -d '' files < <(git ls-files -z --cached --others --exclude-standard)
  c_files=() python_files=() shell_files=()
  for file in "${files[@]}"; do
    [[ -f $file ]] || continue
    case $file in
      *.c | *.cc | *.h) c_files+=("$file") ;;
      *.py | *.pyi) python_files+=("$file") ;;
      *.sh | dev | .ci/run) shell_files+=("$file") ;;
    esac
  done
}

format() {
  is_on_conda || need_packages git python3-venv
  need_requirements requirements-lint.txt
  select_files "$@"
  if ((${#c_files[@]} > 0)); then "$tools/clang-format" -i "${c_files[@]}"; fi
  if ((${#python_files[@]} > 0)); then
    "$tools/ruff" check --quiet --select I --fix "${python_files[@]}"
    "$tools/ruff" format --quiet "${python_files[@]}"
  fi
}

# check NAME COMMAND...: a failure is noted, and the other checks still run.
check() {
  echo "== $1" >&2
  "${@:2}" || failed+=("$1")
}

lint() {
  need_test_tools shellcheck
  configure_release
  need_requirements requirements-lint.txt
  select_files "$@"
  local failed=()
  check layers "$tools/python" scripts/check_layers.py
  if ((${#shell_files[@]} > 0)); then
    check shellcheck shellcheck --external-sources "${shell_files[@]}"
  fi
  if ((${#python_files[@]} > 0)); then
    check "ruff format" "$tools/ruff" format --quiet --diff "${python_files[@]}"
    check ruff "$tools/ruff" check --quiet "${python_files[@]}"
    check mypy "$tools/mypy"
  fi
  if ((${#c_files[@]} > 0)); then
    check clang-format "$tools/clang-format" --dry-run -Werror "${c_files[@]}"
    compile "${release:?}" build.ninja # Brings the list of compile commands up to date.
    check clang-tidy "$tools/python" scripts/tidy.py --tool "$tools/clang-tidy" \
      --build "$release" --jobs "${jobs:?}" "${c_files[@]}"
  fi
  ((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
}
