#include "fusion/property/recording.h"

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "kiln/error.h"

namespace kiln::test::model {

void Recording::run(const std::string& text, const Action& action) {
  steps_.push_back({text, action});
  steps_begun_ = steps_.size();
  action(variables_);
}

int Recording::bind(const std::string& text, const Expression& expression, DType dtype, const Shape& shape) {
  const int name = next_name_++;
  run(fmt::format("t{} = {}  // {} {}", name, text, to_string(dtype), to_string(shape)), [=](Variables& v) {
    v.tensors.emplace(name, expression(v));
    require_type(v[name], dtype, shape);
  });
  variables_[name].eval();
  return name;
}

int Recording::define(const std::string& text, const Expression& expression, Array expected) {
  const int name = bind(text, expression, expected.dtype, expected.shape);
  require_identical(cells_of(variables_[name]), cells_of(expected), expected.dtype);
  arrays_.emplace(name, std::move(expected));
  return name;
}

int Recording::compute(const std::string& text, const Expression& expression, const Result& expected) {
  const int name = bind(text, expression, expected.dtype, expected.shape);
  Cells found = cells_of(variables_[name]);
  require_admitted(found, expected);
  arrays_.emplace(name, array_of(expected.dtype, expected.shape, std::move(found)));
  return name;
}

void Recording::write(const std::string& text, const Action& action, int target, const Result& expected) {
  run(text, action);
  const Cells found = cells_of(variables_[target].eval());
  require_admitted(found, expected);
  model::write(arrays_.at(target), found);
}

void Recording::refuse(const std::string& text, const Action& action) {
  run(text + "  // throws", [action](Variables& v) {
    try {
      action(v);
    } catch (const ValueError&) {
      return;
    }
    throw std::runtime_error("no ValueError was thrown");
  });
}

void Recording::read(int name) {
  const Array& x = arrays_.at(name);
  run(fmt::format("read t{}", name), [name, expected = cells_of(x), dtype = x.dtype](Variables& v) {
    require_identical(cells_of(v[name]), expected, dtype);
  });
}

void Recording::drop(int name) {
  run(fmt::format("drop t{}", name), [name](Variables& v) { v.tensors.erase(name); });
  arrays_.erase(name);
}

void Recording::replay() {
  Variables variables;
  steps_begun_ = 0;
  while (steps_begun_ < steps_.size()) steps_[steps_begun_++].action(variables);
}

std::string Recording::listing() const {
  std::string text;
  for (std::size_t i = 0; i < steps_begun_; ++i) text += "  " + steps_[i].text + "\n";
  return text;
}

}  // namespace kiln::test::model
