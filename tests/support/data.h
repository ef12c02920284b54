// Inputs for tests, made without the operations under test.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "fusion/limits.h"
#include "kiln/tensor.h"
#include "support/expect.h"

namespace kiln::test {

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// An odd length whose operations are deferred and reach the vector loop.
inline constexpr std::int64_t deferred_length = 2 * detail::tiny_elements + 3;

/// One length for each way that an operation runs: at once, deferred, and on several threads.
inline constexpr std::array<std::int64_t, 3> lengths = {5, deferred_length, 131'101};

inline constexpr std::array float_dtypes = {DType::f32, DType::f64, DType::f16, DType::bf16};
inline constexpr std::array int_dtypes = {DType::i64, DType::i32, DType::i16, DType::i8,
                                          DType::u8,  DType::u16, DType::u32, DType::u64};

/// `start`, `start + step`, ...
Values sequence(std::int64_t count, double start = 0, double step = 1);

/// `pattern`, over and over.
Values repeated(const Values& pattern, std::int64_t times);

/// Uniform in [low, high), and exact in f32. The seed alone decides them, on any platform.
Values uniform(std::int64_t count, std::uint64_t seed, double low = -1, double high = 1);

/// Whole numbers in [low, high].
Values whole_numbers(std::int64_t count, std::uint64_t seed, int low, int high);

/// An evaluated tensor that holds `values`. One size may be -1.
Tensor<dynamic> floats(const Values& values, const Shape& shape = {-1}, DType dtype = DType::f32);
Tensor<dynamic, Int> ints(const Values& values, const Shape& shape = {-1}, DType dtype = DType::i64);

/// 0, 1, 2, ... in the given shape.
Tensor<dynamic> counting(const Shape& shape, DType dtype = DType::f32);

/// Steps `index` to the next position of `shape` in row-major order. False after the last.
bool advance(Indices& index, const Shape& shape);

}  // namespace kiln::test
