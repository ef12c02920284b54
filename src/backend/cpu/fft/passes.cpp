#include "backend/cpu/fft/passes.h"

#include <bit>
#include <utility>

#include "backend/cpu/fft/roots.h"

namespace kiln::detail::cpu {
namespace {

/// The last pass needs no twiddle factors, so it gets the radix 8, which has no registers to spare for them.
PoolVector<std::int64_t> radices_of(std::int64_t length) {
  PoolVector<std::int64_t> radices;
  int twos = std::countr_zero(static_cast<std::uint64_t>(length));
  length >>= twos;
  for (std::int64_t radix = 3; length > 1; radix += 2) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  if (twos == 1) radices.push_back(2);
  for (; twos > 1 && twos % 3 != 0; twos -= 2) radices.push_back(4);
  for (; twos > 1; twos -= 3) radices.push_back(8);
  if (radices.empty()) radices.push_back(1);
  return radices;
}

}  // namespace

bool has_small_factors(std::int64_t length) {
  length >>= std::countr_zero(static_cast<std::uint64_t>(length));
  for (std::int64_t radix = 3; radix <= largest_radix && length > largest_radix; radix += 2) {
    while (length % radix == 0) length /= radix;
  }
  return length <= largest_radix;
}

template <class T>
ButterflyPasses<T>::ButterflyPasses(std::int64_t size) : length(size), places{0} {
  const UnitRoots<T> root(length);
  std::int64_t sequences = 1;
  for (const std::int64_t radix : radices_of(length)) {
    ButterflyPass<T> pass = {radix, length / sequences / radix, {}, {}};
    for (std::int64_t k = 0; radix % 2 == 1 && k < radix; ++k)
      pass.roots.push_back(std::conj(root(length / radix * k)));
    if (pass.span > 1) {
      for (std::int64_t j = 0; j < pass.span; ++j) {
        for (std::int64_t k = 1; k < radix; ++k) pass.twiddles.push_back(root(j * k * sequences));
      }
      for (const std::int64_t place : std::exchange(places, {})) {
        for (std::int64_t k = 0; k < radix; ++k) places.push_back(place + k * sequences);
      }
    }
    sequences *= radix;
    passes.push_back(std::move(pass));
  }
}

template <class T>
std::int64_t ButterflyPasses<T>::bytes() const {
  std::int64_t total = table_bytes(places);
  for (const ButterflyPass<T>& pass : passes) total += table_bytes(pass.twiddles) + table_bytes(pass.roots);
  return total;
}

template struct ButterflyPasses<float>;
template struct ButterflyPasses<double>;

}  // namespace kiln::detail::cpu
