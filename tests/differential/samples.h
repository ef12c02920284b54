// Drawing the inputs of a trial, and laying them out in memory.
#pragma once

#include <optional>

#include "differential/harness.h"
#include "differential/trials.h"

namespace kiln::differential {

/// One input, as a view of a row-major tensor. Gradients are taken with respect to that tensor, since a leaf is always
/// row-major.
struct Sample {
  /// The input as each library sees it, given that library's copy of `stored`.
  AnyTensor viewed(const AnyTensor& copy) const;
  at::Tensor viewed(const at::Tensor& copy) const;

  const Input* input = nullptr;
  /// In f64, i64 or bool, with values that `dtype` holds exactly.
  at::Tensor stored = {};
  DType dtype = DType::f32;
  Shape shape = {};
  Arrangement arrangement = Arrangement::contiguous;
  /// The order of the axes, or those that are flipped.
  std::vector<std::int64_t> axes = {};
};

Shape shape_at(const Input& input, std::int64_t size);

/// Nothing if the input cannot be had at this size, as with 1,000 distinct bytes.
std::optional<Sample> draw(const Input& input, const Trial& trial, std::int64_t size, at::Generator& generator);

/// In f64, from `low` to `high`.
at::Tensor draw_uniform(at::IntArrayRef sizes, double low, double high, at::Generator& generator);

/// `x` rounded or wrapped to `dtype`, and given in its own.
at::Tensor rounded_to(const at::Tensor& x, DType dtype);

/// A copy in Kiln's own memory.
AnyTensor kiln_copy(const at::Tensor& x, DType dtype);

}  // namespace kiln::differential
