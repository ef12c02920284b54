// What `diff` says of two tensors' elements.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kiln/any_tensor.h"
#include "kiln/tolerance.h"

namespace kiln::command {

struct Mismatch {
  std::int64_t count = 0;
  /// Where the two are furthest apart, among the elements that differ. NaN against a number is furthest of all.
  Indices worst;
  /// The two elements there, and the distance between them.
  std::string first;
  std::string second;
  std::string distance;
};

/// Compares tensors of one shape and kind, in bounded memory. `tolerance` concerns only floats and complex numbers,
/// and is relative to `b`.
std::optional<Mismatch> find_mismatch(const AnyTensor& a, const AnyTensor& b, const Tolerance& tolerance);

}  // namespace kiln::command
