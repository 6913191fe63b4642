# shellcheck shell=bash disable=SC2034
# What the scripts share. Source it.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build/release
cache=${XDG_CACHE_HOME:-${HOME:-$root/build}/.cache}/spate
lint_venv=$cache/lint-venv
python_env=$cache/python-env
minio_env=$cache/minio
# The interpreter that spatefs is built for and tested with. python/CMakeLists.txt finds the same.
python=${SPATE_PYTHON:-$python_env/bin/python}

step() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

misused() {
  printf 'usage: %s\n' "$*" >&2
  exit 2
}

# Takes a preset, and more flags for cmake. SPATE_WERROR=ON or OFF in the environment sets the CMake
# option of that name.
configure() {
  cmake -S "$root" --preset "$@" --log-level=WARNING \
    ${SPATE_WERROR:+"-DSPATE_WERROR=$SPATE_WERROR"} >/dev/null
}
