// What Kiln and its peers are asked to do. No library's own types appear here.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace bench {

using Sizes = std::vector<std::int64_t>;

enum class Type : std::uint8_t { f32, f64, f16, bf16, i64, i32, u8 };

/// How random values are spread, given a scale.
enum class Fill : std::uint8_t {
  /// A bell around zero, with that standard deviation.
  bell,
  /// Evenly, from half the scale to one and a half times.
  positive,
  /// Evenly over the whole numbers from zero to below the scale.
  whole,
};

/// A recipe for a tensor, from which each library makes the same one.
struct Operand {
  /// As it is stored, in row-major order.
  Sizes shape;
  Type type = Type::f32;
  Fill fill = Fill::bell;
  float scale = 1;
  /// If there are any, the operand is the view with its axes in this order.
  Sizes axes = {};
  /// The view then takes every `step`th element of its last axis.
  std::int64_t step = 1;
  /// In place of random values.
  std::vector<float> values = {};
};

struct Job {
  /// A key of `Library::operations`.
  std::string operation;
  std::vector<Operand> operands = {};
  /// The axis, stride, window, batch size or count that the operation takes.
  std::int64_t setting = 0;
  /// Whether the last operand is the gradient of the result. The job then goes on to the gradients of all its float
  /// inputs, and the first of them is its result.
  bool gradients = false;
  /// Whether products of f32 operands are to be computed in bf16.
  bool autocast = false;
  /// Of a model's folder or file.
  std::string path = {};
  /// Which of its ways a library takes, where the fastest depends on the machine.
  std::string variant = {};
  int threads = 1;
};

inline std::int64_t size_of(const Sizes& shape) {
  std::int64_t size = 1;
  for (const std::int64_t length : shape) size *= length;
  return size;
}

}  // namespace bench
