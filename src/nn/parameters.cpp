#include "kiln/nn/parameters.h"

#include <algorithm>
#include <span>
#include <utility>

#include "autodiff/graph.h"
#include "fusion/fusion.h"
#include "kiln/autodiff.h"
#include "nn/slots.h"
#include "ops/checks.h"

namespace kiln::nn {
namespace {

/// Changes the view itself, so that every copy of the handle follows, outside the module too.
void set_leaf(const AnyTensor& x, bool is_leaf) {
  detail::View& view = detail::view_of(x);
  if (x.requires_grad() == is_leaf) return;
  if (is_leaf && !view.frozen_node)
    view.frozen_node = detail::make_ref<detail::Node>(x, nullptr, detail::Keeps::nothing);
  std::swap(view.node, view.frozen_node);
  view.storage->tracked = is_leaf;
}

/// The slots that `is_candidate` and the filter both choose. Throws if the filter would part a tied one.
template <class Predicate>
std::vector<detail::Slot> chosen_slots(const char* operation, const detail::ModuleRef& module, const NameFilter& filter,
                                       Predicate is_candidate) {
  std::vector<detail::Slot> chosen;
  for (detail::Slot& slot : detail::slots_of(module.members(operation))) {
    if (!is_candidate(slot)) continue;
    const bool is_chosen = !filter || filter(slot.name());
    for (const std::string& name : std::span(slot.names).subspan(1)) {
      if (!filter || filter(name) == is_chosen) continue;
      detail::fail<ValueError>(R"({}: "{}" and "{}" are tied, so the filter must take both or neither)", operation,
                               slot.name(), name);
    }
    if (is_chosen) chosen.push_back(std::move(slot));
  }
  return chosen;
}

/// A conversion that stayed pending would keep the old values alive. Initial values take no memory, and so can wait.
void replace_and_settle(const detail::Slot& slot, AnyTensor value) {
  slot.replace(std::exchange(value, {}));
  if (!detail::fusion::takes_no_memory(slot.tensor())) slot.tensor().eval();
}

}  // namespace

NamedTensors parameters(detail::ModuleRef module) {
  NamedTensors leaves;
  for (const detail::Slot& slot : detail::slots_of(module.members("parameters"))) {
    if (slot.is_parameter && slot.tensor().requires_grad()) leaves.emplace_back(slot.name(), slot.tensor());
  }
  return leaves;
}

void set_trainable(detail::MutableModuleRef module, bool trainable, const NameFilter& filter) {
  const auto would_change = [&](const detail::Slot& slot) {
    return slot.is_parameter && slot.tensor().dtype() != DType::qfloat && slot.tensor().requires_grad() != trainable;
  };
  for (const detail::Slot& slot : chosen_slots("set_trainable", module, filter, would_change)) {
    // A leaf needs a storage of its own, whose every element it has once.
    const detail::View& view = detail::view_of(slot.tensor());
    if (trainable && !view.is_whole()) slot.replace(slot.tensor());
    set_leaf(slot.tensor(), trainable);
  }
}

void to(detail::MutableModuleRef module, Device device) {
  const NoGrad untracked;
  for (const detail::Slot& slot : detail::slots_of(module.members("to"))) {
    if (slot.tensor().device() != device) slot.replace(slot.tensor().to(device));
  }
}

void to(detail::MutableModuleRef module, DType dtype) {
  if (kind_of(dtype) == Complex) {
    detail::fail<TypeError>("to: {}: a module's tensors keep their kinds; give {}, which makes the complex ones {}",
                            dtype, detail::real_dtype(dtype), dtype);
  }
  detail::checked_dtype("to", dtype, Float);
  const NoGrad untracked;
  for (const detail::Slot& slot : detail::slots_of(module.members("to"))) {
    const DType old = slot.tensor().dtype();
    DType target = slot.is_parameter ? dtype : detail::arithmetic_dtype(dtype);
    if (kind_of(old) == Complex) target = detail::complex_dtype(dtype);
    if (detail::has_gradients(kind_of(old)) && old != DType::qfloat && old != target)
      replace_and_settle(slot, slot.tensor().to(target));
  }
}

void quantize(detail::MutableModuleRef module, const Scheme& scheme, const NameFilter& filter) {
  std::vector<detail::Slot> slots = chosen_slots("quantize", module, filter, [&](const detail::Slot& slot) {
    return slot.can_be_quantized(scheme) && slot.tensor().dtype() != DType::qfloat;
  });
  // Weights are replaced only when none can fail any more. Initial values that have not been drawn are the exception:
  // they go last, and each is replaced at once, so that a new model is never whole in floats.
  const auto undrawn = std::ranges::stable_partition(
      slots, [](const detail::Slot& slot) { return !detail::fusion::takes_no_memory(slot.tensor()); });
  const auto quantized = [&](const detail::Slot& slot) {
    const NoGrad untracked;
    return slot.quantized(slot.is_in_out() && !slot.is_transposed() ? slot.tensor().transpose() : slot.tensor(),
                          scheme);
  };
  const auto store = [](const detail::Slot& slot, const AnyTensor& value) {
    slot.replace(value);
    slot.set_transposed(true);
  };
  std::vector<AnyTensor> results;
  for (const detail::Slot& slot : std::span(slots.begin(), undrawn.begin())) results.push_back(quantized(slot));
  for (const detail::Slot& slot : undrawn) store(slot, quantized(slot));
  for (std::size_t i = 0; i < results.size(); ++i) store(slots[i], results[i]);
}

void transform(detail::MutableModuleRef module,
               const std::function<AnyTensor(const std::string& name, const AnyTensor& parameter)>& function) {
  const NoGrad untracked;
  for (const detail::Slot& slot : detail::slots_of(module.members("transform"))) {
    if (!slot.is_parameter) continue;
    AnyTensor result = function(slot.name(), slot.tensor());
    if (&detail::view_of(result) == &detail::view_of(slot.tensor())) continue;
    if (result.kind() != slot.tensor().kind())
      detail::fail<TypeError>(R"(transform: "{}" cannot become {}: it must stay {})", slot.name(), result.dtype(),
                              slot.tensor().kind());
    if (result.rank() != slot.tensor().rank()) {
      detail::fail<ShapeError>(R"(transform: "{}" is {}, and cannot become {}: it must keep its rank)", slot.name(),
                               slot.tensor().shape(), result.shape());
    }
    replace_and_settle(slot, std::move(result));
  }
}

}  // namespace kiln::nn
