// The random choices of a program. The seed alone decides them, on any platform.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

#include "fusion/property/tensor_model.h"

namespace kiln::test::model {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : bits_(seed) {}

  /// From `low` to `high`, both included.
  std::int64_t between(std::int64_t low, std::int64_t high);
  int below(int count) { return static_cast<int>(between(0, count - 1)); }
  bool percent(int chance) { return below(100) < chance; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int>(choices.size()))];
  }

  /// Never qfloat.
  DType dtype(Kind kind);
  DType dtype() { return dtype(one_of({Float, Float, Float, Float, Float, Int, Int, Bool})); }

  /// Of about `count` elements, with one long axis somewhere among short ones.
  Shape shape(std::int64_t count);
  /// Another shape of exactly `count` elements.
  Shape factors(std::int64_t count);
  /// One that broadcasts to `shape`.
  Shape part_of(const Shape& shape);
  Axes permutation(int rank);

  /// Mostly small values; in some arrays also ties, extremes, infinities and NaN.
  Array array(DType dtype, const Shape& shape);

 private:
  Cell real(int style);
  Cell whole(int style);

  std::mt19937_64 bits_;
};

/// How many random cases to run in place of `usual`, which `KILN_TEST_SCALE` multiplies: 0.1 suits an emulator, and 100
/// a long search.
int scaled_count(int usual);

/// The parameters under which every qfloat array of `Dice` is exact.
inline constexpr float quantization_scale = 0.03F;
inline constexpr int quantization_zero_point = -7;

}  // namespace kiln::test::model
