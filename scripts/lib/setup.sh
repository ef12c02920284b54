# shellcheck shell=bash
# The set-up that the scripts share. None of it changes the working directory, so a user's relative paths keep their
# meaning.

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd -P)
jobs=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)

# Lets copies of the checkout share their cached object files.
export CCACHE_BASEDIR=${CCACHE_BASEDIR:-$root}

# ONNX Runtime and Hugging Face's libraries report their use to their makers unless they are told not to.
export ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1

note() { printf '%s\n' "$*" >&2; }

fail() {
  note "error: $*"
  exit 1
}

# Given the script's arguments, answers --help with the comment at the top of the script.
answer_help() {
  if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    sed -n '1d; /^#/!q; s/^# \{0,1\}//p' "$0"
    exit
  fi
}

libraries=(
  libhwy-dev libfmt-dev libzip-dev libutf8proc-dev zlib1g-dev nlohmann-json3-dev libcli11-dev libgtest-dev libgmock-dev
  libdlpack-dev libicu-dev libjpeg-dev libpng-dev libexif-dev libsndfile1-dev libsoxr-dev libprotozero-dev
)
bridge_packages=(libeigen3-dev libopencv-core-dev)
# PoCL runs the GPU back end's kernels on the CPU.
# shellcheck disable=SC2034  # The scripts use these.
test_packages=(pocl-opencl-icd libopenmpi-dev openmpi-bin gdb "${bridge_packages[@]}")
# shellcheck disable=SC2034
sanitizer_packages=(clang-19 libclang-rt-19-dev llvm-19 "${bridge_packages[@]}")

# Installs whichever are missing of the Debian packages that the build needs and of those given.
install_packages() {
  local packages=(g++ cmake ninja-build pkg-config "${libraries[@]}" opencl-c-headers libclblast-dev "$@")
  [[ $(uname -m) != x86_64 ]] || packages+=(libxbyak-dev)
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    note "This system has no apt-get. If a step fails, install its equivalents of these Debian packages:"
    note "  ${packages[*]}"
    return
  fi

  local package missing=()
  for package in "${packages[@]}"; do
    dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed >/dev/null ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "packages are missing; as root, run: apt-get install ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  apt=(flock --close "$root" "${apt[@]}")  # .ci/run runs two scripts at once.
  note "Installing ${missing[*]}"
  "${apt[@]}" update >&2 || note "Some package lists could not be updated; trying with those at hand."
  "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2 || fail "could not install ${missing[*]}"
}

# configure PRESET [CMAKE_OPTION...]
configure() { cmake -S "$root" --log-level=WARNING --preset "$@" >/dev/null; }

# build PRESET [TARGET]
build() { cmake --build "$root/build/$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}" --target "${2:-all}" >&2; }

# run_tests PRESET [CTEST_OPTION...]
run_tests() (cd "$root" && ctest --parallel "$jobs" --preset "$@")
