// The one visit of a module. It lists the members, and all that is done to a module works on that list.
#include "kiln/nn/module.h"

#include <unordered_set>

#include "autodiff/graph.h"
#include "core/fail.h"

namespace kiln {

namespace {

using Role = detail::Member::Role;

}  // namespace

detail::Member& nn::Visitor::add(std::string_view name, Role role, void* object) {
  std::string full_name = members_.empty() ? std::string() : members_[owner_].name;
  if (!full_name.empty() && !name.empty()) full_name += '.';
  full_name += name;
  members_.push_back({.role = role, .name = std::move(full_name), .owner = owner_, .object = object});
  return members_.back();
}

void nn::Visitor::add_tensor(std::string_view name, const AnyTensor& tensor, const BufferOptions* buffer) {
  if (!tensor.has_value()) return;
  const bool is_buffer = buffer != nullptr || tensor.kind() != Float;
  // Only the typed tensor's access to its handle is const.
  detail::Member& member = add(name, is_buffer ? Role::buffer : Role::tensor, const_cast<AnyTensor*>(&tensor));
  if (buffer != nullptr) member.buffer = *buffer;
}

void nn::Visitor::enter(std::string_view name, void* module, const std::type_info* type) {
  add(name, type != nullptr ? Role::module : Role::container, module).type = type;
  owner_ = members_.size() - 1;
}

void nn::Visitor::leave() { owner_ = members_[owner_].owner; }

std::vector<detail::Member> detail::ModuleRef::members(const char* operation) const {
  nn::Visitor visitor;
  visit_(object_, visitor);
  std::unordered_set<std::string_view> names;
  for (const Member& member : visitor.members_) {
    if (member.role != Role::tensor && member.role != Role::buffer) continue;
    if (!names.insert(member.name).second)
      fail<ValueError>(R"({}: two tensors of the module are named "{}")", operation, member.name);
    const Node* node = node_of(*static_cast<const AnyTensor*>(member.object));
    if (member.role == Role::tensor && node != nullptr && !node->is_leaf()) {
      fail<GradientError>(
          R"({}: "{}" is a view or result of a leaf, so it cannot be trained or loaded; call require_grad() last, or )"
          "list the leaf and derive this from it in each call",
          operation, member.name);
    }
  }
  return std::move(visitor.members_);
}

void nn::set_training(detail::MutableModuleRef module, bool training) {
  for (const detail::Member& member : module.members("set_training")) {
    if (member.role == Role::training) static_cast<Training*>(member.object)->value = training;
  }
}

}  // namespace kiln
