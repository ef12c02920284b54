#include "optim/state_reader.h"

#include <utility>

#include "core/fail.h"
#include "kiln/creation.h"

namespace kiln::detail {

AnyTensor number_entry(double value) { return scalar(value, {.dtype = DType::f64, .device = Device::cpu()}); }

AnyTensor count_entry(std::int64_t value) { return scalar(value, {.device = Device::cpu()}); }

StateReader::StateReader(std::string operation, std::map<std::string, AnyTensor> state, std::string prefix)
    : operation_(std::move(operation)), unread_(std::move(state)), prefix_(std::move(prefix)) {}

std::string StateReader::describe(const std::string& name) const {
  const std::string entry = fmt::format(R"({}: "{}{}")", operation_, prefix_, name);
  return owner_.empty() ? entry : fmt::format(R"({}, for "{}",)", entry, owner_);
}

AnyTensor StateReader::take(const std::string& name, const Shape& shape, DType dtype) {
  const auto entry = unread_.extract(prefix_ + name);
  if (!entry || !entry.mapped().has_value())
    fail<ValueError>("{} is missing; the state has another prefix, or is of other options or tensors", describe(name));
  const AnyTensor& value = entry.mapped();
  if (value.shape() != shape) fail<ShapeError>("{} is {}, but must be {}", describe(name), value.shape(), shape);
  if (value.dtype() != dtype) fail<TypeError>("{} is {}, but must be {}", describe(name), value.dtype(), dtype);
  return value.detach();
}

AnyTensor StateReader::take_like(const std::string& name, const AnyTensor& model) {
  return take(name, model.shape(), model.dtype()).to(model.device());
}

double StateReader::take_number(const std::string& name) { return take(name, {}, DType::f64).item<double>(); }

std::int64_t StateReader::take_count(const std::string& name) {
  const auto count = take(name, {}, DType::i64).item<std::int64_t>();
  if (count < 0 || count == INT64_MAX) fail<ValueError>("{} is {}, which is no count of steps", describe(name), count);
  return count;
}

void StateReader::finish() const {
  if (unread_.empty()) return;
  fail<ValueError>(R"({}: "{}" is unknown; the state is of other options or tensors)", operation_,
                   unread_.begin()->first);
}

}  // namespace kiln::detail
