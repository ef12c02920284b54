#include "models/projections.h"

#include <kiln/kiln.h>

using namespace kiln;

namespace models {
namespace {

bool can_join(const nn::Linear& a, const nn::Linear& b) {
  return !a.lora && !b.lora && a.bias.has_value() == b.bias.has_value() && a.weight.dtype() == b.weight.dtype() &&
         (a.weight.dtype() != DType::qfloat || scheme_of(a.weight) == scheme_of(b.weight));
}

}  // namespace

Projections::Projections(std::int64_t in, const std::vector<std::pair<std::string, std::int64_t>>& outputs,
                         bool joined) {
  for (const auto& [name, width] : outputs) {
    if (!joined || groups_.empty()) {
      groups_.push_back({name, nn::Linear(in, width), {width}});
      continue;
    }
    Group& group = groups_.back();
    group.name += "_" + name;
    group.layer = nn::Linear(in, group.layer.weight.dim(0) + width);
    group.widths.push_back(width);
  }
}

std::vector<Tensor<3>> Projections::operator()(const Tensor<3>& x) const {
  std::vector<Tensor<3>> results;
  for (const Group& group : groups_) {
    const Tensor<3> y = group.layer(x);
    std::int64_t start = 0;
    for (const std::int64_t width : group.widths) {
      results.push_back(width == y.dim(2) ? y : y.narrow(2, start, width));
      start += width;
    }
  }
  return results;
}

void Projections::join() {
  const NoGrad untracked;
  for (auto next = groups_.end() - 1; next != groups_.begin(); --next) {
    Group& group = next[-1];
    if (!can_join(group.layer, next->layer)) continue;
    const std::vector<Tensor<2>> weights = {group.layer.weight, next->layer.weight};
    group.layer.weight = weights[0].dtype() == DType::qfloat ? cat_quantized(weights) : cat(weights, 0).eval();
    if (group.layer.bias.has_value()) group.layer.bias = cat({group.layer.bias, next->layer.bias}, 0).eval();
    group.name += "_" + next->name;
    group.widths.insert(group.widths.end(), next->widths.begin(), next->widths.end());
    next = groups_.erase(next);
  }
}

void Projections::visit_members(nn::Visitor& visitor) {
  for (Group& group : groups_) visitor(group.name + "_proj", group.layer);
}

}  // namespace models
