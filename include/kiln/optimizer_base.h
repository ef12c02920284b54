/// \file
/// What all optimizers share, and the class from which to derive another.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/autodiff.h"
#include "kiln/named_tensors.h"

namespace kiln {

/// A list of tensors, which have names if it was made from `NamedTensors`.
class ParameterList : public std::vector<AnyTensor> {
 public:
  using std::vector<AnyTensor>::vector;
  ParameterList() = default;
  template <std::convertible_to<std::vector<AnyTensor>> List>
  ParameterList(const List& tensors) : std::vector<AnyTensor>(tensors) {}
  template <std::same_as<NamedTensors> Named>
  ParameterList(const Named& tensors) : is_named_(true) {
    for (const auto& [name, tensor] : tensors) {
      names_.push_back(name);
      push_back(tensor);
    }
  }

  bool is_named() const { return is_named_; }
  /// The name of a tensor, or else its index.
  std::string name(std::size_t index) const { return index < names_.size() ? names_[index] : std::to_string(index); }

 private:
  bool is_named_ = false;
  std::vector<std::string> names_;
};

/// What an optimizer keeps for one parameter from step to step, such as "exp_avg".
using ParameterState = std::map<std::string, AnyTensor>;

/// What the tensors of a `ParameterStep` are.
enum class RuleInputs : std::uint8_t {
  /// Copies, which the rule may write to and keep.
  copied,
  /// The leaf, the gradient and the buffers themselves, which is faster for small leaves. The rule only computes new
  /// tensors from them, as with `x = x + y` and not `x += y`.
  shared,
};

/// One step of one parameter, as an optimizer's rule sees it. By default the tensors are copies.
struct ParameterStep {
  /// The parameter's name, or else its index.
  std::string_view name = {};
  /// The parameter's steps with this one, so 1 at first.
  std::int64_t count = 0;
  /// These two are in f32, or in f64 for an f64 parameter. A `Complex` parameter is seen as `as_real` gives it.
  AnyTensor weights = {};
  AnyTensor gradient = {};
  /// The rule gives the entries their new values, which keep their shapes and dtypes.
  ParameterState state = {};
};

/// Updates a list of leaves in place. For an f16 or bf16 leaf the state is in f32 and includes a master copy of the
/// weights, so that steps too small for the leaf's dtype add up. An element that is written between steps goes on from
/// its new value.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Takes one step for each leaf that has a gradient, and skips the others, such as those that are frozen. Throws
  /// `GradientError`, and changes nothing, if one of those others has been replaced, as by `w = ...` or `nn::to`. After
  /// any other error, each leaf and its state have taken the whole step or none of it.
  void step(const Gradients& gradients);

  /// The rate of a leaf is this times the `rate_scale` of its group.
  double learning_rate() const { return learning_rate_; }
  /// Throws `ValueError` unless `rate` is finite and not negative.
  void set_learning_rate(double rate);

  /// Adds leaves, which get the optimizer's own options. Either all its leaves have names or none has. Throws
  /// `GradientError` for a tensor that is not a leaf, and `ValueError` for a leaf or a name that is there twice.
  void add_parameters(const ParameterList& parameters);

  /// Independent copies of all that steps change, with `prefix` before each name. They are "learning_rate", and for a
  /// leaf with the name or index `p`, "p.step" and, after its first step, its buffers such as "p.exp_avg", with
  /// "p.master_weights" if it is f16 or bf16. If the leaves have names, there is also "keyed_by_name".
  [[nodiscard]] std::map<std::string, AnyTensor> state(const std::string& prefix = "") const;

  /// Goes on from the `state` of an optimizer with the same options and groups, and leaves of the same shapes and
  /// dtypes. It is a map, `NamedTensors` or a `TensorFile`, of which only the names that begin with `prefix` are read.
  /// Leaves are matched by name if the state has names, and otherwise by index. Throws `ValueError` for a missing or
  /// unknown name, `ShapeError` or `TypeError`, and then changes nothing. Without its "p.master_weights", a leaf goes
  /// on from its own values.
  template <class State = std::map<std::string, AnyTensor>>
  void set_state(const State& state, const std::string& prefix = "") {
    restore(detail::entries_under(state, prefix), prefix);
  }

 private:
  template <class Options>
  friend class OptimizerWith;

  struct Settings {
    /// The `Options` of `OptimizerWith`.
    std::shared_ptr<const void> options;
    double rate_scale = 1;
  };

  struct Progress {
    std::int64_t steps = 0;
    /// Empty before the first step.
    ParameterState buffers = {};
    /// The f32 values that the last step rounded into an f16 or bf16 leaf.
    AnyTensor master_weights = {};
  };

  struct Parameter {
    std::string name;
    std::shared_ptr<const AnyTensor> leaf;
    Settings settings;
    Progress progress = {};
  };

  using SettingsChange = std::function<Settings(const Settings&)>;

  Optimizer(std::string name, std::shared_ptr<const void> options, double learning_rate, RuleInputs inputs);
  Optimizer(const Optimizer&) = default;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(const Optimizer&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  virtual void run_check(const Parameter& parameter) const = 0;
  virtual ParameterState run_initial_state(const AnyTensor& weights, const Settings& settings) const = 0;
  virtual AnyTensor run_update(ParameterStep& step, const Settings& settings) const = 0;

  /// How a message refers to a leaf.
  std::string describe(std::size_t index) const;
  void add_first_parameters(const ParameterList& parameters);
  std::vector<std::size_t> indices_of(const char* operation, const ParameterList& leaves) const;
  /// Changes all leaves, and the settings for those added later, if `leaves` is null.
  void change_settings(const ParameterList* leaves, const SettingsChange& change);
  void check_rate_unchanged(double before, double after) const;
  void check_in_use(std::size_t index) const;
  ParameterState initial_buffers(const Parameter& parameter) const;
  void define_step(std::size_t index, const Gradients& gradients, ParameterState& scratch);
  void restore(std::map<std::string, AnyTensor> state, const std::string& prefix);

  std::string name_;
  double learning_rate_ = 0;
  RuleInputs inputs_;
  Settings defaults_;
  bool is_named_ = false;
  std::vector<Parameter> parameters_;
};

/// An optimizer whose leaves each have `Options`, a struct with a `learning_rate`. To write a new optimizer, derive
/// from this and override `update`, and `initial_state` if it keeps any.
template <class Options>
class OptimizerWith : public Optimizer {
 public:
  /// The settings of a leaf. Its `learning_rate` is the optimizer's times `rate_scale`, and cannot be set here.
  struct Group : Options {
    double rate_scale = 1;
  };

  /// Gives some of the optimizer's leaves settings of their own. `change` takes the `Group&` of each, so what it leaves
  /// alone stays as it was, and groups may overlap. If it throws, as it does with `ValueError` for another leaf or a
  /// setting out of range, it has changed nothing.
  void set_group(const ParameterList& leaves, const std::function<void(Group&)>& change) { regroup(&leaves, change); }

  /// The same for all leaves, as for a schedule of the momentum.
  void set_options(const std::function<void(Group&)>& change) { regroup(nullptr, change); }

  /// Throws `ValueError` for a tensor that is not one of the optimizer's leaves.
  [[nodiscard]] Group group_of(const AnyTensor& leaf) const {
    return in_effect(parameters_[indices_of("group_of", {leaf}).front()].settings);
  }

 protected:
  /// Throws for options, or a leaf, that the optimizer cannot work with.
  using Check = void (*)(const Options& options, const std::string& name, const AnyTensor& leaf);

  /// `name` begins the error messages. `check` is called whenever a leaf is added or its options change.
  OptimizerWith(std::string name, const ParameterList& parameters, const Options& options, Check check = nullptr,
                RuleInputs inputs = RuleInputs::copied)
      : Optimizer(std::move(name), std::make_shared<Options>(options), options.learning_rate, inputs), check_(check) {
    add_first_parameters(parameters);
  }

  /// The state of a parameter before its first step, of any shapes and dtypes. A name has no dot, and is neither "step"
  /// nor "master_weights". It is also called to learn those shapes, so it should have no side effects.
  virtual ParameterState initial_state(const AnyTensor& /*weights*/, const Options& /*options*/) const { return {}; }

  /// Returns the new weights, and updates `step.state`. `options` are those of the parameter's group, with its current
  /// `learning_rate`. It runs in a `NoGrad` scope.
  virtual AnyTensor update(ParameterStep& step, const Options& options) const = 0;

 private:
  Group in_effect(const Settings& settings) const {
    Group group{*static_cast<const Options*>(settings.options.get()), settings.rate_scale};
    group.learning_rate = static_cast<decltype(group.learning_rate)>(learning_rate() * settings.rate_scale);
    return group;
  }

  void regroup(const ParameterList* leaves, const std::function<void(Group&)>& change) {
    change_settings(leaves, [&](const Settings& settings) {
      Group group = in_effect(settings);
      const double rate = group.learning_rate;
      change(group);
      check_rate_unchanged(rate, group.learning_rate);
      return Settings{std::make_shared<Options>(static_cast<const Options&>(group)), group.rate_scale};
    });
  }

  void run_check(const Parameter& parameter) const final {
    if (check_ != nullptr) check_(in_effect(parameter.settings), parameter.name, *parameter.leaf);
  }
  ParameterState run_initial_state(const AnyTensor& weights, const Settings& settings) const final {
    return initial_state(weights, in_effect(settings));
  }
  AnyTensor run_update(ParameterStep& step, const Settings& settings) const final {
    return update(step, in_effect(settings));
  }

  Check check_;
};

}  // namespace kiln
