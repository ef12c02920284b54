// The one visit of a module. It lists the members, and all that is done to a module works on that list.
#include "kiln/nn/module.h"

#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "autodiff/graph.h"
#include "core/fail.h"
#include "platform/type_name.h"

namespace kiln {

namespace {

using Role = detail::Member::Role;

const detail::View& view_in(const detail::Member& member) {
  return detail::view_of(*static_cast<const AnyTensor*>(member.object));
}

/// Refuses two parameters of one storage that share elements without being tied, or that seem tied by accident.
void check_sharing(const char* operation, const std::vector<detail::Member>& members, const detail::Member& first,
                   const detail::Member& second) {
  const detail::View& a = view_in(first);
  const detail::View& b = view_in(second);
  if (&a == &b && first.owner == second.owner && members[first.owner].role == Role::container) {
    detail::fail<ValueError>(R"({}: "{}" and "{}" are one tensor, as copies of a handle are; make each on its own)",
                             operation, first.name, second.name);
  }
  const std::int64_t elements = a.storage->bytes() / a.stored_size();
  if (&a != &b && a.dtype != DType::qfloat && a.layout.distinct_count() + b.layout.distinct_count() > elements) {
    detail::fail<ValueError>(
        R"({}: "{}" and "{}" are views of the same elements; list one, and derive the other from it in each call)",
        operation, first.name, second.name);
  }
}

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
  const bool is_buffer = buffer != nullptr || !detail::has_gradients(tensor.kind());
  // Only the typed tensor's access to its handle is const.
  detail::Member& member = add(name, is_buffer ? Role::buffer : Role::tensor, const_cast<AnyTensor*>(&tensor));
  if (buffer != nullptr) member.buffer = *buffer;
}

void nn::Visitor::buffer(std::string_view name, AnyTensor& tensor) {
  const BufferOptions options;
  add_tensor(name, tensor, &options);
}

void nn::Visitor::in_out_matrix(std::string_view name, AnyTensor& tensor, bool& is_transposed) {
  if (!tensor.has_value()) return;
  if (tensor.rank() != 2) detail::fail<ShapeError>(R"(in_out_matrix: "{}" is {}, and no matrix)", name, tensor.shape());
  add_tensor(name, tensor, nullptr);
  members_.back().is_transposed = &is_transposed;
}

void nn::Visitor::enter(std::string_view name, void* module, const std::type_info* type) {
  add(name, type != nullptr ? Role::module : Role::container, module).type = type;
  owner_ = members_.size() - 1;
}

void nn::Visitor::check_exact_type(const std::type_info& declared, const std::type_info& actual) const {
  if (declared == actual) return;
  detail::fail<TypeError>(
      R"(the member "{}" is a {}, but only the members of {} would be seen; in place of its KILN_MODULE, give that )"
      "base `virtual void visit_members(nn::Visitor&) = 0;`",
      members_[owner_].name, detail::type_name(actual), detail::type_name(declared));
}

void nn::Visitor::leave() { owner_ = members_[owner_].owner; }

std::vector<detail::Member> detail::ModuleRef::members(const char* operation) const {
  nn::Visitor visitor;
  visit_(object_, visitor);
  std::unordered_set<std::string_view> names;
  std::unordered_map<const Storage*, const Member*> latest_of_storage;
  for (const Member& member : visitor.members_) {
    if (member.role != Role::tensor && member.role != Role::buffer) continue;
    if (!names.insert(member.name).second)
      fail<ValueError>(R"({}: two tensors of the module are named "{}")", operation, member.name);
    if (member.role != Role::tensor) continue;
    const Node* node = node_of(*static_cast<const AnyTensor*>(member.object));
    if (node != nullptr && !node->is_leaf()) {
      fail<GradientError>(
          R"({}: "{}" is a view or result of a leaf, so it cannot be trained or loaded; call require_grad() last, or )"
          "list the leaf and derive this from it in each call",
          operation, member.name);
    }
    if (const Member* earlier = std::exchange(latest_of_storage[view_in(member).storage.get()], &member))
      check_sharing(operation, visitor.members_, *earlier, member);
  }
  return std::move(visitor.members_);
}

void nn::set_training(detail::MutableModuleRef module, bool training) {
  for (const detail::Member& member : module.members("set_training")) {
    if (member.role == Role::training) static_cast<Training*>(member.object)->value = training;
  }
}

}  // namespace kiln
