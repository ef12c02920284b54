#include "fusion/listing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <variant>

#include "backend/program_cache.h"

namespace kiln::detail {
namespace {

constinit ProgramCache<std::monostate> printed;

bool is_listing_requested() {
  const char* setting =
      std::getenv("KILN_PRINT_PROGRAMS");  // NOLINT(concurrency-mt-unsafe): Kiln never sets a variable
  return setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
}

std::string source_of(const LoweredGraph& graph, const Stage& stage, std::size_t input) {
  if (graph.product != nullptr && &stage == &graph.pipeline.stages.back() && input == graph.product_input)
    return ", the product";
  const auto link = std::ranges::find(stage.links, input, &BufferLink::operand);
  if (link == stage.links.end()) return "";
  const LoweredGraph::Output& output = graph.outputs[link->buffer];
  return fmt::format(", from stage {}{}", output.stage,
                     output.side_value ? fmt::format(" %{}", *output.side_value) : "");
}

std::string listing_of(const LoweredGraph& graph) {
  std::string text;
  const PoolVector<Stage>& stages = graph.pipeline.stages;
  for (const Stage& stage : stages) {
    const BoundProgram& program = stage.program;
    if (stages.size() > 1) text += fmt::format("stage {}: ", &stage - stages.data());
    text += fmt::format("program {} over {}", program.code.name(), to_string(program.shape));
    const auto [outer, length, inner] = stage.dims;
    if (stage.reduction) text += fmt::format(", then {} to [{}, 1, {}]", name_of(*stage.reduction), outer, inner);
    for (std::size_t i = 0; i < program.inputs.size(); ++i) {
      text += fmt::format("\ninput {}: strides {}{}", i, to_string(program.inputs[i].layout.strides),
                          source_of(graph, stage, i));
    }
    text += '\n' + program.code.to_string();
  }
  return text + '\n';
}

}  // namespace

void print_if_requested(const LoweredGraph& graph) {
  static const bool is_requested = is_listing_requested();
  if (!is_requested) return;
  ProgramKey key(graph.pipeline.stages.back().program.code);
  for (const Stage& stage : graph.pipeline.stages)
    key.add(stage.program.code.hash()).add(stage.reduction.has_value()).add(stage.reduction.value_or(ReduceOp::sum));
  if (printed.find(key)) return;
  printed.insert(key, {});
  std::fputs(or_memory_error([&] { return listing_of(graph); }).c_str(), stderr);
}

}  // namespace kiln::detail
