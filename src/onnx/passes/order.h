// Putting the nodes of a graph in an order in which they can run.
#pragma once

#include <vector>

#include "onnx/graph/graph.h"

namespace kiln::onnx {

/// Puts each node after those whose results it reads, and keeps the given order wherever that allows. If there is a
/// cycle, it returns a node that depends on that, and leaves the nodes as they are. Otherwise it returns null.
const Node* sort_topologically(std::vector<Node>& nodes);

}  // namespace kiln::onnx
