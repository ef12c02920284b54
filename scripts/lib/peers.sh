# shellcheck shell=bash
# The libraries that Kiln is compared with: conda-forge's builds, kept outside the checkout. Source setup.sh first.

peers=${XDG_CACHE_HOME:-$HOME/.cache}/kiln/peers

# holds_libtorch FOLDER
holds_libtorch() { [[ -f $1/include/ATen/ATen.h && -f $1/lib/libtorch_cpu.so ]]; }

# Installs the peers that are missing. Returns false if that takes micromamba and there is none.
install_peers() {
  local spec missing=() specs=('libtorch=*=cpu_mkl*' 'onednn=*=omp*')
  [[ $(uname -m) == x86_64 ]] || specs[0]='libtorch=*=cpu_generic*'
  for spec in "${specs[@]}"; do
    compgen -G "$peers/conda-meta/${spec//=/-}.json" >/dev/null || missing+=("$spec")
  done
  ((${#missing[@]})) || return 0
  command -v micromamba >/dev/null || return 1

  local action=create
  [[ ! -d $peers/conda-meta ]] || action=install
  note "Installing ${missing[*]} in $peers"
  micromamba "$action" --yes --quiet --prefix "$peers" --override-channels --channel conda-forge "${specs[@]}" >&2 ||
    fail "could not install ${missing[*]}"
}
