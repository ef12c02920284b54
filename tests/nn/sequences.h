// What the tests of attention, transformer and recurrent layers share.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>

#include "kiln/kiln.h"
#include "kiln/nn.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {

inline AnyTensor sequences(const Shape& shape, std::uint64_t seed = 1, DType dtype = DType::f32) {
  return floats(uniform(element_count(shape), seed), shape, dtype);
}

/// Two ways to add up the same terms in f32 differ by less than this share of the largest result.
inline constexpr double reordered_f32 = 64 * f32_epsilon;

/// Each element is within `tolerance` times the largest one expected. That suits sums whose terms are of one size.
inline void expect_alike(const AnyTensor& x, const AnyTensor& expected, double tolerance = reordered_f32,
                         Where where = Where::current()) {
  ASSERT_EQ(x.shape(), expected.shape());
  const Values values = expected.to_vector<double>();
  const auto largest = max(abs(expected.detach())).item<double>();
  ASSERT_GT(largest, 0);
  expect_within(x, values, Values(values.size(), tolerance * largest), where);
}

/// Replaces the parameters by f32 ones with the values that they have now, as after rounding or quantizing.
inline void widen_parameters(detail::MutableModuleRef module) {
  nn::transform(module, [](const std::string& /*name*/, const AnyTensor& x) { return x.to(DType::f32); });
}

/// `run`, which calls `module` and may draw random numbers, has the same result and gradients in a checkpoint.
inline void expect_same_in_checkpoint(detail::ModuleRef module, const std::function<AnyTensor(const AnyTensor&)>& run,
                                      const AnyTensor& input) {
  const AnyTensor x = input.require_grad();
  seed(5);
  const AnyTensor direct = run(x);
  seed(5);
  const AnyTensor replayed = checkpoint(run, x);
  expect_identical(replayed, direct);
  const AnyTensor gradient = sequences(direct.shape(), 9);
  const Gradients expected = backward(direct, gradient);
  const Gradients gradients = backward(replayed, gradient);
  expect_alike(gradients[x], expected[x]);
  for (const auto& [name, leaf] : nn::parameters(module)) expect_alike(gradients[leaf], expected[leaf]);
}

/// `run` gives nearly the same under `Autocast`, in bf16 and quantized as it does in f32 with the same weights.
inline void expect_runs_in_low_precision(detail::MutableModuleRef module,
                                         const std::function<AnyTensor(const AnyTensor&)>& run,
                                         const AnyTensor& input) {
  // A few roundings to 8 bits, of bf16 or of a block of activations.
  const double rounded = 8 * 0x1p-8;
  const AnyTensor x = input.to(DType::bf16).to(DType::f32);
  nn::to(module, DType::bf16);
  const AnyTensor narrow = run(x.to(DType::bf16));
  EXPECT_EQ(narrow.dtype(), DType::bf16);
  const Gradients gradients = backward(narrow, sequences(narrow.shape(), 9, DType::bf16));
  const NamedTensors narrow_leaves = nn::parameters(module);
  const AnyTensor mixed = run(x);

  widen_parameters(module);
  const AnyTensor wide = run(x);
  expect_alike(narrow, wide, rounded);
  expect_alike(mixed, wide);
  const Gradients expected = backward(wide, sequences(wide.shape(), 9, DType::bf16).to(DType::f32));
  expect_alike(gradients[narrow_leaves[0].second], expected[nn::parameters(module)[0].second], rounded);
  {
    const Autocast scope(DType::bf16);
    expect_type(run(x), DType::f32, wide.shape());
    expect_alike(run(x), wide, rounded);
  }

  nn::quantize(module, Scheme::q8_0());
  for (const auto& [name, tensor] : nn::state_dict(module))
    EXPECT_EQ(tensor.dtype() == DType::qfloat, tensor.rank() == 2);
  const AnyTensor leaf = x.require_grad();
  const AnyTensor quantized = run(leaf);
  const AnyTensor through_codes = backward(quantized, sequences(wide.shape(), 9))[leaf];
  widen_parameters(module);
  expect_alike(quantized, run(x), rounded);
  expect_alike(through_codes, backward(run(leaf), sequences(wide.shape(), 9))[leaf], rounded);
}

}  // namespace kiln::test
