# shellcheck shell=bash
# Part of ./dev: installs a toolchain, Python packages into .venv, and PyTorch into .torch.

venv=${root:?}/.venv
torch_env=$root/.torch

die() {
  printf 'dev: ' >&2
  printf '%s\n' "$@" >&2
  exit 1
}

# Debian 12 has packages of all that is needed. Anywhere else, they come from conda-forge.
if [[ -z ${TILEWRIGHT_TOOLCHAIN:-} ]]; then
  TILEWRIGHT_TOOLCHAIN=conda
  if grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then TILEWRIGHT_TOOLCHAIN=system; fi
fi
export TILEWRIGHT_TOOLCHAIN
[[ $TILEWRIGHT_TOOLCHAIN =~ ^(conda|system)$ ]] ||
  die "TILEWRIGHT_TOOLCHAIN is 'conda' or 'system', not '$TILEWRIGHT_TOOLCHAIN'"

is_on_conda() {
  [[ $TILEWRIGHT_TOOLCHAIN == conda ]]
}

# Runs scripts/conda_forge.py. Its Python is not .venv's, which may be one that it installs.
conda_forge() {
  local installer=${XDG_CACHE_HOME:-$HOME/.cache}/tilewright/installer wanted
  wanted=$(grep -o 'py-rattler[^"]*' "$root/pyproject.toml")
  if ! grep -qsxF "$wanted" "$installer/requirements.txt"; then
    { "${PYTHON:-python3}" -m venv --clear "$installer" &&
      "$installer/bin/pip" install --quiet --disable-pip-version-check "$wanted"; } >&2 ||
      die "this needs Python 3.10 or later, with its module venv; set PYTHON to one"
    echo "$wanted" >"$installer/requirements.txt"
  fi
  "$installer/bin/python" "$root/scripts/conda_forge.py" "$@"
}

# Puts conda-forge's toolchain first on the PATH, with any further packages of that channel.
need_conda_toolchain() {
  toolchain=$(conda_forge toolchain "$@")
  [[ $PATH == "$toolchain/bin:"* ]] || PATH=$toolchain/bin:$PATH
}

# Installs those of the named Debian packages that are missing.
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "dev: this is not Debian; assuming that these are installed: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if ((EUID != 0)); then
    sudo -n true 2>/dev/null || die "some packages are missing; run this, then try again:" \
      "  sudo sh -c 'apt-get update && apt-get install -y --no-install-recommends ${missing[*]}'" \
      "or set TILEWRIGHT_TOOLCHAIN=conda, which needs no root"
    as_root=(sudo -n)
  fi
  echo "dev: installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# Installs a requirements file from scripts/, unless .venv already has this version of it.
need_requirements() {
  local wanted=$root/scripts/$1 installed=$venv/$1
  cmp -s "$wanted" "$installed" && return
  echo "dev: installing scripts/$1 into .venv" >&2
  if [[ ! -x $venv/bin/pip ]] && is_on_conda; then
    need_conda_toolchain
    "$toolchain/bin/python" -m venv "$venv"
  elif [[ ! -x $venv/bin/pip ]]; then
    # The system's Python, since that is the one whose headers python3-dev has.
    "${PYTHON:-/usr/bin/python3}" -m venv "$venv"
  fi
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$wanted" >&2
  cp "$wanted" "$installed"
}

# The arguments are further Debian packages, so that one command installs them all.
need_toolchain() {
  if is_on_conda; then
    need_conda_toolchain
  else
    need_packages g++ git cmake ninja-build ccache mold llvm-19-dev liblld-19-dev libfmt-dev \
      libcli11-dev nlohmann-json3-dev libsqlite3-dev libgtest-dev libgmock-dev libzip-dev \
      python3-dev python3-venv "$@"
  fi
  need_requirements requirements.txt
}

# What the tests run code for other machines on. The arguments are further Debian packages.
need_test_tools() {
  local emulation=()
  if is_on_conda; then
    [[ $(uname -m) != x86_64 ]] || emulation=(qemu-execve-aarch64)
    need_conda_toolchain ocl-icd opencl-headers pocl-cpu patchelf procps-ng shellcheck xz \
      "${emulation[@]}"
    ln -sf aarch64-conda-linux-gnu-gcc "$toolchain/bin/aarch64-linux-gnu-gcc"
    export QEMU_LD_PREFIX=$toolchain/aarch64-conda-linux-gnu/sysroot
  else
    [[ $(uname -m) != x86_64 ]] || emulation=(qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
  fi
  need_toolchain ocl-icd-libopencl1 opencl-c-headers pocl-opencl-icd oclgrind "${emulation[@]}" "$@"
  need_requirements requirements-test.txt
}

# A current PyTorch for the processor alone, which PyPI lacks. Its Python is of .venv's version, so
# that it can load the built package.
need_torch() {
  local wanted=$root/scripts/requirements-torch.txt installed=$torch_env/requirements.txt version
  cmp -s "$wanted" "$installed" && return
  echo "dev: installing PyTorch into .torch" >&2
  version=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_python_version())')
  conda_forge "$torch_env" "python=$version" pip pytorch-cpu=2.13 torchvision >/dev/null
  "$torch_env/bin/python" -m pip install --quiet --disable-pip-version-check -r "$wanted" >&2
  cp "$wanted" "$installed"
}
