// Reading a tensor's elements in bounded memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kiln/any_tensor.h"

namespace kiln::command {

/// Reads a tensor of any size and layout in row-major order, a cache-sized piece at a time. Tensors of one shape are
/// cut at the same positions.
template <class T>
class Pieces {
 public:
  explicit Pieces(const AnyTensor& x) : x_(x.rank() == 0 ? x.unsqueeze(0) : x), axis_(x_.rank() - 1) {
    if (x_.size() == 0) return;
    for (; axis_ > 0 && x_.dim(axis_) <= most / inner_; --axis_) inner_ *= x_.dim(axis_);
  }

  /// The next elements; none at the end.
  std::vector<T> next() {
    if (done_ == x_.size()) return {};
    AnyTensor piece = x_;
    std::int64_t position = done_ / inner_;
    for (int axis = axis_; axis >= 0; --axis) {
      const std::int64_t start = position % x_.dim(axis);
      piece = piece.narrow(axis, start, axis == axis_ ? std::min(most / inner_, x_.dim(axis) - start) : 1);
      position /= x_.dim(axis);
    }
    done_ += piece.size();
    return piece.to_vector<T>();
  }

 private:
  static constexpr std::int64_t most = 1 << 14;

  AnyTensor x_;
  /// A piece is a run along this axis, of whole blocks of `inner_` elements.
  int axis_;
  std::int64_t inner_ = 1;
  std::int64_t done_ = 0;
};

}  // namespace kiln::command
