/// \file
/// Recurrent layers, and their cells, which take one step. The formulas and the order of the gates are PyTorch's.
///
/// All weights and biases start uniform within `1 / sqrt(hidden)` of zero. With f16 or bf16 weights, the state stays in
/// f32 from the first step of a call to its last.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "kiln/nn/dropout.h"
#include "kiln/nn/module.h"
#include "kiln/nn/sequence.h"

namespace kiln {
namespace nn {

enum class Nonlinearity : std::uint8_t { tanh, relu };

/// The optional settings of `GRU`.
struct GRUOptions {
  detail::NamedOnly named = {};
  std::int64_t num_layers = 1;
  bool bias = true;
  BatchFirst batch_first = {};
  /// For the output of each layer but the last, while training.
  double dropout = 0;
  /// Each layer also runs from the end, and joins the features of both directions.
  bool bidirectional = false;
};

/// Those of `RNN`.
struct RNNOptions {
  detail::NamedOnly named = {};
  std::int64_t num_layers = 1;
  Nonlinearity nonlinearity = Nonlinearity::tanh;
  bool bias = true;
  BatchFirst batch_first = {};
  double dropout = 0;
  bool bidirectional = false;
};

/// Those of `LSTM`.
struct LSTMOptions {
  detail::NamedOnly named = {};
  std::int64_t num_layers = 1;
  bool bias = true;
  BatchFirst batch_first = {};
  double dropout = 0;
  bool bidirectional = false;
  /// Unless it is 0, each step projects its hidden state to this smaller size.
  std::int64_t proj_size = 0;
};

/// Those of `LSTMCell` and `GRUCell`.
struct CellOptions {
  detail::NamedOnly named = {};
  bool bias = true;
};

/// Those of `RNNCell`.
struct RNNCellOptions {
  detail::NamedOnly named = {};
  bool bias = true;
  Nonlinearity nonlinearity = Nonlinearity::tanh;
};

/// The optional inputs of an `RNN` or a `GRU`.
struct RecurrentInputs {
  detail::NamedOnly named = {};
  /// The initial state, as [layers * directions, batch, hidden] whatever `batch_first` is. One sequence has no batch
  /// axis. The default is zeros.
  AnyTensor hidden = {};
  /// `Int` [batch] in any order, or [1] for one sequence. What follows a sequence's length is padding: it has no
  /// effect, even if it is NaN, and its output is zeros.
  AnyTensor lengths = {};
};

/// Those of an `LSTM`, whose `hidden` and `cell` come together or not at all.
struct LSTMInputs {
  detail::NamedOnly named = {};
  AnyTensor hidden = {};
  AnyTensor cell = {};
  AnyTensor lengths = {};
};

template <int Rank, Kind K = Float>
struct RecurrentResult {
  /// The last layer's hidden states, laid out as the input, with directions * hidden features.
  Tensor<Rank, K> output;
  /// The state after each sequence's last step, in the shape of the initial one.
  Tensor<Rank, K> hidden;
};

template <int Rank, Kind K = Float>
struct LSTMResult {
  Tensor<Rank, K> output;
  Tensor<Rank, K> hidden;
  Tensor<Rank, K> cell;
};

template <int Rank, Kind K = Float>
struct LSTMState {
  Tensor<Rank, K> hidden;
  Tensor<Rank, K> cell;
};

/// The tensors of a cell, or of one direction of one layer. An RNN has one gate, a GRU three and an LSTM four.
struct RecurrentWeights {
  /// [gates * hidden, in].
  Tensor<2> weight_ih = {};
  /// [gates * hidden, hidden], or [gates * hidden, proj_size].
  Tensor<2> weight_hh = {};
  /// [gates * hidden], or no value.
  Tensor<1> bias_ih = {};
  Tensor<1> bias_hh = {};
  /// [proj_size, hidden], or no value.
  Tensor<2> weight_hr = {};
  NoCopy no_copy = {};

  /// `suffix` goes after each name.
  void visit_members(Visitor& visitor, const std::string& suffix = "");
};

}  // namespace nn

namespace detail {

enum class CellKind : std::uint8_t { tanh, relu, lstm, gru };

/// `cell` has a value only for an LSTM.
using RecurrentState = nn::LSTMState<dynamic, dynamic_kind>;

/// What the three cells share.
class RecurrentCell : public nn::RecurrentWeights {
 protected:
  RecurrentCell(CellKind kind, std::int64_t in, std::int64_t hidden, bool bias);

  template <int Rank, Kind K>
  auto next(const Tensor<Rank, K>& x, const RecurrentState& state) const {
    KILN_REQUIRE_RANK(name(), x, 1, 2, "a recurrent cell needs an input [batch, in] or [in]");
    return forward(float_operand(name(), x), state);
  }

 private:
  const char* name() const;
  RecurrentState forward(const AnyTensor& x, const RecurrentState& state) const;

  CellKind kind_;
};

/// What the three layers share.
class RecurrentLayers {
 public:
  void visit_members(nn::Visitor& visitor);

  /// For each layer, the forward direction and then any reverse one. Their names end in "_l0", "_l0_reverse", "_l1"...
  std::vector<nn::RecurrentWeights> weights;

 protected:
  RecurrentLayers(CellKind kind, std::int64_t in, std::int64_t hidden, const nn::LSTMOptions& options);

  template <int Rank, Kind K>
  auto run(const Tensor<Rank, K>& x, const nn::LSTMInputs& inputs) const {
    return forward(sequence_operand(name(), x), inputs);
  }

 private:
  const char* name() const;
  nn::LSTMResult<dynamic, dynamic_kind> forward(const AnyTensor& x, const nn::LSTMInputs& inputs) const;

  CellKind kind_;
  std::int64_t directions_;
  nn::BatchFirst batch_first_;
  nn::Dropout dropout_;
};

/// The calls of a cell and of a layer whose state is one tensor.
class SingleStateCell : public RecurrentCell {
 public:
  /// The next state. Without `hidden`, it starts from zeros.
  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x, const AnyTensor& hidden = {}) const {
    return typed<Rank, K>(next(x, {hidden, {}}).hidden);
  }

 protected:
  using RecurrentCell::RecurrentCell;
};

class SingleStateLayers : public RecurrentLayers {
 public:
  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x, const nn::RecurrentInputs& inputs = {}) const {
    auto result = run(x, {.hidden = inputs.hidden, .lengths = inputs.lengths});
    return nn::RecurrentResult<Rank, K>{typed<Rank, K>(std::move(result.output)),
                                        typed<Rank, K>(std::move(result.hidden))};
  }

 protected:
  using RecurrentLayers::RecurrentLayers;
};

}  // namespace detail

namespace nn {

/// An Elman network: `auto [output, hidden] = rnn(x)`.
class RNN : public detail::SingleStateLayers {
 public:
  RNN(detail::Size in, detail::Size hidden, const RNNOptions& options = {});
};

/// Gated recurrent units, with the gates reset, update and new: `auto [output, hidden] = gru(x)`.
class GRU : public detail::SingleStateLayers {
 public:
  GRU(detail::Size in, detail::Size hidden, const GRUOptions& options = {});
};

/// Long short-term memory, with the gates input, forget, cell and output: `auto [output, hidden, cell] = lstm(x)`.
class LSTM : public detail::RecurrentLayers {
 public:
  LSTM(detail::Size in, detail::Size hidden, const LSTMOptions& options = {});

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x, const LSTMInputs& inputs = {}) const {
    auto [output, hidden, cell] = run(x, inputs);
    return LSTMResult<Rank, K>{detail::typed<Rank, K>(std::move(output)), detail::typed<Rank, K>(std::move(hidden)),
                               detail::typed<Rank, K>(std::move(cell))};
  }
};

/// `hidden = cell(x, hidden)`, of [batch, in] and [batch, hidden], or of both without the batch axis.
class RNNCell : public detail::SingleStateCell {
 public:
  RNNCell(detail::Size in, detail::Size hidden, const RNNCellOptions& options = {});
};

class GRUCell : public detail::SingleStateCell {
 public:
  GRUCell(detail::Size in, detail::Size hidden, const CellOptions& options = {});
};

class LSTMCell : public detail::RecurrentCell {
 public:
  LSTMCell(detail::Size in, detail::Size hidden, const CellOptions& options = {});

  /// `state = cell(x, state)`. A state with no values is zeros.
  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x, const LSTMState<Rank, K>& state = {}) const {
    auto [hidden, cell] = next(x, {state.hidden, state.cell});
    return LSTMState<Rank, K>{detail::typed<Rank, K>(std::move(hidden)), detail::typed<Rank, K>(std::move(cell))};
  }
};

}  // namespace nn
}  // namespace kiln
