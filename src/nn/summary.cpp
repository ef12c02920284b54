// The table that describes a module.
#include <algorithm>
#include <string>
#include <vector>

#include "core/fail.h"
#include "kiln/nn/module.h"
#include "kiln/quantization.h"
#include "nn/slots.h"
#include "platform/type_name.h"

namespace kiln {
namespace detail {
namespace {

/// A module with more tensors of its own than this has a row for each.
constexpr std::size_t max_tensors_in_row = 5;

/// A module, a container or a tensor.
struct SummaryNode {
  /// Whether the two would print alike, apart from their own names.
  bool is_like(const SummaryNode& other) const {
    const auto is_same = [](const SummaryNode& a, const SummaryNode& b) { return a.name == b.name && a.is_like(b); };
    return type == other.type && description == other.description &&
           std::ranges::equal(tensors, other.tensors, is_same) && std::ranges::equal(children, other.children, is_same);
  }

  std::string name = {};
  std::string type = {};
  /// Set for a tensor.
  std::string description = {};
  /// Those of its children too.
  std::int64_t parameters = 0;
  std::vector<SummaryNode> tensors = {};
  std::vector<SummaryNode> children = {};
};

struct SummaryRow {
  std::string layer;
  std::string parameters;
  std::string tensors;
};

std::string with_commas(std::int64_t count) {
  std::string digits = std::to_string(count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

/// Without its namespaces.
std::string short_type_name(const std::type_info& type) {
  const std::string name = type_name(type);
  const std::size_t scope = name.rfind("::", name.find('<'));
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

class Summary {
 public:
  explicit Summary(const std::vector<Member>& members) : members_(members), slot_of_(members.size()) {
    slots_ = slots_of(members);
    for (const Slot& slot : slots_) slot_of_[slot.member] = &slot;
  }

  std::string text() {
    SummaryNode top;
    for (std::size_t next = 0; next < members_.size();) add_member(top, next);
    if (top.children.empty()) top.children.push_back(top);
    rows_.push_back({"Layer", "Parameters", "Tensors"});
    add_rows(top.children, 0);
    std::size_t layer_width = 0;
    std::size_t count_width = 0;
    for (const SummaryRow& row : rows_) {
      layer_width = std::max(layer_width, row.layer.size());
      count_width = std::max(count_width, row.parameters.size());
    }
    std::string table;
    for (const SummaryRow& row : rows_) {
      table += fmt::format("{:<{}}  {:>{}}  {}", row.layer, layer_width, row.parameters, count_width, row.tensors);
      table.erase(table.find_last_not_of(' ') + 1);
      table += '\n';
    }
    return table + totals();
  }

 private:
  /// Adds the member at `next`, with all that it holds, and moves `next` past them.
  void add_member(SummaryNode& owner, std::size_t& next) const {
    const std::size_t index = next++;
    const Member& member = members_[index];
    const std::size_t owner_length = index == 0 ? 0 : members_[member.owner].name.size();
    const std::string name = member.name.substr(std::min(owner_length + (owner_length > 0), member.name.size()));
    if (member.role == Member::Role::training) return;
    if (member.role == Member::Role::tensor || member.role == Member::Role::buffer) {
      const bool counts = slot_of_[index] != nullptr && slot_of_[index]->is_parameter;
      owner.tensors.push_back(
          {.name = name, .description = description(index), .parameters = counts ? tensor_at(index).size() : 0});
      owner.parameters += owner.tensors.back().parameters;
      return;
    }
    SummaryNode node = {.name = name, .type = member.type != nullptr ? short_type_name(*member.type) : ""};
    while (next < members_.size() && members_[next].owner == index) add_member(node, next);
    owner.parameters += node.parameters;
    owner.children.push_back(std::move(node));
  }

  const AnyTensor& tensor_at(std::size_t index) const { return *static_cast<const AnyTensor*>(members_[index].object); }

  std::string description(std::size_t index) const {
    const AnyTensor& tensor = tensor_at(index);
    std::string text = to_string(tensor.shape());
    if (tensor.dtype() != default_dtype())
      text += fmt::format(" {}",
                          tensor.dtype() == DType::qfloat ? to_string(scheme_of(tensor)) : to_string(tensor.dtype()));
    if (tensor.device() != Device::cpu()) text += fmt::format(" {}", to_string(tensor.device()));
    if (slot_of_[index] == nullptr) return text + " tied";
    return slot_of_[index]->is_parameter && !tensor.requires_grad() ? text + " frozen" : text;
  }

  /// A run of numbered layers that are alike is shown once.
  void add_rows(const std::vector<SummaryNode>& nodes, std::size_t indent) {
    const auto is_numbered = [](const SummaryNode& node) {
      return !node.name.empty() && node.name.find_first_not_of("0123456789") == std::string::npos;
    };
    for (std::size_t first = 0, end = 1; first < nodes.size(); first = end++) {
      const SummaryNode& node = nodes[first];
      while (end < nodes.size() && is_numbered(node) && is_numbered(nodes[end]) && node.is_like(nodes[end])) ++end;
      const bool is_run = end > first + 1;
      const std::string name = is_run ? node.name + "-" + nodes[end - 1].name : node.name;
      const char* colon = name.empty() || node.type.empty() ? "" : ": ";
      const bool has_tensor_rows = node.tensors.size() > max_tensors_in_row;
      std::string tensors = node.description;
      if (!has_tensor_rows) {
        for (const SummaryNode& tensor : node.tensors)
          tensors += fmt::format("{}{} {}", tensors.empty() ? "" : ", ", tensor.name, tensor.description);
      }
      rows_.push_back({std::string(indent, ' ') + name + colon + node.type,
                       (is_run ? fmt::format("{} x ", end - first) : "") + with_commas(node.parameters), tensors});
      if (has_tensor_rows) add_rows(node.tensors, indent + 2);
      add_rows(node.children, indent + 2);
    }
  }

  std::string totals() const {
    std::int64_t parameters = 0;
    std::int64_t trainable = 0;
    std::int64_t bytes = 0;
    for (const Slot& slot : slots_) {
      bytes += slot.tensor().byte_size();
      if (slot.is_parameter) parameters += slot.tensor().size();
      if (slot.is_parameter && slot.tensor().requires_grad()) trainable += slot.tensor().size();
    }
    return fmt::format("{} parameters, {} of them trainable. All tensors take {} bytes.\n", with_commas(parameters),
                       with_commas(trainable), with_commas(bytes));
  }

  const std::vector<Member>& members_;
  std::vector<Slot> slots_;
  /// For each member, the slot of which it is the first, or null.
  std::vector<const Slot*> slot_of_;
  std::vector<SummaryRow> rows_;
};

}  // namespace
}  // namespace detail

std::string nn::summary(detail::ModuleRef module) { return detail::Summary(module.members("summary")).text(); }

}  // namespace kiln
