# shellcheck shell=bash disable=SC2034
# What the scripts share. Each install does nothing if its work is done.

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${VRAMSCOPE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/vramscope-tools}

# Other people's snapshots from real GPUs are not part of this repository.
if [[ -z ${VRAMSCOPE_TEST_SNAPSHOTS:-} && -d $root/../shared/snapshots ]]; then
  VRAMSCOPE_TEST_SNAPSHOTS=$(realpath "$root/../shared/snapshots")
  export VRAMSCOPE_TEST_SNAPSHOTS
fi

fail() {
  echo "error: $*" >&2
  exit 1
}

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so install the equivalents of these yourself: $*" >&2
    return
  fi
  local package missing=() sudo=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}" >&2
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# install_conda NAME SPEC...: an environment from conda-forge, in $tools/NAME.
install_conda() {
  local folder=$tools/$1 manager
  shift
  [[ $(cat "$folder/.specs" 2>/dev/null) != "$*" ]] || return 0
  manager=$(command -v micromamba || command -v mamba || command -v conda) ||
    fail "this needs micromamba, mamba or conda on PATH, to install $* from conda-forge"
  echo "Installing $* in $folder" >&2
  rm -rf "$folder"
  CONDA_OVERRIDE_CUDA=12.9 "$manager" create -y -q -p "$folder" --override-channels -c conda-forge "$@" >&2
  echo "$*" >"$folder/.specs"
}

install_test_python() {
  local folder=$tools/tests wanted=$root/tests/requirements.txt
  ! cmp -s "$wanted" "$folder/requirements.txt" || return 0
  install_packages python3-venv
  python3 -m venv --clear "$folder"
  "$folder/bin/pip" install -q --disable-pip-version-check -r "$wanted"
  cp "$wanted" "$folder/requirements.txt"
}

install_browser() {
  command -v chromium >/dev/null || install_packages chromium
  install_packages fonts-dejavu-core
}

# PyTorch's CUDA build (10 GB), and $tools/torch/bin/simpython, which runs it on simulated GPUs.
install_torch() {
  local folder=$tools/torch
  install_packages g++
  install_conda torch "pytorch=2.10.0=cuda129*" python=3.13 numpy cuda-cudart-dev=12.9 cuda-nvcc-impl=12.9
  mkdir -p "$folder/simcuda"
  cc -O2 -shared -fPIC -Wall -D_GNU_SOURCE -Wl,-soname,libcuda.so.1 -Wl,-Bsymbolic \
    -isystem "$folder/targets/x86_64-linux/include" "$root"/tests/simcuda/*.c -o "$folder/simcuda/libcuda.so.1" -ldl -lpthread
  ln -sf libcuda.so.1 "$folder/simcuda/libnvidia-ml.so.1"
  cat >"$folder/bin/simpython" <<END
#!/bin/sh
export LD_PRELOAD="$folder/simcuda/libcuda.so.1\${LD_PRELOAD:+:\$LD_PRELOAD}"
export LD_LIBRARY_PATH="$folder/simcuda\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}"
exec "$folder/bin/python" "\$@"
END
  chmod +x "$folder/bin/simpython"
}
