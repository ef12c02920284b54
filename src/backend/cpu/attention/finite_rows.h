// Keeps infinities and NaNs at masked positions out of attention's products, where a weight of zero would turn them
// into NaN.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "backend/cpu/attention/attention_tiles.h"

namespace kiln::detail::cpu {

/// A copy of some rows in which infinities and NaNs are replaced by zeros. A product with the copy has the same bits as
/// if the masked positions had held any finite numbers.
template <class T>
class FiniteRows {
 public:
  /// Copies `count` rows of `size` contiguous elements. The rows must outlive this object.
  FiniteRows(const AttentionTiles<T>& tiles, const StridedMatrix<T>& rows, std::int64_t count, std::int64_t size)
      : tiles_(tiles),
        rows_(rows),
        count_(count),
        size_(size),
        stride_(tiles.round_to_vectors(size)),
        copy_(count * stride_),
        pairs_(tiles.room_for_pairs(count, stride_)) {
    tiles.loops.copy_rows(rows.first, rows.row_stride, count, size, copy_.data());
    std::transform(copy_.data(), copy_.data() + count * stride_, copy_.data(),
                   [&](T x) { return is_kept(x) ? x : T{0}; });
  }

  /// The copy, whose rows are padded to whole vectors.
  StridedMatrix<T> matrix() const { return {copy_.data(), stride_}; }

  /// The copy as an operand of a product that sums its rows.
  StridedMatrix<T> paired_rows() const { return tiles_.paired_rows(matrix(), count_, stride_, pairs_.data(), stride_); }

  /// Adds back the visible terms that the copy left out of `count` weighted sums of its rows. Element `i` of sum `s` is
  /// at `s * sum_stride + i * stride`. Each element that was zeroed is multiplied by `weights` at (row, s) and added,
  /// if `is_visible(row, s)`.
  template <class IsVisible>
  void add_visible(const StridedMatrix<T>& weights, std::int64_t count, T* sums, std::int64_t sum_stride,
                   std::int64_t stride, const IsVisible& is_visible) const {
    for (std::int64_t row = 0; row < count_; ++row) {
      const T* elements = rows_.first + row * rows_.row_stride;
      if (tiles_.are_finite({elements, 0}, 1, size_)) continue;
      for (std::int64_t s = 0; s < count; ++s) {
        if (!is_visible(row, s)) continue;
        const T weight = weights.first[row * weights.row_stride + s * weights.column_stride];
        for (std::int64_t i = 0; i < size_; ++i) {
          if (!is_kept(elements[i])) sums[s * sum_stride + i * stride] += weight * elements[i];
        }
      }
    }
  }

 private:
  bool is_kept(T x) const { return std::abs(x) < tiles_.overflow; }

  const AttentionTiles<T>& tiles_;
  StridedMatrix<T> rows_;
  std::int64_t count_;
  std::int64_t size_;
  std::int64_t stride_;
  Scratch<T> copy_;
  Scratch<T> pairs_;
};

}  // namespace kiln::detail::cpu
