# shellcheck shell=bash
# Part of ./dev: installs Debian packages, Python packages into .venv, and PyTorch into .torch.

venv=${root:?}/.venv
torch_env=$root/.torch

die() {
  printf 'dev: ' >&2
  printf '%s\n' "$@" >&2
  exit 1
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
      "  sudo sh -c 'apt-get update && apt-get install -y --no-install-recommends ${missing[*]}'"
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
  # The system's Python, since that is the one whose headers python3-dev has.
  [[ -x $venv/bin/pip ]] || "${PYTHON:-/usr/bin/python3}" -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$wanted" >&2
  cp "$wanted" "$installed"
}

# The arguments are further Debian packages, so that one command installs them all.
need_toolchain() {
  need_packages g++ git cmake ninja-build ccache mold llvm-19-dev liblld-19-dev libfmt-dev \
    libcli11-dev libprotozero-dev nlohmann-json3-dev libsqlite3-dev libgtest-dev \
    libgmock-dev libzip-dev python3-dev python3-venv "$@"
  need_requirements requirements.txt
}

# What the tests run code for other machines on. The arguments are further Debian packages.
need_test_tools() {
  local emulation=()
  [[ $(uname -m) != x86_64 ]] || emulation=(qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
  need_toolchain ocl-icd-libopencl1 opencl-c-headers pocl-opencl-icd oclgrind "${emulation[@]}" "$@"
  need_requirements requirements-test.txt
}

# A current PyTorch for the processor alone, which PyPI lacks. Its Python is of .venv's version, so
# that it can load the built package.
need_torch() {
  local wanted=$root/scripts/requirements-torch.txt installed=$torch_env/requirements.txt version
  cmp -s "$wanted" "$installed" && return
  command -v micromamba >/dev/null || die "PyTorch is installed with micromamba; put it on the PATH"
  echo "dev: installing PyTorch into .torch" >&2
  version=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_python_version())')
  micromamba create --quiet --yes --prefix "$torch_env" --channel conda-forge "python=$version" \
    pip pytorch-cpu=2.13 torchvision >&2
  "$torch_env/bin/python" -m pip install --quiet --disable-pip-version-check -r "$wanted" >&2
  cp "$wanted" "$installed"
}
