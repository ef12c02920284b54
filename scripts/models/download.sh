# shellcheck shell=bash
# The pretrained models of the examples, kept outside the checkout. Source setup.sh first. Downloading takes curl.

models_folder=${XDG_CACHE_HOME:-$HOME/.cache}/kiln/models

# hub_file REPOSITORY FILE [DESTINATION]
# Downloads a file from Hugging Face, or from $HF_ENDPOINT, unless it is here already, and prints its path. The file
# appears whole or not at all.
hub_file() (
  local path=${3:-$models_folder/$1/$2} endpoint=${HF_ENDPOINT:-https://huggingface.co} partial progress=--silent
  local url=${endpoint%/}/$1/resolve/main/$2
  if [[ ! -f $path ]]; then
    note "Downloading $url"
    partial=$(mkdir -p -- "${path%/*}" && mktemp "$path.partial.XXXXXX") || fail "cannot write in ${path%/*}"
    trap 'rm -f -- "$partial"' EXIT
    [[ ! -t 2 ]] || progress=--progress-bar
    curl --fail --location --retry 3 --connect-timeout 30 --speed-limit 1 --speed-time 300 "$progress" --show-error \
      --output "$partial" -- "$url" || fail "could not download $url"
    chmod '=rw' -- "$partial"
    mv -- "$partial" "$path" || fail "cannot write $path"
  fi
  printf '%s\n' "$path"
)

# model_folder gpt2|minilm|resnet
# Downloads what is missing of an example's model, and prints its folder.
model_folder() {
  local repository file files=(config.json model.safetensors)
  case $1 in
    gpt2) repository=openai-community/gpt2 files+=(tokenizer.json) ;;
    minilm) repository=sentence-transformers/all-MiniLM-L6-v2 files+=(tokenizer.json) ;;
    resnet)
      repository=timm/resnet18.a1_in1k
      # timm keeps the names of ImageNet's classes in its Python package. This model's configuration lists the same.
      hub_file microsoft/resnet-50 config.json "$models_folder/$repository/labels.json" >/dev/null || return
      ;;
    *) fail "there is no model '$1'" ;;
  esac
  for file in "${files[@]}"; do
    hub_file "$repository" "$file" >/dev/null || return
  done
  printf '%s\n' "$models_folder/$repository"
}
