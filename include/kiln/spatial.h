/// \file
/// A setting with one value for each spatial axis of an image or signal.
#pragma once

#include <cstdint>

#include "kiln/shape.h"

namespace kiln {

/// `N` integers, given one by one or once for all: `.stride = {2, 1}`, `.stride = 2`.
template <int N>
class Spatial {
 public:
  template <detail::Integer... Values>
    requires(sizeof...(Values) > 0)
  constexpr Spatial(const Values&... values) : values_{detail::Size(values)...} {
    static_assert(sizeof...(Values) == 1 || sizeof...(Values) == N,
                  "kiln: give one value for all spatial axes, or one for each");
    while (values_.rank() < N) values_.push_back(values_[0]);
  }

  constexpr std::int64_t operator[](int axis) const { return values_[axis]; }
  constexpr const Shape& values() const { return values_; }

 private:
  Shape values_;
};

}  // namespace kiln
