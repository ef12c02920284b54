// Helpers for scalar loops over elements: dispatch on the element type, a NaN test, and prefetching.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// Calls `visitor` with the `std::type_identity` of an unsigned integer of `size` bytes.
template <class Visitor>
void visit_size(std::int64_t size, const Visitor& visitor) {
  if (size == 4) return visitor(std::type_identity<std::uint32_t>{});
  if (size == 8) return visitor(std::type_identity<std::uint64_t>{});
  if (size == 2) return visitor(std::type_identity<std::uint16_t>{});
  return visitor(std::type_identity<std::uint8_t>{});
}

/// Calls `visitor` with the `std::type_identity` of the C++ type for `dtype`, which is f32, f64, i64 or u64.
template <class Visitor>
void visit_wide_dtype(DType dtype, const Visitor& visitor) {
  if (dtype == DType::f32) return visitor(std::type_identity<float>{});
  if (dtype == DType::f64) return visitor(std::type_identity<double>{});
  if (dtype == DType::i64) return visitor(std::type_identity<std::int64_t>{});
  return visitor(std::type_identity<std::uint64_t>{});
}

/// `std::isnan` for any element type. It is false for every integer.
template <class T>
constexpr bool is_nan_element(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

/// Prefetches the first `most` bytes of a row that is chosen by an index. Such a row misses every cache, and the
/// hardware's prefetcher needs many lines to detect it.
inline void prefetch_start(const void* run, std::int64_t bytes, std::int64_t most = 1024) {
  for (std::int64_t offset = 0; offset < bytes && offset < most; offset += 64) {
    __builtin_prefetch(static_cast<const std::byte*>(run) + offset);
  }
}

}  // namespace kiln::detail::cpu
