#include "onnx/operators/table.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <vector>

#include "io/common/errors.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

constexpr Family (*families[])() = {
    activation_operators,
    arithmetic_operators,
    attention_operators,
    bit_packing_operators,
    block_quantization_operators,
    cast_operators,
    column_operators,
    contrib_attention_operators,
    control_flow_operators,
    convolution_operators,
    creation_operators,
    detection_operators,
    feature_operators,
    grid_operators,
    indexing_operators,
    integer_product_operators,
    layer_norm_operators,
    linear_attention_operators,
    logic_operators,
    loss_operators,
    normalization_operators,
    optimizer_step_operators,
    padding_operators,
    pattern_operators,
    pooling_operators,
    product_operators,
    qlinear_operators,
    quantization_operators,
    random_operators,
    rearranging_operators,
    recurrent_operators,
    reduction_operators,
    region_operators,
    resampling_operators,
    scan_operators,
    scatter_operators,
    sequence_operators,
    shape_operators,
    signal_operators,
    slicing_operators,
    sorting_operators,
};

auto key_of(const Operator* op) { return std::tuple(op->type, op->since); }

std::vector<const Operator*> sorted_rows() {
  std::vector<const Operator*> rows;
  for (const auto family : families) {
    for (const Operator& op : family()) rows.push_back(&op);
  }
  std::ranges::sort(rows, {}, key_of);
  return rows;
}

bool understands(const Operator& op, const std::string& attribute) {
  // ONNX leaves such names to the notes of tools.
  if (attribute.starts_with("__")) return true;
  return attribute.find(' ') == std::string::npos &&
         fmt::format(" {} ", op.attributes).find(fmt::format(" {} ", attribute)) != std::string::npos;
}

}  // namespace

const std::vector<const Operator*>& all_operators() {
  static const std::vector<const Operator*> rows = sorted_rows();
  return rows;
}

const Operator* find_operator(std::string_view type, std::int64_t opset) {
  const std::vector<const Operator*>& rows = all_operators();
  const auto later = std::ranges::upper_bound(rows, std::tuple(type, opset), {}, key_of);
  return later != rows.begin() && later[-1]->type == type ? later[-1] : nullptr;
}

std::string refusal_of(const Node& node) {
  const std::string type = detail::io::escaped(node.type);
  if (node.op == nullptr) {
    const bool is_too_old = find_operator(node.type, std::numeric_limits<std::int64_t>::max()) != nullptr;
    return is_too_old ? fmt::format("{} of opset {}", type, node.opset) : type;
  }
  for (const auto& [name, attribute] : node.attributes.entries()) {
    if (!understands(*node.op, name)) return fmt::format("{} with the attribute {}", type, detail::io::in_quotes(name));
  }
  try {
    const std::string reason = node.op->refusal != nullptr ? node.op->refusal(node) : std::string();
    return reason.empty() ? reason : fmt::format("{} with {}", type, reason);
  } catch (const Error& error) {
    return fmt::format("{} ({})", type, error.what());
  }
}

}  // namespace kiln::onnx
