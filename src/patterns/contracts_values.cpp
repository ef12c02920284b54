// The assertions about a tensor's elements.
//
// `equals` and `is_close` compare in plain C++. No dtype could hold both sides of every comparison exactly (i64 and
// u64), and tests use them to judge the very kernels that they would otherwise run on.
#include <fmt/core.h>

#include <cmath>
#include <complex>
#include <cstdint>
#include <string>
#include <utility>

#include "core/dtype/element_text.h"
#include "core/shape/indices_at.h"
#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/contracts.h"
#include "kiln/reduction.h"
#include "ops/checks.h"
#include "ops/operators.h"
#include "patterns/broken_contract.h"

namespace kiln::detail {
namespace {

/// |a - b|, which is zero only if they are equal, and NaN if either is.
double distance(double a, double b) { return a == b ? 0 : std::abs(a - b); }

using ComplexValue = std::complex<double>;

double distance(ComplexValue a, ComplexValue b) {
  const double across = distance(a.real(), b.real());
  const double up = distance(a.imag(), b.imag());
  return std::isnan(across + up) ? across + up : std::hypot(across, up);
}

template <std::integral A, std::integral B>
double distance(A a, B b) {
  if (std::cmp_less(a, 0) != std::cmp_less(b, 0)) return std::abs(static_cast<double>(a) - static_cast<double>(b));
  const std::uint64_t wrapped = static_cast<std::uint64_t>(a) - static_cast<std::uint64_t>(b);
  return static_cast<double>(std::cmp_less(a, b) ? -wrapped : wrapped);
}

/// The elements of two tensors, of one shape and kind, that are further apart than a tolerance.
class Differences {
 public:
  Differences(const AnyTensor& actual, const AnyTensor& expected, const Tolerance& tolerance)
      : tolerance_(tolerance),
        shape_(actual.shape()),
        actual_dtype_(actual.dtype()),
        expected_dtype_(expected.dtype()) {
    const NoGrad untracked_views;
    scan(actual, expected);
  }

  bool empty() const { return count_ == 0; }

  std::string report() const {
    return fmt::format("{} of {} elements differ; the worst, at {}, is {} instead of {}", count_, position_,
                       to_string(indices_at(worst_.position, shape_)), element_text(worst_.actual, actual_dtype_),
                       element_text(worst_.expected, expected_dtype_));
  }

 private:
  /// This many elements are read at once from each side, which bounds the memory and keeps the copies in cache.
  static constexpr std::int64_t block_size = 8192;

  struct Difference {
    double distance = 0;
    std::int64_t position = 0;
    Scalar actual = {};
    Scalar expected = {};
  };

  /// Visits the elements in row-major order, halving the outermost axis that can be until a block is small enough.
  void scan(const AnyTensor& actual, const AnyTensor& expected) {
    if (actual.size() > block_size) {
      int axis = 0;
      while (actual.dim(axis) == 1) ++axis;
      const std::int64_t half = actual.dim(axis) / 2;
      const std::int64_t rest = actual.dim(axis) - half;
      scan(actual.narrow(axis, 0, half), expected.narrow(axis, 0, half));
      scan(actual.narrow(axis, half, rest), expected.narrow(axis, half, rest));
    } else if (actual.kind() == Float) {
      compare(actual.to_vector<double>(), expected.to_vector<double>());
    } else if (actual.kind() == Complex) {
      compare(actual.to_vector<ComplexValue>(), expected.to_vector<ComplexValue>());
    } else if (actual_dtype_ == DType::u64) {
      compare_integers(actual.to_vector<std::uint64_t>(), expected);
    } else {
      compare_integers(actual.to_vector<std::int64_t>(), expected);
    }
  }

  void compare_integers(const auto& actual, const AnyTensor& expected) {
    if (expected_dtype_ == DType::u64) {
      compare(actual, expected.to_vector<std::uint64_t>());
    } else {
      compare(actual, expected.to_vector<std::int64_t>());
    }
  }

  void compare(const auto& actual, const auto& expected) {
    for (std::size_t i = 0; i < actual.size(); ++i, ++position_) {
      const double apart = distance(actual[i], expected[i]);
      if (apart == 0 || tolerates(apart, magnitude(actual[i]), magnitude(expected[i]))) continue;
      ++count_;
      const bool is_worse = std::isnan(apart) ? !std::isnan(worst_.distance) : apart > worst_.distance;
      if (is_worse) worst_ = {apart, position_, actual[i], expected[i]};
    }
  }

  /// It is NaN if either part is.
  static double magnitude(const Scalar& value) { return distance(value.as<ComplexValue>(), ComplexValue()); }

  /// `actual` and `expected` are magnitudes.
  bool tolerates(double apart, double actual, double expected) const {
    if (std::isnan(actual) && std::isnan(expected)) return tolerance_.equal_nan;
    if (!std::isfinite(actual) || !std::isfinite(expected)) return false;
    return apart <= tolerance_.absolute + (expected == 0 ? 0 : tolerance_.relative * expected);
  }

  Tolerance tolerance_;
  Shape shape_;
  DType actual_dtype_;
  DType expected_dtype_;
  std::int64_t position_ = 0;
  std::int64_t count_ = 0;
  Difference worst_;
};

void check_comparable(const AnyTensor& x, const AnyTensor& expected, const std::source_location& caller) {
  check_dims(x.shape(), expected.shape(), caller);
  if (x.kind() == expected.kind()) return;
  throw_broken_contract(
      fmt::format("Expected tensor to have kind {}, but got {}", to_string(expected.kind()), to_string(x.kind())),
      caller);
}

}  // namespace

void check_finite(const AnyTensor& x, const std::source_location& caller) {
  if (!has_gradients(x.kind())) return;
  const NoGrad untracked_views;
  const AnyTensor offending = !is_finite(x);
  if (!any(offending).item<bool>()) return;

  const Indices first = indices_at(argmax(offending).item<std::int64_t>(), x.shape());
  AnyTensor element = x;
  for (const std::int64_t index : first) element = element.slice(index);
  throw_broken_contract(
      fmt::format("Expected tensor to be finite, but {} of {} elements are not; the first, at {}, is {}",
                  sum(offending).item<std::int64_t>(), x.size(), to_string(first),
                  element_text(scalar_of(element), x.dtype())),
      caller);
}

void check_equal(const AnyTensor& x, const AnyTensor& expected, const std::source_location& caller) {
  check_comparable(x, expected, caller);
  const Differences differences(x, expected, {.absolute = 0, .relative = 0});
  if (differences.empty()) return;
  throw_broken_contract(fmt::format("Expected tensors to be equal, but {}", differences.report()), caller);
}

void check_close(const AnyTensor& x, const AnyTensor& expected, const Tolerance& tolerance,
                 const std::source_location& caller) {
  check_tolerance("is_close", tolerance);
  check_comparable(x, expected, caller);
  const Differences differences(x, expected, tolerance);
  if (differences.empty()) return;
  throw_broken_contract(fmt::format("Expected tensors to be close (absolute {}, relative {}), but {}",
                                    element_text(tolerance.absolute, DType::f64),
                                    element_text(tolerance.relative, DType::f64), differences.report()),
                        caller);
}

}  // namespace kiln::detail
