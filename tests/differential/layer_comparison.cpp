#include "differential/layer_comparison.h"

#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <cstddef>
#include <map>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "kiln/interop/aten.h"
#include "kiln/nn/parameters.h"
#include "kiln/nn/state_dict.h"
#include "kiln/reduction.h"
#include "support/expect.h"

namespace kiln::differential {
namespace {

/// All that one call has given, by a description.
using Observations = std::map<std::string, at::Tensor>;

/// An element is a sum of terms of about the size of the largest in its tensor, and so may be off by this many machine
/// epsilons of that. The deepest layers here take a few dozen such sums in turn.
constexpr double layer_epsilons = 128;

AnyTensor copy_to_kiln(const at::Tensor& x) { return from_aten(x.detach().clone()).clone(); }

at::Tensor copy_to_aten(const AnyTensor& x) { return to_aten(x.detach()).to(at::kDouble, false, true); }

/// The weights of a result in the loss, which are exact in f32.
at::Tensor cotangent_for(const at::Tensor& result) {
  return at::sin(at::arange(result.numel(), at::kFloat) * 1.7 + 0.3).reshape(result.sizes()).to(at::kDouble);
}

/// Moves each parameter and statistic off its initial ones or zeros, which would hide mistakes, and makes it f64.
NamedTensors perturbed_state(const TorchModule& module) {
  NamedTensors state;
  for (const NamedAtens* list : {&module.parameters, &module.buffers}) {
    for (const auto& [name, tensor] : *list) {
      if (tensor.is_floating_point())
        tensor.set_data((tensor.detach() + at::rand_like(tensor) * 0.5 - 0.25).to(at::kDouble));
      state.emplace_back(name, copy_to_kiln(tensor));
    }
  }
  return state;
}

Observations observe_libtorch(const TorchModule& module, const std::function<AtenList(const AtenList&)>& call,
                              AtenList inputs) {
  NamedAtens leaves = module.parameters;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].is_floating_point()) continue;
    inputs[i] = inputs[i].to(at::kDouble).requires_grad_();
    leaves.emplace_back("input " + std::to_string(i), inputs[i]);
  }
  Observations seen;
  at::Tensor loss = at::zeros({}, at::kDouble);
  for (const at::Tensor& result : call(inputs)) {
    seen.emplace("result " + std::to_string(seen.size()), result.detach());
    loss = loss + (result * cotangent_for(result)).sum();
  }
  AtenList tracked;
  for (const auto& [name, leaf] : leaves) tracked.push_back(leaf);
  const AtenList gradients = torch::autograd::grad({loss}, tracked);
  for (std::size_t i = 0; i < leaves.size(); ++i) seen.emplace("gradient of " + leaves[i].first, gradients[i]);
  for (const auto& [name, buffer] : module.buffers) seen.emplace(name, buffer.to(at::kDouble, false, true));
  return seen;
}

Observations observe_kiln(detail::ModuleRef module, const std::function<KilnList(const KilnList&)>& call,
                          const AtenList& given, DType dtype) {
  NamedTensors leaves = nn::parameters(module);
  KilnList inputs;
  for (const at::Tensor& input : given) {
    inputs.push_back(copy_to_kiln(input));
    if (!input.is_floating_point()) continue;
    inputs.back() = inputs.back().to(dtype).require_grad();
    leaves.emplace_back("input " + std::to_string(inputs.size() - 1), inputs.back());
  }
  Observations seen;
  AnyTensor loss = zeros(Shape{}, {.dtype = dtype});
  for (const AnyTensor& result : call(inputs)) {
    EXPECT_EQ(result.dtype(), dtype);
    const at::Tensor values = copy_to_aten(result);
    seen.emplace("result " + std::to_string(seen.size()), values);
    loss = loss + sum(result * copy_to_kiln(cotangent_for(values)).to(dtype));
  }
  const Gradients gradients = backward(loss);
  for (const auto& [name, leaf] : leaves) seen.emplace("gradient of " + name, copy_to_aten(gradients[leaf]));
  for (const auto& [name, tensor] : nn::state_dict(module)) {
    if (!seen.contains("gradient of " + name)) seen.emplace(name, copy_to_aten(tensor));
  }
  return seen;
}

void expect_same_observations(const Observations& actual, const Observations& expected, DType dtype) {
  EXPECT_EQ(actual.size(), expected.size());
  const double epsilon = dtype == DType::f64 ? test::f64_epsilon : test::f32_epsilon;
  for (const auto& [name, theirs] : expected) {
    ASSERT_TRUE(actual.contains(name)) << name;
    const at::Tensor& ours = actual.at(name);
    ASSERT_EQ(ours.sizes(), theirs.sizes()) << name;
    EXPECT_LE((ours - theirs).abs().max().item<double>(), layer_epsilons * epsilon * theirs.abs().max().item<double>())
        << name << " in " << to_string(dtype);
  }
}

/// The bounds are about five standard errors of the difference between two samples.
void expect_same_distribution(const at::Tensor& ours, const at::Tensor& theirs) {
  ASSERT_EQ(ours.sizes(), theirs.sizes());
  if (theirs.min().equal(theirs.max())) {
    EXPECT_TRUE(ours.equal(theirs));
    return;
  }
  const auto count = static_cast<double>(theirs.numel());
  ASSERT_GE(count, 256) << "too few values to tell";
  const auto deviation = theirs.std().item<double>();
  EXPECT_NEAR(ours.mean().item<double>(), theirs.mean().item<double>(), 7 * deviation / std::sqrt(count));
  const auto bound = theirs.abs().max().item<double>();
  const bool is_uniform = bound < 2 * deviation;
  EXPECT_NEAR(ours.std().item<double>(), deviation, (is_uniform ? 3.2 : 5) * deviation / std::sqrt(count));
  if (is_uniform) {
    EXPECT_NEAR(ours.abs().max().item<double>(), bound, (14 / count + test::f32_epsilon) * bound);
  } else {
    EXPECT_GT(ours.abs().max().item<double>(), 2 * deviation);
  }
}

}  // namespace

void compare_layers(detail::MutableModuleRef ours, const std::function<KilnList(const KilnList&)>& call_ours,
                    const TorchModule& theirs, const std::function<AtenList(const AtenList&)>& call_theirs,
                    const AtenList& inputs, std::source_location where) {
  const testing::ScopedTrace caller(where.file_name(), static_cast<int>(where.line()), "compared here");
  const NamedTensors state = perturbed_state(theirs);
  std::vector<Observations> expected;
  for (const bool training : theirs.modes) {
    theirs.set_training(training);
    expected.push_back(observe_libtorch(theirs, call_theirs, inputs));
  }
  for (const DType dtype : {DType::f64, DType::f32}) {
    nn::to(ours, dtype);
    nn::load_state_dict(ours, state);
    for (std::size_t call = 0; call < expected.size(); ++call) {
      SCOPED_TRACE("call " + std::to_string(call));
      nn::set_training(ours, theirs.modes[call]);
      expect_same_observations(observe_kiln(ours, call_ours, inputs, dtype), expected[call], dtype);
    }
  }
}

void compare_initial_values(detail::ModuleRef ours, const TorchModule& theirs, std::source_location where) {
  const testing::ScopedTrace caller(where.file_name(), static_cast<int>(where.line()), "compared here");
  Observations expected(theirs.parameters.begin(), theirs.parameters.end());
  expected.insert(theirs.buffers.begin(), theirs.buffers.end());
  const NamedTensors state = nn::state_dict(ours);
  EXPECT_EQ(state.size(), expected.size());
  for (const auto& [name, tensor] : state) {
    SCOPED_TRACE(name);
    ASSERT_TRUE(expected.contains(name));
    EXPECT_EQ(detail::aten_dtype(tensor.dtype()), expected.at(name).scalar_type());
    expect_same_distribution(copy_to_aten(tensor), expected.at(name).detach().to(at::kDouble));
  }
}

}  // namespace kiln::differential
