// Calls the two expressions of a line, Kiln's and libtorch's, with the inputs of a trial.
#include "differential/sides.h"

#include <torch/csrc/autograd/autograd.h>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/interop/aten.h"
#include "kiln/reduction.h"

namespace kiln::differential {
namespace {

/// Calls `expression` with each input under the name that its role and position give it.
template <class Values, class Indices, class Mask, class Result>
std::vector<Result> call_by_role(Expression<Values, Indices, Mask, Result> expression, const Problem& problem,
                                 const std::vector<Result>& inputs) {
  const auto assign = []<class Target, class Source>(Target& target, const Source& input) {
    if constexpr (std::same_as<Target, Source>) {
      target = input;
    } else {
      target = input.template as<dynamic, Target::kind()>();
    }
  };
  std::array<Values, 5> v;
  std::array<Indices, 2> i;
  std::array<Mask, 1> m;
  std::array<std::size_t, 3> taken = {};
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    const Input::Role role = problem.samples[k].input->role;
    const std::size_t position = taken.at(static_cast<std::size_t>(role))++;
    if (role == Input::Role::values) assign(v.at(position), inputs[k]);
    if (role == Input::Role::indices) assign(i.at(position), inputs[k]);
    if (role == Input::Role::mask) assign(m.at(position), inputs[k]);
  }
  return expression(v[0], v[1], v[2], v[3], v[4], i[0], i[1], m[0]);
}

/// Zeros for a leaf that the outputs do not depend on.
std::vector<at::Tensor> aten_gradients(const std::vector<at::Tensor>& outputs, const std::vector<at::Tensor>& weights,
                                       const std::vector<at::Tensor>& leaves, bool differentiable) {
  const auto tracked = [](const at::Tensor& x) { return x.defined() && x.requires_grad(); };
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> seeds;
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    if (!tracked(outputs[k])) continue;
    roots.push_back(outputs[k]);
    seeds.push_back(weights[k].to(outputs[k].scalar_type()));
  }
  std::vector<at::Tensor> wanted;
  std::ranges::copy_if(leaves, std::back_inserter(wanted), tracked);
  std::vector<at::Tensor> found(wanted.size());
  if (!roots.empty()) {
    found = torch::autograd::grad(roots, wanted, seeds, differentiable, differentiable, /*allow_unused=*/true);
  }
  std::vector<at::Tensor> gradients(leaves.size());
  for (std::size_t k = 0, next = 0; k < leaves.size(); ++k) {
    if (!tracked(leaves[k])) continue;
    const at::Tensor& gradient = found[next++];
    gradients[k] = gradient.defined() ? gradient : at::zeros_like(leaves[k]);
  }
  return gradients;
}

/// `sum(output * weight)`, by a way that gives the output's rule a gradient in this layout.
Tensor<0> weighted_sum(const AnyTensor& output, const AnyTensor& weight, Arrangement layout) {
  const auto x = output.as<dynamic>();
  const auto w = weight.as<dynamic>();
  if (x.rank() > 0 && layout == Arrangement::flipped) return sum(x.flip(-1) * w.flip(-1));
  if (x.rank() > 1 && layout == Arrangement::permuted) return sum(x.movedim(0, -1) * w.movedim(0, -1));
  // The cotangents of such a trial do not vary along the first axis.
  if (x.size() > 0 && x.rank() > 0 && layout == Arrangement::broadcast) return sum(sum(x, 0) * w.slice(0));
  return sum(x * w);
}

std::vector<AnyTensor> kiln_gradients(const std::vector<AnyTensor>& outputs, const std::vector<AnyTensor>& weights,
                                      const std::vector<AnyTensor>& leaves, bool differentiable, Arrangement layout) {
  Tensor<0> loss = scalar(0.0, {.dtype = DType::f64});
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    if (weights[k].has_value() && outputs[k].requires_grad())
      loss = loss + weighted_sum(outputs[k], weights[k], layout);
  }
  const Gradients found = loss.requires_grad() ? backward(loss, {.differentiable = differentiable}) : Gradients();
  std::vector<AnyTensor> gradients(leaves.size());
  for (std::size_t k = 0; k < leaves.size(); ++k) {
    if (!leaves[k].has_value() || !leaves[k].requires_grad()) continue;
    gradients[k] = found.contains(leaves[k]) ? found[leaves[k]] : zeros_like(leaves[k].as<dynamic>());
  }
  return gradients;
}

/// Kiln's copy of each of `weights` that is defined, in the dtype of its output.
std::vector<AnyTensor> kiln_weights(const std::vector<at::Tensor>& weights, const std::vector<AnyTensor>& outputs,
                                    bool tracked) {
  std::vector<AnyTensor> copies(weights.size());
  for (std::size_t k = 0; k < weights.size(); ++k) {
    if (!weights[k].defined()) continue;
    copies[k] = kiln_copy(weights[k], outputs.at(k).dtype());
    if (tracked) copies[k] = copies[k].require_grad();
  }
  return copies;
}

}  // namespace

bool is_differentiated(const Sample& sample) { return kind_of(sample.dtype) == Float && !sample.input->is_constant; }

at::ScalarType reference_dtype(DType dtype) {
  if (kind_of(dtype) == Float) return at::kDouble;
  return dtype >= DType::u16 && dtype <= DType::u64 ? at::kLong : detail::aten_dtype(dtype);
}

Answers<at::Tensor> ask_aten(const Problem& problem, int order, at::ScalarType dtype) {
  std::vector<at::Tensor> leaves;
  std::vector<at::Tensor> inputs;
  for (const Sample& sample : problem.samples) {
    leaves.push_back(sample.input->role == Input::Role::values ? sample.stored.to(dtype).detach() : sample.stored);
    if (order > 0 && is_differentiated(sample)) leaves.back().requires_grad_();
    inputs.push_back(sample.viewed(leaves.back()));
  }
  Answers<at::Tensor> answers;
  answers[0] = call_by_role(problem.line->aten, problem, inputs);
  if (order > 0) {
    std::vector<at::Tensor> cotangents = problem.cotangents;
    for (at::Tensor& cotangent : cotangents) {
      if (cotangent.defined()) cotangent = cotangent.detach().requires_grad_(order > 1);
    }
    answers[1] = aten_gradients(answers[0], cotangents, leaves, order > 1);
    leaves.insert(leaves.end(), cotangents.begin(), cotangents.end());
  }
  try {
    if (order > 1) answers[2] = aten_gradients(answers[1], problem.directions, leaves, false);
  } catch (const std::exception& error) {
    if (std::string_view(error.what()).find("not implemented") == std::string_view::npos) throw;
  }
  for (std::vector<at::Tensor>& list : answers) {
    for (at::Tensor& answer : list) answer = answer.defined() ? answer.detach() : answer;
  }
  return answers;
}

std::vector<AnyTensor> call_kiln(const Problem& problem, const std::vector<AnyTensor>& inputs) {
  const KilnExpressions& expressions = problem.line->kiln;
  const Kind kind = kind_of(problem.trial.dtype);
  if (kind == Float) return call_by_role(expressions.on_float, problem, inputs);
  return kind == Int ? call_by_role(expressions.on_int, problem, inputs)
                     : call_by_role(expressions.on_bool, problem, inputs);
}

Answers<AnyTensor> differentiate_kiln(const Problem& problem, int order) {
  std::vector<AnyTensor> leaves;
  std::vector<AnyTensor> inputs;
  for (const Sample& sample : problem.samples) {
    const AnyTensor copy = kiln_copy(sample.stored, sample.dtype);
    leaves.push_back(is_differentiated(sample) ? copy.require_grad() : copy);
    inputs.push_back(sample.viewed(leaves.back()));
  }
  Answers<AnyTensor> answers;
  answers[0] = call_kiln(problem, inputs);
  const std::vector<AnyTensor> cotangents = kiln_weights(problem.cotangents, answers[0], order > 1);
  answers[1] = kiln_gradients(answers[0], cotangents, leaves, order > 1, problem.trial.arrangement);
  if (order > 1) {
    leaves.insert(leaves.end(), cotangents.begin(), cotangents.end());
    answers[2] = kiln_gradients(answers[1], kiln_weights(problem.directions, answers[1], false), leaves, false,
                                Arrangement::contiguous);
  }
  return answers;
}

}  // namespace kiln::differential
