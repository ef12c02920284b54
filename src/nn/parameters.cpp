#include "kiln/nn/parameters.h"

#include <algorithm>
#include <utility>

#include "autodiff/graph.h"
#include "fusion/fusion.h"
#include "kiln/autodiff.h"
#include "kiln/quantization.h"
#include "nn/slots.h"
#include "ops/checks.h"

namespace kiln::nn {
namespace {

/// Changes the view itself, so that every copy of the handle follows, outside the module too.
void set_leaf(const AnyTensor& x, bool is_leaf) {
  detail::View& view = detail::view_of(x);
  view.node = is_leaf ? detail::make_ref<detail::Node>(x, nullptr, detail::Keeps::nothing) : nullptr;
  view.storage->tracked = is_leaf;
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
  for (const detail::Slot& slot : detail::slots_of(module.members("set_trainable"))) {
    if (!slot.is_parameter || slot.tensor().dtype() == DType::qfloat) continue;
    if (slot.tensor().requires_grad() == trainable || (filter && std::ranges::none_of(slot.names, filter))) continue;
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
  detail::checked_dtype("to", dtype, Float);
  const NoGrad untracked;
  for (const detail::Slot& slot : detail::slots_of(module.members("to"))) {
    const DType old = slot.tensor().dtype();
    const DType target = slot.is_parameter ? dtype : detail::arithmetic_dtype(dtype);
    if (kind_of(old) == Float && old != DType::qfloat && old != target)
      replace_and_settle(slot, slot.tensor().to(target));
  }
}

void quantize(detail::MutableModuleRef module, const Scheme& scheme, const NameFilter& filter) {
  const std::vector<detail::Slot> slots = detail::slots_of(module.members("quantize"));
  std::vector<std::pair<const detail::Slot*, AnyTensor>> results;
  for (const detail::Slot& slot : slots) {
    if (!slot.can_be_quantized(scheme) || slot.tensor().dtype() == DType::qfloat) continue;
    if (filter && !std::ranges::all_of(slot.names, filter)) continue;
    try {
      results.emplace_back(&slot, kiln::quantize(slot.tensor(), scheme).eval());
    } catch (const ValueError& error) {
      detail::fail<ValueError>(R"("{}": {})", slot.name(), error.what());
    }
  }
  for (const auto& [slot, quantized] : results) slot->replace(quantized);
}

void transform(detail::MutableModuleRef module,
               const std::function<AnyTensor(const std::string& name, const AnyTensor& parameter)>& function) {
  const NoGrad untracked;
  for (const detail::Slot& slot : detail::slots_of(module.members("transform"))) {
    if (!slot.is_parameter) continue;
    AnyTensor result = function(slot.name(), slot.tensor());
    if (&detail::view_of(result) == &detail::view_of(slot.tensor())) continue;
    if (result.kind() != Float)
      detail::fail<TypeError>(R"(transform: "{}" cannot become {}: it must stay Float)", slot.name(), result.dtype());
    if (result.rank() != slot.tensor().rank()) {
      detail::fail<ShapeError>(R"(transform: "{}" is {}, and cannot become {}: it must keep its rank)", slot.name(),
                               slot.tensor().shape(), result.shape());
    }
    replace_and_settle(slot, std::move(result));
  }
}

}  // namespace kiln::nn
