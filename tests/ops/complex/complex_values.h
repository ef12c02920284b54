// What the tests of complex operations share.
#pragma once

#include <gtest/gtest.h>

#include <complex>
#include <vector>

#include "kiln/kiln.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {

using Z = std::complex<double>;
using Zs = std::vector<Z>;

/// Normal values, which depend only on the shape and `seed`.
inline AnyTensor complex_noise(const Shape& shape, std::uint64_t seed = 1, DType dtype = DType::c128) {
  Generator generator(seed);
  return randn<Complex>(shape, {.dtype = dtype, .generator = &generator});
}

/// The parts in row-major order are exactly those of `expected`; NaN equals NaN.
inline void expect_complex(const AnyTensor& z, const Zs& expected, Where where = Where::current()) {
  expect_identical(z.flatten().to(DType::c128) + 0, to_tensor(expected) + 0, where);
}

/// Each element is within `tolerance` times the largest magnitude in `expected`, as sums whose terms cancel are.
inline void expect_complex_near(const AnyTensor& z, const AnyTensor& expected, double tolerance = 16 * f64_epsilon,
                                Where where = Where::current()) {
  expect_type(z, expected.dtype(), expected.shape(), where);
  const std::size_t count = static_cast<std::size_t>(z.size());
  expect_within(abs(z - expected), Values(count, 0), Values(count, tolerance * max(abs(expected)).item<double>()),
                where);
}

}  // namespace kiln::test
