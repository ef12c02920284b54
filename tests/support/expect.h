// Assertions about tensors and errors. They are plain functions, which compile far faster than GoogleTest's macros,
// and report the caller's line.
#pragma once

#include <exception>
#include <source_location>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "kiln/any_tensor.h"

namespace kiln::test {

using Values = std::vector<double>;
using Where = std::source_location;

/// The elements in row-major order are exactly `expected`; NaN equals NaN. Write f32 constants as `0.1F`.
void expect_values(const AnyTensor& x, const Values& expected, Where where = Where::current());

/// As `expect_values`, and the shape too.
void expect_tensor(const AnyTensor& x, const Shape& shape, const Values& expected, Where where = Where::current());

/// There are elements, and each is exactly `expected`.
void expect_all(const AnyTensor& x, double expected, Where where = Where::current());

/// The spacing of the numbers from 1 to 2. An error of one ULP is at most this share of a normal number.
inline constexpr double f32_epsilon = 0x1p-23;
inline constexpr double f64_epsilon = 0x1p-52;

/// Each element is within `tolerance * abs(expected)`, so an expected zero, infinity or NaN must be exact.
void expect_near(const AnyTensor& x, const Values& expected, double tolerance, Where where = Where::current());

/// Each element is within its own absolute bound. This is for errors that do not scale with the result, such as that of
/// a sum whose terms cancel. Derive the bounds from the method.
void expect_within(const AnyTensor& x, const Values& expected, const Values& bounds, Where where = Where::current());

void expect_type(const AnyTensor& x, DType dtype, const Shape& shape, Where where = Where::current());

/// Equal shape, dtype and bits, so that 0.0 and -0.0 differ; but NaN equals any NaN.
void expect_identical(const AnyTensor& x, const AnyTensor& expected, Where where = Where::current());

/// The work of `EXPECT_ERROR`. `error` is null if nothing was thrown.
void check_error(const std::exception* error, const std::type_info& type, const char* type_name, std::string_view text,
                 Where where = Where::current());

}  // namespace kiln::test

/// The expression throws exactly `Type`, not a child of it, with a message that contains `text`.
#define EXPECT_ERROR(Type, text, ...)                                \
  do {                                                               \
    try {                                                            \
      static_cast<void>(__VA_ARGS__);                                \
      ::kiln::test::check_error(nullptr, typeid(Type), #Type, text); \
    } catch (const std::exception& thrown) {                         \
      ::kiln::test::check_error(&thrown, typeid(Type), #Type, text); \
    }                                                                \
  } while (false)
