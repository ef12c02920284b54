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

  /// `compute` is given the function that puts an operand on the device.
  void expect_as_on_cpu(const std::function<AnyTensor(const Moved&)>& compute, double tolerance = 0) const {
    const AnyTensor expected = compute([](const Tensor<dynamic>& x) { return x; });
    for (const Device gpu : gpus) {
      const AnyTensor actual = compute([&](const Tensor<dynamic>& x) { return x.to(gpu); });
      EXPECT_EQ(actual.device(), gpu);
      EXPECT_EQ(actual.dtype(), expected.dtype());
      EXPECT_NO_THROW(assert_tensor(actual.to(Device::cpu()).to(DType::f64).as<dynamic>())
                          .is_close(expected.to(DType::f64).as<dynamic>(),
                                    {.absolute = tolerance, .relative = tolerance, .equal_nan = true}));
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
