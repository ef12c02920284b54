#include "support/expect.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iomanip>

#include "kiln/complex.h"

namespace kiln::test {
namespace {

#define FAIL_AT(where) ADD_FAILURE_AT((where).file_name(), static_cast<int>((where).line()))

/// `matches` takes the element that was found, the expected one, and their index.
template <class T, class Matches>
void compare(const std::vector<T>& found, const std::vector<T>& expected, const Where& where, Matches matches) {
  if (found.size() != expected.size()) {
    FAIL_AT(where) << "expected " << expected.size() << " elements, found " << found.size();
    return;
  }
  constexpr int most_shown = 6;
  testing::Message shown;
  int wrong = 0;
  const T* a = found.data();
  const T* b = expected.data();
  for (std::size_t i = 0, count = found.size(); i < count; ++i) {
    if (matches(a[i], b[i], i) || wrong++ >= most_shown) continue;
    shown << std::setprecision(17) << "\n  element " << i << " is " << a[i] << ", expected " << b[i];
  }
  if (wrong > 0) FAIL_AT(where) << wrong << " of " << found.size() << " elements differ:" << shown;
}

bool same_value(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

void expect_shape(const AnyTensor& x, const Shape& shape, const Where& where) {
  if (x.shape() != shape) FAIL_AT(where) << "the shape is " << x.shape() << ", expected " << shape;
}

}  // namespace

void expect_values(const AnyTensor& x, const Values& expected, Where where) {
  compare(x.to_vector<double>(), expected, where, [](double a, double b, std::size_t) { return same_value(a, b); });
}

void expect_tensor(const AnyTensor& x, const Shape& shape, const Values& expected, Where where) {
  expect_shape(x, shape, where);
  expect_values(x, expected, where);
}

void expect_all(const AnyTensor& x, double expected, Where where) {
  expect_values(x, Values(static_cast<std::size_t>(std::max<std::int64_t>(x.size(), 1)), expected), where);
}

void expect_near(const AnyTensor& x, const Values& expected, double tolerance, Where where) {
  Values bounds = expected;
  for (double& bound : bounds) bound = tolerance * std::abs(bound);
  expect_within(x, expected, bounds, where);
}

void expect_within(const AnyTensor& x, const Values& expected, const Values& bounds, Where where) {
  if (bounds.size() != expected.size()) {
    FAIL_AT(where) << "there are " << bounds.size() << " bounds for " << expected.size() << " expected elements";
    return;
  }
  compare(x.to_vector<double>(), expected, where, [&](double a, double b, std::size_t i) {
    return same_value(a, b) || (std::isfinite(b) && std::abs(a - b) <= bounds[i]);
  });
}

void expect_type(const AnyTensor& x, DType dtype, const Shape& shape, Where where) {
  if (x.dtype() != dtype) FAIL_AT(where) << "the dtype is " << x.dtype() << ", expected " << dtype;
  expect_shape(x, shape, where);
}

void expect_identical(const AnyTensor& x, const AnyTensor& expected, Where where) {
  expect_type(x, expected.dtype(), expected.shape(), where);
  if (expected.kind() == Complex) {
    expect_identical(as_real(x.flatten()), as_real(expected.flatten()), where);
  } else if (expected.kind() == Float) {
    compare(x.to_vector<double>(), expected.to_vector<double>(), where, [](double a, double b, std::size_t) {
      return a == b ? std::signbit(a) == std::signbit(b) : same_value(a, b);
    });
  } else {
    compare(x.to_vector<std::int64_t>(), expected.to_vector<std::int64_t>(), where,
            [](std::int64_t a, std::int64_t b, std::size_t) { return a == b; });
  }
}

void check_error(const std::exception* error, const std::type_info& type, const char* type_name, std::string_view text,
                 Where where) {
  if (error == nullptr) {
    FAIL_AT(where) << "expected " << type_name << ", but nothing was thrown";
  } else if (typeid(*error) != type) {
    FAIL_AT(where) << "expected " << type_name << ", but got " << typeid(*error).name() << ": " << error->what();
  } else if (std::string_view(error->what()).find(text) == std::string_view::npos) {
    FAIL_AT(where) << "the message lacks \"" << text << "\": " << error->what();
  }
}

}  // namespace kiln::test
