// A thread's rounding direction, flushing of subnormals and traps change no result.
#include <gtest/gtest.h>

#include <cfenv>
#include <functional>
#include <string>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

void flush_subnormals() {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040U);
#elif defined(__aarch64__)
  asm volatile("msr fpcr, %0" : : "r"(std::uint64_t{1} << 24));
#endif
}

/// What this thread's own arithmetic gives, which shows its mode.
std::vector<float> own_arithmetic() {
  const volatile float three = 3;
  const volatile float smallest_normal = 0x1p-126F;
  return {1 / three, -1 / three, smallest_normal / three * 0x1p100F};
}

/// `make` and the evaluation of its result each run in every other mode, and must give the bits of the default.
void expect_the_same_in_every_mode(const std::function<AnyTensor()>& make, Where where = Where::current()) {
  const AnyTensor expected = make().eval();
  const std::vector<std::function<void()>> modes = {[] { std::fesetround(FE_UPWARD); },
                                                    [] { std::fesetround(FE_DOWNWARD); },
                                                    [] { std::fesetround(FE_TOWARDZERO); }, flush_subnormals};
  for (const auto& enter : modes) {
    const AnyTensor made_before = make();
    enter();
    const std::vector<float> before = own_arithmetic();
    const AnyTensor evaluated_inside = make().eval();
    const AnyTensor evaluated_after = make();
    made_before.eval();
    const std::vector<float> after = own_arithmetic();
    std::fesetenv(FE_DFL_ENV);
    EXPECT_EQ(after, before);
    EXPECT_NE(after, own_arithmetic());
    for (const AnyTensor& x : {made_before, evaluated_inside, evaluated_after}) expect_identical(x, expected, where);
  }
}

TEST(FloatingPointMode, ChangesNoElementWiseResultOfAnySize) {
  const ThreadCount several(3);
  for (const std::int64_t n : lengths) {
    for (const DType dtype : float_dtypes) {
      const auto x = floats(repeated({1, -2, 0x1p-126, 0x1p-140, 0.3}, n), {-1}, dtype);
      expect_the_same_in_every_mode([&] { return x / 3; });
      expect_the_same_in_every_mode([&] { return exp(x * 0.7).to(DType::f16); });
      expect_the_same_in_every_mode([&] { return round(x * 2.5) + full_like(x, 1e-40); });
    }
  }
}

TEST(FloatingPointMode, ChangesNoResultOfOtherKernels) {
  const ThreadCount several(3);
  const auto x = floats(uniform(std::int64_t{96} * 256, 1), {96, 256});
  const auto tiny = (x * 0x1p-130).eval();
  const auto image = x.reshape({2, 16, 32, 24});
  const auto heads = x.reshape({1, 2, 256, 48});
  for (const auto& values : {x, tiny}) {
    expect_the_same_in_every_mode([&] { return matmul(values, x.transpose()) + 0.1; });
    expect_the_same_in_every_mode([&] { return mean(values, 0); });
    expect_the_same_in_every_mode([&] { return cumsum(values, 1); });
    expect_the_same_in_every_mode([&] { return argsort(values); });
    expect_the_same_in_every_mode([&] { return softmax(values, 1); });
    expect_the_same_in_every_mode([&] { return layer_norm(values); });
    expect_the_same_in_every_mode([&] { return scalar(values(3, 4)); });
  }
  expect_the_same_in_every_mode([&] { return conv2d(image, x.flatten().narrow(0, 0, 2304).reshape({16, 16, 3, 3})); });
  expect_the_same_in_every_mode([&] { return attention(heads, heads, heads); });
  expect_the_same_in_every_mode([&] { return linear(x, quantize(x, Scheme::q4_0())); });
  expect_the_same_in_every_mode([&] { return dequantize(quantize(x, Scheme::int8_affine())); });
  expect_the_same_in_every_mode([] {
    Generator generator(1);
    return randn({deferred_length}, {.generator = &generator});
  });
}

constexpr TensorOptions f64_options = {.dtype = DType::f64};

TEST(FloatingPointMode, ChangesNoShape) {
  expect_the_same_in_every_mode([] { return arange(0.0, 2.1, 0.3, f64_options); });
  expect_the_same_in_every_mode([] { return interpolate(counting({1, 1, 10, 10}).as<4>(), {.scale_factor = 0.7}); });
}

TEST(FloatingPointMode, ChangesNoNumberThatAnOperationDerivesFromItsSettings) {
  using Doubles = Tensor<dynamic>;
  const Doubles values = floats(uniform(std::int64_t{7} * 12, 1), {7, 12}, DType::f64);
  const Doubles channels = ones({12}, f64_options);
  const std::vector<std::function<Doubles(const Doubles&)>> operations = {
      [](const Doubles& x) { return x * linspace(0, 1, 12, f64_options); },
      [](const Doubles& x) { return celu(x, 0.3) + softplus(x, {.beta = 0.3}); },
      [](const Doubles& x) { return lerp(x, square(x), -0.9); },
      [](const Doubles& x) { return norm(x, 1, {.p = 3}); },
      [](const Doubles& x) { return var(x, 1, {.correction = 0.1}); },
      [](const Doubles& x) { return stddev(x, 1, {.correction = 0.1}); },
      [](const Doubles& x) { return cov(x, {.correction = 0.1}); },
      [](const Doubles& x) { return cross_entropy(x, arange(7), {.label_smoothing = 0.1}); },
      [](const Doubles& x) { return attention(x, x, x); },
      [&](const Doubles& x) { return x * batch_norm(x, channels, channels, {.training = true}).running_variance; },
      [](const Doubles& x) {
        Generator generator(1);
        return dropout(x, 0.1, {.generator = &generator});
      },
  };
  for (const auto& operation : operations) {
    expect_the_same_in_every_mode([&] { return operation(values); });
    expect_the_same_in_every_mode([&] {
      const auto leaf = values.require_grad();
      return backward(sum(operation(leaf)))[leaf];
    });
  }
  expect_the_same_in_every_mode([&] { return dequantize(quantize(values * 1e-39, Scheme::int8_affine())); });
}

TEST(FloatingPointMode, ChangesNoStepOfTraining) {
  const auto start = floats(uniform(100, 1), {100}, DType::f64);
  expect_the_same_in_every_mode([&] {
    const auto w = start.require_grad();
    AdamW optimizer({w});
    for (int step = 0; step < 5; ++step) {
      Gradients gradients = backward(sum(w * w));
      clip_grad_norm(gradients, 0.1, {.norm_type = 3});
      optimizer.step(gradients);
    }
    return w.detach();
  });
}

TEST(FloatingPointMode, ChangesNoText) {
  const auto x = floats({1e-40, 0.1});
  const std::string expected = to_string(x);
  flush_subnormals();
  const std::string text = to_string(x);
  std::fesetenv(FE_DFL_ENV);
  EXPECT_EQ(text, expected);
}

}  // namespace
}  // namespace kiln::test
