#include "trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <ostream>

#include "stopwatch.h"
#include "table.h"
#include "text.h"

namespace kiln::command {
namespace {

struct TracedNode {
  std::string name;
  std::string type;
  std::string outputs;
  double seconds = 0;
};

std::string form_of_value(const OnnxValue& value) {
  if (const auto* x = std::get_if<AnyTensor>(&value)) return to_string(x->dtype()) + ' ' + to_string(x->shape());
  const auto* sequence = std::get_if<std::vector<AnyTensor>>(&value);
  return sequence != nullptr ? fmt::format("sequence of {}", sequence->size()) : "none";
}

std::vector<TracedNode> traced_nodes(const OnnxModel& model, const ModelValues& inputs, Device device) {
  std::vector<TracedNode> nodes;
  Stopwatch since_last;
  const auto observe = [&](const OnnxStep& step) {
    for (const auto& output : step.outputs) evaluate(output.second);
    synchronize(device);
    const double seconds = since_last.seconds();
    std::string outputs;
    for (const auto& output : step.outputs) outputs += (outputs.empty() ? "" : ", ") + form_of_value(output.second);
    const std::string_view name = step.name.empty() && !step.outputs.empty() ? step.outputs[0].first : step.name;
    nodes.push_back({escaped(name), escaped(step.type), outputs, seconds});
    since_last = {};
  };
  static_cast<void>(model.run(inputs, {.observer = observe}));
  return nodes;
}

std::vector<Row> totals_by_operator(const std::vector<TracedNode>& nodes) {
  struct Total {
    std::string type;
    std::uint64_t calls = 0;
    double seconds = 0;
  };
  std::map<std::string_view, Total> by_type;
  double seconds = 0;
  for (const TracedNode& node : nodes) {
    Total& total = by_type.try_emplace(node.type, Total{node.type}).first->second;
    ++total.calls;
    total.seconds += node.seconds;
    seconds += node.seconds;
  }
  std::vector<Total> totals;
  totals.reserve(by_type.size() + 1);
  for (const auto& entry : by_type) totals.push_back(entry.second);
  std::ranges::stable_sort(totals, std::greater(), &Total::seconds);
  totals.push_back({"all", nodes.size(), seconds});

  std::vector<Row> rows = {{"operator", "calls", "time", "share"}};
  for (const Total& total : totals) {
    rows.push_back({total.type, grouped(total.calls), time_text(total.seconds),
                    fmt::format("{:.1f}%", seconds > 0 ? 100 * total.seconds / seconds : 0)});
  }
  return rows;
}

}  // namespace

void write_trace(std::ostream& out, const OnnxModel& model, const ModelValues& inputs, Device device) {
  // Nodes that are computed one by one need other kernels than those that fuse, and the first run compiles these.
  traced_nodes(model, inputs, device);
  const std::vector<TracedNode> nodes = traced_nodes(model, inputs, device);
  std::vector<Row> rows = {{"node", "operator", "outputs", "time"}};
  for (const TracedNode& node : nodes) rows.push_back({node.name, node.type, node.outputs, time_text(node.seconds)});
  write_table(out, "<<<>", rows);
  write_table(out << '\n', "<>>>", totals_by_operator(nodes));
}

}  // namespace kiln::command
