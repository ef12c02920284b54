#include "nn/slots.h"

#include <unordered_map>

#include "core/fail.h"
#include "core/tensor/view.h"
#include "kiln/nn/linear.h"
#include "kiln/quantization.h"

namespace kiln::detail {

bool Slot::can_be_quantized(const Scheme& scheme) const {
  const Shape& shape = tensor().shape();
  return is_parameter && !is_adapter && tensor().kind() == Float && shape.rank() >= 2 && tensor().size() > 0 &&
         shape[is_in_out() && !is_transposed() ? 0 : -1] % scheme.block_size().value_or(1) == 0;
}

void Slot::set_transposed(bool transposed) const {
  for (bool* flag : transposed_flags) *flag = transposed;
}

AnyTensor Slot::quantized(const AnyTensor& value, const Scheme& scheme) const {
  try {
    return kiln::quantize(value, scheme).eval();
  } catch (const ValueError& error) {
    fail<ValueError>(R"("{}": {})", name(), error.what());
  }
}

void Slot::replace(const AnyTensor& value) const {
  const bool is_trained = is_parameter && tensor().requires_grad() && value.dtype() != DType::qfloat;
  const AnyTensor replacement = is_trained ? value.require_grad() : value.detach();
  view_of(tensor()).was_replaced = true;
  for (AnyTensor* handle : handles) *handle = replacement;
}

std::vector<Slot> slots_of(const std::vector<Member>& members) {
  std::vector<Slot> slots;
  std::unordered_map<const View*, std::size_t> indices;
  for (std::size_t i = 0; i < members.size(); ++i) {
    const Member& member = members[i];
    if (member.role != Member::Role::tensor && member.role != Member::Role::buffer) continue;
    auto* handle = static_cast<AnyTensor*>(member.object);
    const auto [found, is_new] = indices.emplace(&view_of(*handle), slots.size());
    if (is_new) slots.push_back({.member = i});
    Slot& slot = slots[found->second];
    slot.names.push_back(member.name);
    slot.handles.push_back(handle);
    if (member.is_transposed != nullptr) slot.transposed_flags.push_back(member.is_transposed);
    const std::type_info* owner = members[member.owner].type;
    slot.is_parameter |= member.role == Member::Role::tensor;
    slot.is_adapter |= owner != nullptr && *owner == typeid(nn::LoraAdapter);
    slot.is_persistent |= member.buffer.persistent;
    slot.is_required |= member.buffer.persistent && member.buffer.required;
  }
  // A matrix that is tied to an ordinary member has to keep its shape.
  for (Slot& slot : slots) {
    if (slot.transposed_flags.size() != slot.handles.size()) slot.transposed_flags.clear();
  }
  return slots;
}

}  // namespace kiln::detail
