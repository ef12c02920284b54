# shellcheck shell=bash
# The libraries that Kiln is compared with and tested against: conda-forge's builds, kept outside the checkout. Source
# setup.sh first.

peers=${XDG_CACHE_HOME:-$HOME/.cache}/kiln/peers
# Prefixes of their own, so that installing them cannot change what the benchmarks measure.
onnxruntime_prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kiln/onnxruntime
python_prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kiln/formats
gguf_version=0.19.0

# holds_libtorch FOLDER
holds_libtorch() { [[ -f $1/include/ATen/ATen.h && -f $1/lib/libtorch_cpu.so ]]; }

# holds_onnxruntime FOLDER
holds_onnxruntime() {
  [[ -f $1/lib/libonnxruntime.so && -d $1/include && -n $(find "$1/include/" -name onnxruntime_cxx_api.h) ]]
}

# install_from_conda_forge PREFIX NAME=VERSION=BUILD...
# Installs those that are missing. Returns false if that takes micromamba and there is none.
install_from_conda_forge() {
  local prefix=$1 spec missing=()
  shift
  for spec in "$@"; do
    compgen -G "$prefix/conda-meta/${spec//=/-}.json" >/dev/null || missing+=("$spec")
  done
  ((${#missing[@]})) || return 0
  command -v micromamba >/dev/null || return 1

  local action=create
  [[ ! -d $prefix/conda-meta ]] || action=install
  note "Installing ${missing[*]} in $prefix"
  micromamba "$action" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 ||
    fail "could not install ${missing[*]}"
}

install_peers() {
  local blas=mkl
  [[ $(uname -m) == x86_64 ]] || blas=generic
  install_from_conda_forge "$peers" "libtorch=*=cpu_$blas*" 'onednn=*=omp*'
}

install_onnxruntime() { install_from_conda_forge "$onnxruntime_prefix" 'onnxruntime-cpp=*=*_cpu'; }

# The file formats' own readers and writers, and the tools that check the Python helpers which call them.
install_python() {
  install_from_conda_forge "$python_prefix" 'pytorch=*=cpu_*' 'numpy=*' 'safetensors=*' 'ml_dtypes=*' 'ruff=*' \
    'mypy=*' 'pip=*' || return 1
  # conda-forge's gguf is older, and rounds some ties of Q4_0 and Q5_0 the other way.
  compgen -G "$python_prefix/lib/python3.*/site-packages/gguf-$gguf_version.dist-info" >/dev/null ||
    "$python_prefix/bin/python" -m pip install --quiet "gguf==$gguf_version" >&2 || fail "could not install gguf"
}

# Makes sure that CMake finds CUDA's headers and NVRTC: those of the machine, or else conda-forge's. No card is needed.
install_cuda() {
  [[ ! -f ${CUDA_PATH:-/usr/local/cuda}/include/nvrtc.h ]] || return 0
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kiln/cuda
  install_from_conda_forge "$prefix" 'cuda-nvrtc-dev=13.0.*=*' 'cuda-cudart-dev=13.0.*=*' \
    'cuda-crt-dev_linux-64=13.0.*=*' 'libcublas-dev=13.*=*' || return 1
  CUDA_PATH=$(echo "$prefix"/targets/*-linux)
  export CUDA_PATH
}
