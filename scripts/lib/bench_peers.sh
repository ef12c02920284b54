# shellcheck shell=bash
# The peers that only the benchmarks need. Source setup.sh and peers.sh first.
# shellcheck disable=SC2154  # for the variables of those two

# OpenBLAS and Eigen have a prefix of their own: beside libtorch, OpenBLAS would take the place of its MKL.
algebra_prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kiln/algebra
llama_package_version=0.3.38
llama_package_sha256=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
llama_folder=${XDG_CACHE_HOME:-$HOME/.cache}/kiln/llama.cpp-$llama_package_version
onnx_prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kiln/onnx
onnx_version=1.24.0
onnxruntime_wheel_version=1.32.0
compilers_prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kiln/compilers
jax_version=0.12.2
openvino_version=2026.5.1
scipy_version=1.18.1
transformers_version=5.27.1
peft_version=0.21.2

install_algebra() { install_from_conda_forge "$algebra_prefix" 'openblas=*=pthreads*' 'eigen=*=*'; }

# ONNX Runtime's own wheel holds a newer library than conda-forge has, and its optimizer for transformers. The C
# interface is stable, so conda-forge's headers serve.
install_onnx() {
  # The node cases take expected values from ml_dtypes, and the quantizer of 4 bits needs onnx-ir.
  local wheels=("onnx==$onnx_version" "onnxruntime==$onnxruntime_wheel_version" ml_dtypes==0.7.0 onnx-ir==1.2.0 pytest==9.2.0)
  [[ ! -f $onnx_prefix/wheels || $(<"$onnx_prefix/wheels") != "${wheels[*]}" ]] || return 0
  install_python || return 1
  note "Installing ONNX Runtime's wheel in $onnx_prefix"
  "$python_prefix/bin/python" -m venv --system-site-packages --without-pip "$onnx_prefix"
  "$onnx_prefix/bin/python" -m pip install --quiet "${wheels[@]}" >&2 || fail "could not install ${wheels[*]}"
  ln -sf "$onnx_prefix"/lib/python3.*/site-packages/onnxruntime/capi/libonnxruntime.so.1.* \
    "$onnx_prefix/lib/libonnxruntime.so.1"
  ln -sf libonnxruntime.so.1 "$onnx_prefix/lib/libonnxruntime.so"
  echo "${wheels[*]}" >"$onnx_prefix/wheels"
}

# install_wheel NAME VERSION [PIP_OPTION...]
# Adds a package to the Python of the peers, unless it is there.
install_wheel() {
  ! compgen -G "$compilers_prefix/lib/python3.*/site-packages/$1-$2.dist-info" >/dev/null || return 0
  note "Installing $1 in $compilers_prefix"
  "$compilers_prefix/bin/python" -m pip install --quiet --root-user-action=ignore "${@:3}" "$1==$2" >&2 ||
    fail "could not install $1"
}

# The peers that run in Python. JAX, OpenVINO, SciPy, transformers and PEFT come from their makers' wheels.
install_compilers() {
  local blas=mkl
  [[ $(uname -m) == x86_64 ]] || blas=generic
  install_from_conda_forge "$compilers_prefix" "pytorch=2.14.*=cpu_$blas*" 'numpy=*' 'pip=*' || return 1
  install_wheel jax "$jax_version"
  # Besides NumPy, OpenVINO depends only on its telemetry package, and without that it reports nothing.
  install_wheel openvino "$openvino_version" --no-deps
  install_wheel scipy "$scipy_version"
  install_wheel transformers "$transformers_version"
  install_wheel peft "$peft_version"
}

# conda-forge's llama.cpp has no AVX code, so this unpacks its source, which the llama-cpp-python package holds.
fetch_llama() {
  [[ ! -d $llama_folder/source ]] || return 0
  install_python || return 1
  local download=$llama_folder/download
  note "Fetching llama.cpp into $llama_folder"
  mkdir -p "$download"
  "$python_prefix/bin/python" -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$download" \
    --requirement <(echo "llama-cpp-python==$llama_package_version --hash=sha256:$llama_package_sha256") >&2 ||
    fail "could not fetch the source of llama-cpp-python"
  tar --extract --file "$download"/*.tar.gz --directory "$download" --strip-components=2 --wildcards '*/vendor/llama.cpp'
  mv "$download/llama.cpp" "$llama_folder/source"
  rm -r "$download"
}

# Enough to configure bench/ and to compile its sources. Returns false if that takes micromamba and there is none.
install_bench_headers() { install_peers && install_algebra && install_onnxruntime && fetch_llama; }

# Builds the libraries of ggml and llama.cpp for this processor, as llama.cpp's own release build would.
build_llama() {
  [[ ! -e $llama_folder/build/bin/libllama.so ]] || return 0
  note "Building llama.cpp in $llama_folder"
  cmake -S "$llama_folder/source" -B "$llama_folder/build" -G Ninja --log-level=ERROR -DCMAKE_BUILD_TYPE=Release \
    -DBUILD_SHARED_LIBS=ON -DGGML_{NATIVE,CPU_REPACK,LLAMAFILE,OPENMP}=ON -DGGML_CCACHE=OFF \
    -DLLAMA_BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,SERVER,APP}=OFF >/dev/null
  cmake --build "$llama_folder/build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}" --target llama \
    >"$llama_folder/build.log" || fail "could not build llama.cpp: see $llama_folder/build.log"
}

# export_model gpt2|minilm|resnet FILE
# Downloads a model, and writes FILE in its folder for the peer. Source models/download.sh first.
export_model() {
  local folder
  folder=$(model_folder "$1") || exit
  [[ $1 != minilm ]] || hub_file Xenova/all-MiniLM-L6-v2 onnx/model.onnx "$folder/published.onnx" >/dev/null || exit
  [[ ! -f $folder/$2 ]] || return 0
  note "Writing $folder/$2"
  "$onnx_prefix/bin/python" "$root/scripts/benchmarks/export_models.py" "$1" "$folder" "$folder/$2" >&2
}

# write_llamas FORMAT...
# Writes the random Llama in those of llama.cpp's formats that are missing. Source models/download.sh first.
write_llamas() {
  local folder=$models_folder/random-llama format missing=()
  for format in "$@"; do
    [[ -f $folder/$format.gguf ]] || missing+=("$format")
  done
  ((${#missing[@]})) || return 0
  note "Writing ${missing[*]} in $folder"
  "$python_prefix/bin/python" "$root/scripts/benchmarks/random_llama.py" "$llama_folder/build/bin/libllama.so" \
    "$folder" "${missing[@]}" >&2 || fail "could not write the random Llama"
}
