// Finding the operator of a node.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "onnx/runtime/operator.h"

namespace kiln::onnx {

/// The rows of all families, sorted by type and then by version.
const std::vector<const Operator*>& all_operators();

/// The row for that version of the type's domain, or null.
const Operator* find_operator(std::string_view type, std::int64_t opset);

/// Why Kiln cannot run a node, whose `op` is what `find_operator` gave. It is empty if Kiln can.
std::string refusal_of(const Node& node);

}  // namespace kiln::onnx
