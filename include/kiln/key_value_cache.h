/// \file
/// The keys and values of the tokens so far, for decoding with `attention`.
#pragma once

#include <cstdint>
#include <memory>

#include "kiln/scheme.h"
#include "kiln/tensor.h"

namespace kiln {

namespace detail {

struct KeyValueRows;

}  // namespace detail

/// The keys and values of one layer. Appending a token takes amortized constant time.
///
/// A copy is independent, and is free until both sides have appended. What `keys()` and `values()` return is
/// independent too: it keeps its elements whatever happens to the cache later.
class KeyValueCache {
 public:
  /// An empty cache of `default_dtype()`.
  KeyValueCache() = default;
  /// Throws `TypeError` unless the dtype is a plain `Float` one.
  explicit KeyValueCache(DType dtype);
  /// Throws `ValueError` unless the scheme is `Scheme::q8_0()`.
  explicit KeyValueCache(const Scheme& scheme);

  /// Adds keys [..., key heads, new, size] and values [..., key heads, new, value size], rounded to the cache's type.
  /// The first call fixes the device and all the other sizes. If it throws, the cache is as it was.
  ///
  /// Throws `ShapeError` for other sizes, `GradientError` for a tracked tensor, and `ValueError` for a finite number
  /// that is too large for the cache's type. Q8_0 needs sizes that are multiples of 32, and holds no infinity or NaN.
  void append(const AnyTensor& keys, const AnyTensor& values);

  /// The number of positions that it holds.
  [[nodiscard]] std::int64_t length() const { return rows_ != nullptr ? length_ : 0; }

  /// Forgets all but the first `count` positions. Throws `ValueError` unless that is from 0 to `length()`.
  void truncate(std::int64_t count);

  /// Makes room for `count` positions in all, so that appending up to them moves nothing.
  void reserve(std::int64_t count);

  /// [..., key heads, length, size] in the cache's type, without a copy. Throws `ValueError` before the first `append`.
  [[nodiscard]] Tensor<dynamic> keys() const;
  [[nodiscard]] Tensor<dynamic> values() const;

 private:
  /// `DType::qfloat` stands for Q8_0.
  DType dtype_ = default_dtype();
  std::int64_t length_ = 0;
  std::int64_t reserved_ = 0;
  std::shared_ptr<detail::KeyValueRows> rows_;
};

}  // namespace kiln
