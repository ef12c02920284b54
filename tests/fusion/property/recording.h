// A program as it is being written. Each step runs at once on the model and on the engine, which is made to evaluate
// it, and the two must agree. Where the model leaves slack it adopts the engine's bits, so that a replay without
// those evaluations can be held to every bit.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "fusion/property/tensor_model.h"

namespace kiln::test::model {

/// The variables of a running program.
struct Variables {
  std::map<int, AnyTensor> tensors;
  /// Memory that the program reaches behind the engine's back: open buffers, and the memory that its tensors borrow.
  std::map<int, std::shared_ptr<float>> pointers;

  const AnyTensor& operator[](int name) const { return tensors.at(name); }
};

using Action = std::function<void(Variables&)>;
using Expression = std::function<AnyTensor(Variables&)>;

class Recording {
 public:
  /// The live tensors by name, in order of age.
  const std::map<int, Array>& arrays() const { return arrays_; }
  const Array& operator[](int name) const { return arrays_.at(name); }

  /// Each of these defines a tensor and returns its name.
  int define(const std::string& text, const Expression& expression, Array expected);
  int compute(const std::string& text, const Expression& expression, const Result& expected);

  /// A write after which `target` holds `expected`.
  void write(const std::string& text, const Action& action, int target, const Result& expected);
  /// A step that must throw `ValueError`.
  void refuse(const std::string& text, const Action& action);
  void read(int name);
  void drop(int name);
  /// Any other step.
  void run(const std::string& text, const Action& action);

  /// Runs all steps again, evaluating only what they read. Throws at the first difference.
  void replay();

  /// The steps up to the one that ran last.
  std::string listing() const;

 private:
  struct Step {
    std::string text;
    Action action;
  };

  int bind(const std::string& text, const Expression& expression, DType dtype, const Shape& shape);

  std::vector<Step> steps_;
  std::size_t steps_begun_ = 0;
  std::map<int, Array> arrays_;
  Variables variables_;
  int next_name_ = 0;
};

}  // namespace kiln::test::model
