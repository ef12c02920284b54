// The roots of unity, from which all twiddle factors come.
#pragma once

#include <complex>
#include <cstdint>
#include <type_traits>

#include "kiln/detail/pool.h"

namespace kiln::detail::cpu {

/// `exp(-2 pi i k / order)`. Each is the product of two entries of short tables in a wider type, and is rounded once.
/// The symmetries of the circle hold exactly.
template <class T>
class UnitRoots {
 public:
  explicit UnitRoots(std::int64_t order);

  /// `k` is from 0 to `order - 1`.
  std::complex<T> operator()(std::int64_t k) const;

 private:
  using Wide = std::conditional_t<std::is_same_v<T, float>, double, long double>;

  std::int64_t order_;
  int fine_bits_;
  PoolVector<std::complex<Wide>> fine_;
  PoolVector<std::complex<Wide>> coarse_;
};

/// The parts of complex numbers, as kernels take them.
template <class T>
const T* parts_of(const PoolVector<std::complex<T>>& numbers) {
  return reinterpret_cast<const T*>(numbers.data());
}

template <class T>
std::int64_t table_bytes(const PoolVector<T>& table) {
  return static_cast<std::int64_t>(table.capacity() * sizeof(T));
}

}  // namespace kiln::detail::cpu
