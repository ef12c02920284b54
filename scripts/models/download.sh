# shellcheck shell=bash
# The pretrained models of the examples, kept outside the checkout. Source setup.sh first. Downloading takes curl.

models_folder=${XDG_CACHE_HOME:-$HOME/.cache}/kiln/models

# has_checksum FILE SHA256
has_checksum() {
  local hasher=(sha256sum)
  command -v sha256sum >/dev/null || hasher=(shasum --algorithm 256)
  [[ -f $1 && $("${hasher[@]}" <"$1") == "$2 "* ]]
}

# hub_file REPOSITORY FILE [DESTINATION]
# Downloads the revision of a file that pins.txt names, from Hugging Face or from $HF_ENDPOINT, and prints its path. A
# file that is here already is kept if it has the pinned checksum. A new one appears whole and checked, or not at all.
hub_file() (
  local path=${3:-$models_folder/$1/$2} endpoint=${HF_ENDPOINT:-https://huggingface.co} partial progress=--silent
  local revision checksum
  # shellcheck disable=SC2154  # setup.sh sets root
  read -r revision checksum < <(awk -v repository="$1" -v file="$2" '
    /^[^ ]/ { revision = $1 == repository ? $2 : "" }
    /^ / && revision != "" && $1 == file { print revision, $2 }' "$root/scripts/models/pins.txt") ||
    fail "scripts/models/pins.txt does not list $2 of $1"
  local url=${endpoint%/}/$1/resolve/$revision/$2
  if ! has_checksum "$path" "$checksum"; then
    [[ ! -f $path ]] || note "$path does not have the pinned checksum, and will be replaced."
    note "Downloading $url"
    partial=$(mkdir -p -- "${path%/*}" && mktemp "$path.partial.XXXXXX") || fail "cannot write in ${path%/*}"
    trap 'rm -f -- "$partial"' EXIT
    [[ ! -t 2 ]] || progress=--progress-bar
    curl --fail --location --retry 3 --connect-timeout 30 --speed-limit 1 --speed-time 300 "$progress" --show-error \
      --output "$partial" -- "$url" || fail "could not download $url"
    has_checksum "$partial" "$checksum" || fail "$url does not have the SHA-256 $checksum"
    chmod '=rw' -- "$partial"
    mv -- "$partial" "$path" || fail "cannot write $path"
  fi
  printf '%s\n' "$path"
)

# model_folder gpt2|llama|lora|minilm|resnet|whisper [FILE...]
# Downloads what is missing of an example's model and of those further files, and prints its folder.
model_folder() {
  local repository file files=(config.json model.safetensors "${@:2}")
  case $1 in
    gpt2) repository=openai-community/gpt2 files+=(tokenizer.json) ;;
    llama)
      repository=HuggingFaceTB/SmolLM2-135M-Instruct
      files+=(tokenizer.json tokenizer_config.json)
      ;;
    lora) repository=HuggingFaceTB/SmolLM2-135M files+=(tokenizer.json tokenizer_config.json) ;;
    minilm) repository=sentence-transformers/all-MiniLM-L6-v2 files+=(tokenizer.json) ;;
    resnet)
      repository=timm/resnet18.a1_in1k
      # timm keeps the names of ImageNet's classes in its Python package. This model's configuration lists the same.
      hub_file microsoft/resnet-50 config.json "$models_folder/$repository/labels.json" >/dev/null || return
      ;;
    whisper) repository=openai/whisper-tiny files+=(generation_config.json tokenizer.json) ;;
    *) fail "there is no model '$1'" ;;
  esac
  for file in "${files[@]}"; do
    hub_file "$repository" "$file" >/dev/null || return
  done
  printf '%s\n' "$models_folder/$repository"
}

# Downloads what is missing of the models that are published as ONNX files.
fetch_onnx_models() {
  local file
  for file in onnx/model{,_quantized}.onnx; do
    hub_file Xenova/all-MiniLM-L6-v2 "$file" >/dev/null || return
  done
  for file in en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx{,.json}; do
    hub_file rhasspy/piper-voices "$file" >/dev/null || return
  done
}
