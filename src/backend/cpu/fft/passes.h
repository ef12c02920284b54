// The tables of a mixed-radix Cooley-Tukey transform, with decimation in frequency.
#pragma once

#include <complex>
#include <cstdint>

#include "kiln/detail/pool.h"

namespace kiln::detail::cpu {

/// A butterfly of an odd radix costs its square. Beyond this, Bluestein's algorithm is faster.
inline constexpr std::int64_t largest_radix = 97;

/// Whether no prime factor of `length` exceeds `largest_radix`.
bool has_small_factors(std::int64_t length);

/// A pass splits each sequence of `radix * span` entries into `radix` sequences of `span`, in place.
template <class T>
struct ButterflyPass {
  std::int64_t radix;
  std::int64_t span;
  /// [span, radix - 1]. The last pass, whose span is 1, has none.
  PoolVector<std::complex<T>> twiddles;
  /// `exp(2 pi i k / radix)`, if the radix is odd.
  PoolVector<std::complex<T>> roots;
};

template <class T>
struct ButterflyPasses {
  /// `size` has small factors.
  explicit ButterflyPasses(std::int64_t size);

  std::int64_t bytes() const;

  std::int64_t length;
  PoolVector<ButterflyPass<T>> passes;
  /// The frequency of the first result of each butterfly of the last pass. It undoes the digit reversal.
  PoolVector<std::int64_t> places;
};

}  // namespace kiln::detail::cpu
