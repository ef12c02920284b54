// An optimizer's state as named tensors.
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/dtype/dtype.h"
#include "core/fail.h"
#include "kiln/creation.h"
#include "kiln/optimizers.h"

namespace kiln {
namespace detail {
namespace {

constexpr const char* master_name = "master_weights";

std::string state_key(const std::string& leaf, const char* name) { return fmt::format("{}.{}", leaf, name); }

/// Hands out the entries of a state, each once and checked.
class StateReader {
 public:
  StateReader(const char* optimizer, std::map<std::string, AnyTensor> state)
      : optimizer_(optimizer), unread_(std::move(state)) {}

  bool contains(const std::string& key) const { return unread_.contains(key); }

  AnyTensor take(const std::string& key, const Shape& shape, DType dtype) {
    const auto entry = unread_.extract(key);
    if (!entry || !entry.mapped().has_value()) {
      fail<ValueError>(R"({}::set_state: "{}" is missing; the state is of another optimizer or list of leaves)",
                       optimizer_, key);
    }
    const AnyTensor& value = entry.mapped();
    if (value.shape() != shape) {
      fail<ShapeError>(R"({}::set_state: "{}" is {}, but must be {})", optimizer_, key, value.shape(), shape);
    }
    if (value.dtype() != dtype) {
      fail<TypeError>(R"({}::set_state: "{}" is {}, but must be {})", optimizer_, key, value.dtype(), dtype);
    }
    return value.detach();
  }

  void finish() const {
    if (unread_.empty()) return;
    fail<ValueError>(R"({}::set_state: "{}" is unknown; the state is of another optimizer or list of leaves)",
                     optimizer_, unread_.begin()->first);
  }

 private:
  const char* optimizer_;
  std::map<std::string, AnyTensor> unread_;
};

}  // namespace
}  // namespace detail

std::map<std::string, AnyTensor> Optimizer::state() const {
  std::map<std::string, AnyTensor> entries;
  entries["learning_rate"] = scalar(learning_rate_, {.dtype = DType::f64, .device = Device::cpu()});
  for (std::size_t i = 0; i < progress_.size(); ++i) {
    const auto& [steps, buffers, master] = progress_[i];
    entries[detail::state_key(keys_[i], "step")] = scalar(steps, {.device = Device::cpu()});
    for (std::size_t j = 0; steps > 0 && j < buffers.size(); ++j) {
      entries[detail::state_key(keys_[i], buffer_names_[j])] = buffers[j].detach();
    }
    if (master.has_value()) entries[detail::state_key(keys_[i], detail::master_name)] = master.detach();
  }
  return entries;
}

void Optimizer::set_state(const std::map<std::string, AnyTensor>& state) {
  detail::StateReader reader(name_, state);
  const auto rate = reader.take("learning_rate", {}, DType::f64).item<double>();
  std::vector<Progress> restored(leaves_.size());
  for (std::size_t i = 0; i < restored.size(); ++i) {
    auto& [steps, buffers, master] = restored[i];
    const std::string key = detail::state_key(keys_[i], "step");
    steps = reader.take(key, {}, DType::i64).item<std::int64_t>();
    if (steps < 0 || steps == INT64_MAX) {
      detail::fail<ValueError>(R"({}::set_state: "{}" is {}, which is no count of steps)", name_, key, steps);
    }
    const AnyTensor& leaf = *leaves_[i];
    const auto take_buffer = [&](const char* name) {
      return reader.take(detail::state_key(keys_[i], name), leaf.shape(), detail::arithmetic_dtype(leaf.dtype()))
          .to(leaf.device());
    };
    buffers.resize(buffer_names_.size());
    for (std::size_t j = 0; steps > 0 && j < buffers.size(); ++j) buffers[j] = take_buffer(buffer_names_[j]);
    if (detail::is_half(leaf.dtype()) && reader.contains(detail::state_key(keys_[i], detail::master_name)))
      master = take_buffer(detail::master_name);
  }
  reader.finish();
  set_learning_rate(rate);
  progress_ = std::move(restored);
}

}  // namespace kiln
