// One step of an RNN, a GRU or an LSTM, with the activations that its node names.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "onnx/graph/attributes.h"

namespace kiln::onnx {

struct GateActivation {
  AnyTensor operator()(const AnyTensor& x) const;

  AnyTensor (*function)(const AnyTensor& x, double alpha, double beta);
  double alpha;
  double beta;
  /// The bound on the magnitude of its input.
  std::optional<double> clip;
};

enum class CellType : std::uint8_t { rnn, gru, lstm };

constexpr std::int64_t gate_count(CellType type) { return type == CellType::lstm ? 4 : type == CellType::gru ? 3 : 1; }

/// The activations of each direction. Throws `ValueError` for an unknown one, or for the wrong number of them.
std::vector<std::vector<GateActivation>> gate_activations(const Attributes& attributes, CellType type,
                                                          std::size_t directions);

/// Each is [batch, hidden]. Only an LSTM has a cell.
struct CellState {
  AnyTensor hidden;
  AnyTensor cell = {};
};

/// The tensors of one direction. The biases and the peepholes may have no value.
struct CellWeights {
  AnyTensor input;
  AnyTensor recurrence;
  AnyTensor biases;
  AnyTensor peepholes;
  /// Whether what the two weights multiply is first rounded to bytes, as by DynamicQuantizeLinear. Only for an LSTM.
  bool quantizes_operands;
};

class RecurrentStep {
 public:
  RecurrentStep(CellType type, const Attributes& attributes, std::vector<GateActivation> activations,
                const CellWeights& weights);

  /// What the gates take from the input, for any number of steps at once.
  AnyTensor project(const AnyTensor& x) const;
  CellState next(const AnyTensor& from_input, const CellState& state) const;

 private:
  AnyTensor gate(const AnyTensor& gates, std::int64_t index) const { return gates.narrow(1, index * size_, size_); }
  AnyTensor product(const AnyTensor& x, const AnyTensor& weight, const AnyTensor& bias) const;
  AnyTensor next_in_gru(const AnyTensor& from_input, const AnyTensor& hidden) const;
  CellState next_in_lstm(const AnyTensor& gates, const AnyTensor& cell) const;

  CellType type_;
  std::int64_t size_;
  bool is_linear_before_reset_;
  bool couples_gates_;
  bool quantizes_operands_;
  std::vector<GateActivation> activations_;
  AnyTensor input_weight_;
  AnyTensor input_bias_;
  AnyTensor recurrence_weight_;
  /// It has a value only where the reset gate scales a part of it. Otherwise it is in `input_bias_`.
  AnyTensor recurrence_bias_;
  std::vector<AnyTensor> peepholes_;
};

}  // namespace kiln::onnx
