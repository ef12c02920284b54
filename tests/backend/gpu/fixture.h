// The tests of a GPU run on each one that is present, or on the one that `KILN_TEST_GPU` names. The default device
// stays the CPU, so an operation that forgets its operands' device is caught.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"

namespace kiln::test {

using Moved = std::function<Tensor<dynamic>(const Tensor<dynamic>&)>;

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    gpus = devices();
    gpus.erase(gpus.begin());
    if (const char* only = std::getenv("KILN_TEST_GPU")) gpus = {Device::parse(only)};  // NOLINT(concurrency-mt-unsafe)
    if (gpus.empty()) GTEST_SKIP() << "there is no GPU and no OpenCL device";
    ASSERT_EQ(default_device(), Device::cpu());
  }

  /// `compute` is given the function that puts an operand on the device. Each element may differ by `tolerance` times
  /// its own magnitude, or times its entry in `terms`, if the error scales with those.
  void expect_as_on_cpu(const std::function<AnyTensor(const Moved&)>& compute, double tolerance = 0,
                        const Tensor<dynamic>& terms = {}, Where where = Where::current()) const {
    const AnyTensor expected = compute([](const Tensor<dynamic>& x) { return x; });
    const Tensor<dynamic> values = expected.to(DType::f64).as<dynamic>();
    const Values bounds =
        (abs(terms.has_value() ? terms.expand(values.shape()) : values) * tolerance).to_vector<double>();
    for (const Device gpu : gpus) {
      const AnyTensor actual = compute([&](const Tensor<dynamic>& x) { return x.to(gpu); });
      EXPECT_EQ(actual.device(), gpu);
      expect_type(actual, expected.dtype(), expected.shape(), where);
      expect_within(actual.to(Device::cpu()), values.to_vector<double>(), bounds, where);
    }
  }

  static Tensor<dynamic> drawn(const Shape& shape, std::uint64_t seed = 1) {
    return floats(uniform(element_count(shape), seed), shape);
  }
  static Tensor<dynamic> drawn_whole(const Shape& shape, int low, int high) {
    return floats(whole_numbers(element_count(shape), 2, low, high), shape);
  }

  std::vector<Device> gpus;
};

}  // namespace kiln::test
