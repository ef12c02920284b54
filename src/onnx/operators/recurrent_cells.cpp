#include "onnx/operators/recurrent_cells.h"

#include <algorithm>
#include <utility>

#include "io/common/errors.h"
#include "kiln/activations.h"
#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/joining.h"
#include "kiln/products.h"
#include "kiln/quantization.h"
#include "kiln/trigonometry.h"
#include "onnx/operators/codes.h"
#include "onnx/operators/precision.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

struct NamedGateActivation {
  std::string_view name;
  decltype(GateActivation::function) function;
  /// The defaults of the parameters that it takes.
  std::optional<double> alpha = {};
  std::optional<double> beta = {};
};

constexpr NamedGateActivation named_gate_activations[] = {
    {"Relu", [](const AnyTensor& x, double, double) { return relu(x); }},
    {"Tanh", [](const AnyTensor& x, double, double) { return tanh(x); }},
    {"Sigmoid", [](const AnyTensor& x, double, double) { return sigmoid(x); }},
    {"Affine", [](const AnyTensor& x, double a, double b) { return a * x + b; }, 1, 0},
    {"LeakyRelu", [](const AnyTensor& x, double a, double) { return leaky_relu(x, a); }, 0.01},
    {"ThresholdedRelu", [](const AnyTensor& x, double a, double) { return where(x >= a, x, 0); }, 1},
    {"ScaledTanh", [](const AnyTensor& x, double a, double b) { return a * tanh(b * x); }, 1, 1},
    {"HardSigmoid", [](const AnyTensor& x, double a, double b) { return clamp(a * x + b, 0, 1); }, 0.2, 0.5},
    {"Elu", [](const AnyTensor& x, double a, double) { return elu(x, a); }, 1},
    {"Softsign", [](const AnyTensor& x, double, double) { return softsign(x); }},
    {"Softplus", [](const AnyTensor& x, double, double) { return -log_sigmoid(-x); }},
};

/// Some exporters write the names in lower case.
const NamedGateActivation& gate_activation_named(const std::string& name) {
  const auto lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; };
  for (const NamedGateActivation& known : named_gate_activations) {
    if (std::ranges::equal(known.name, name, {}, lower, lower)) return known;
  }
  fail<ValueError>("the activation {} is unknown", detail::io::in_quotes(name));
}

/// Only an activation that takes a parameter uses up one of those that are given.
double take_gate_parameter(std::span<const float>& given, std::optional<double> otherwise) {
  if (!otherwise || given.empty()) return otherwise.value_or(0);
  return std::exchange(given, given.subspan(1)).front();
}

/// Each step would convert a narrow weight again.
AnyTensor ready_for_steps(const AnyTensor& weight) {
  return weight.dtype() == DType::qfloat ? weight : at_least_f32(weight).eval();
}

}  // namespace

AnyTensor GateActivation::operator()(const AnyTensor& x) const {
  return function(clip ? clamp(x, -*clip, *clip) : x, alpha, beta);
}

std::vector<std::vector<GateActivation>> gate_activations(const Attributes& attributes, CellType type,
                                                          std::size_t directions) {
  const std::size_t each = type == CellType::lstm ? 3 : type == CellType::gru ? 2 : 1;
  const std::span<const std::string> names = attributes.texts("activations");
  // The schema's default for an RNN has two names, whatever the direction is.
  if (!names.empty() && names.size() != each * directions && (type != CellType::rnn || names.size() != 2))
    fail<ValueError>("it names {} activations, and needs {}", names.size(), each * directions);
  std::optional<double> clip;
  if (attributes.has("clip")) clip = attributes.number("clip");
  if (clip && !(*clip > 0)) fail<ValueError>("clip is {}, and must be positive", *clip);

  std::span<const float> alphas = attributes.numbers("activation_alpha");
  std::span<const float> betas = attributes.numbers("activation_beta");
  std::vector<std::vector<GateActivation>> activations(directions);
  for (std::size_t i = 0; i < each * directions; ++i) {
    const char* usual = type != CellType::rnn && i % each == 0 ? "Sigmoid" : "Tanh";
    const std::string name = names.empty() ? usual : names[i];
    const NamedGateActivation& known = gate_activation_named(name);
    // As in ONNX Runtime, the cell of an LSTM is not clipped on its way to the hidden state.
    activations[i / each].push_back({known.function, take_gate_parameter(alphas, known.alpha),
                                     take_gate_parameter(betas, known.beta), i % each == 2 ? std::nullopt : clip});
  }
  return activations;
}

RecurrentStep::RecurrentStep(CellType type, const Attributes& attributes, std::vector<GateActivation> activations,
                             const CellWeights& weights)
    : type_(type),
      size_(weights.recurrence.dim(1)),
      is_linear_before_reset_(attributes.flag("linear_before_reset")),
      couples_gates_(attributes.flag("input_forget")),
      quantizes_operands_(weights.quantizes_operands),
      activations_(std::move(activations)),
      input_weight_(weights.input),
      recurrence_weight_(ready_for_steps(weights.recurrence)) {
  if (weights.peepholes.has_value()) peepholes_ = unbind(at_least_f32(weights.peepholes).reshape({3, size_}).eval());
  if (!weights.biases.has_value()) return;
  const AnyTensor both = at_least_f32(weights.biases).reshape({2, gate_count(type) * size_}).eval();
  input_bias_ = is_linear_before_reset_ ? both.slice(0) : both.slice(0) + both.slice(1);
  if (is_linear_before_reset_) recurrence_bias_ = both.slice(1);
}

AnyTensor RecurrentStep::product(const AnyTensor& x, const AnyTensor& weight, const AnyTensor& bias) const {
  if (!quantizes_operands_) return linear(x, weight, bias);
  const DynamicCodes found = dynamic_codes(x);
  const FloatActivations unrounded;
  return linear(compact_values_of_codes(found.codes, found.scale, found.zero_point), weight, bias);
}

AnyTensor RecurrentStep::project(const AnyTensor& x) const { return product(x, input_weight_, input_bias_); }

CellState RecurrentStep::next(const AnyTensor& from_input, const CellState& state) const {
  if (type_ == CellType::gru) return {next_in_gru(from_input, state.hidden)};
  const AnyTensor gates = product(state.hidden, recurrence_weight_, {}) + from_input;
  if (type_ == CellType::rnn) return {activations_[0](gates)};
  return next_in_lstm(gates.eval(), state.cell);
}

/// The gates are the update gate, the reset gate and the candidate.
AnyTensor RecurrentStep::next_in_gru(const AnyTensor& from_input, const AnyTensor& hidden) const {
  const AnyTensor weight = is_linear_before_reset_ ? recurrence_weight_ : recurrence_weight_.narrow(0, 0, 2 * size_);
  const AnyTensor from_hidden = linear(hidden, weight, recurrence_bias_).eval();
  const AnyTensor update = activations_[0](gate(from_input, 0) + gate(from_hidden, 0));
  const AnyTensor reset = activations_[0](gate(from_input, 1) + gate(from_hidden, 1));
  const AnyTensor kept = is_linear_before_reset_
                             ? reset * gate(from_hidden, 2)
                             : linear(reset * hidden, recurrence_weight_.narrow(0, 2 * size_, size_));
  const AnyTensor candidate = activations_[1](kept + gate(from_input, 2));
  return candidate + update * (hidden - candidate);
}

/// The gates are the input, output and forget gates, which have peepholes, and the candidate.
CellState RecurrentStep::next_in_lstm(const AnyTensor& gates, const AnyTensor& cell) const {
  const auto opening = [&](std::size_t index, const AnyTensor& seen) {
    const AnyTensor total = gate(gates, static_cast<std::int64_t>(index));
    return activations_[0](peepholes_.empty() ? total : total + peepholes_[index] * seen);
  };
  const AnyTensor input = opening(0, cell);
  const AnyTensor forget = couples_gates_ ? 1 - input : opening(2, cell);
  const AnyTensor next_cell = forget * cell + input * activations_[1](gate(gates, 3));
  return {opening(1, next_cell) * activations_[2](next_cell), next_cell};
}

}  // namespace kiln::onnx
