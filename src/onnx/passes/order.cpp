#include "onnx/passes/order.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <unordered_map>

namespace kiln::onnx {

const Node* sort_topologically(std::vector<Node>& nodes) {
  std::unordered_map<ValueId, std::size_t> producers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const ValueId id : nodes[i].outputs) producers[id] = i;
  }
  std::vector<std::vector<std::size_t>> readers(nodes.size());
  std::vector<std::size_t> waits(nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for_each_read(nodes[i], [&](ValueId id) {
      const auto producer = producers.find(id);
      if (producer == producers.end()) return;
      readers[producer->second].push_back(i);
      ++waits[i];
    });
    if (waits[i] == 0) ready.push(i);
  }

  std::vector<std::size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const std::size_t reader : readers[order.back()]) {
      if (--waits[reader] == 0) ready.push(reader);
    }
  }
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (waits[i] > 0) return &nodes[i];
  }
  if (std::ranges::is_sorted(order)) return nullptr;

  std::vector<Node> sorted;
  sorted.reserve(nodes.size());
  for (const std::size_t i : order) sorted.push_back(std::move(nodes[i]));
  nodes = std::move(sorted);
  return nullptr;
}

}  // namespace kiln::onnx
