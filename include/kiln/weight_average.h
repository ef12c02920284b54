/// \file
/// A running average of a model's weights: exponential (EMA), or equal as in stochastic weight averaging (SWA).
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "kiln/detail/named_only.h"
#include "kiln/named_tensors.h"
#include "kiln/optimizer_base.h"

namespace kiln {

/// The settings of `WeightAverage`.
struct WeightAverageOptions {
  detail::NamedOnly named = {};
  /// The share of the old average in the new one, from 0 to 1.
  double decay = 0.999;
  /// After `n` updates the decay is at most `(1 + n) / (10 + n)`, so that the first weights are soon forgotten.
  bool warmup = false;
  /// All updates count the same, and the two settings above are not used.
  bool equal = false;
  /// Where the averages are kept. The default is beside each tensor.
  std::optional<Device> device = {};
};

/// Averages the tensors that it is shown, such as `nn::state_dict(net)`, and holds none of them. The averages are in
/// f32, or in the dtype of an f64 or complex tensor. Of a tensor that is quantized, `Int` or `Bool`, it keeps the
/// latest value.
class WeightAverage {
 public:
  /// The averages are these values until the first update, which replaces them. Throws `ValueError` for a setting out
  /// of range, or a name that is there twice.
  explicit WeightAverage(const ParameterList& tensors, const WeightAverageOptions& options = {});

  /// Takes in new values of the same tensors, which are matched by name, or by index if they have none. Throws
  /// `ValueError` for a missing or unknown name, `ShapeError` or `TypeError`. If it throws, it has changed nothing.
  void update(const ParameterList& tensors);

  std::int64_t updates() const { return updates_; }

  /// Independent copies of the averages, in the constructor's order, as `nn::load_state_dict` and `save` take them.
  [[nodiscard]] NamedTensors weights() const;

  /// Independent copies of "updates", and of "p.average" for each tensor `p`, with `prefix` before each name.
  [[nodiscard]] std::map<std::string, AnyTensor> state(const std::string& prefix = "") const;

  /// Goes on from the `state` of an average of the same tensors. The arguments and errors are those of
  /// `Optimizer::set_state`.
  template <class State = std::map<std::string, AnyTensor>>
  void set_state(const State& state, const std::string& prefix = "") {
    restore(detail::entries_under(state, prefix), prefix);
  }

 private:
  void restore(std::map<std::string, AnyTensor> state, const std::string& prefix);

  WeightAverageOptions options_;
  NamedTensors averages_;
  std::int64_t updates_ = 0;
};

}  // namespace kiln
