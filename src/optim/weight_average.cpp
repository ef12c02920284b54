#include "kiln/weight_average.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "ops/operators.h"
#include "optim/settings.h"
#include "optim/state_reader.h"
#include "platform/floating_point_mode.h"

namespace kiln {
namespace {

bool is_averaged(const AnyTensor& x) { return detail::has_gradients(x.kind()) && x.dtype() != DType::qfloat; }

std::map<std::string, AnyTensor> by_distinct_names(const char* operation, const ParameterList& tensors) {
  std::map<std::string, AnyTensor> named;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!named.emplace(tensors.name(i), tensors[i]).second)
      detail::fail<ValueError>(R"({}: two tensors are named "{}")", operation, tensors.name(i));
  }
  return named;
}

/// The share of the latest weights in the average, after `updates` earlier ones.
double share_of_latest(const WeightAverageOptions& options, std::int64_t updates) {
  const auto n = static_cast<double>(updates);
  if (options.equal || updates == 0) return 1 / (n + 1);
  return 1 - (options.warmup ? std::min(options.decay, (1 + n) / (10 + n)) : options.decay);
}

AnyTensor next_average(const std::string& name, const AnyTensor& average, const AnyTensor& tensor, double share) {
  if (tensor.shape() != average.shape()) {
    detail::fail<ShapeError>(R"(WeightAverage::update: "{}" is {}, but must be {})", name, tensor.shape(),
                             average.shape());
  }
  if (is_averaged(average) ? !is_averaged(tensor) || tensor.kind() != average.kind()
                           : tensor.dtype() != average.dtype()) {
    detail::fail<TypeError>(R"(WeightAverage::update: "{}" is {}, but its average is {})", name, tensor.dtype(),
                            average.dtype());
  }
  AnyTensor latest = detail::in_dtype(tensor.to(average.device()), average.dtype());
  if (share == 1 || !is_averaged(average)) return latest;
  // The infinities of a mask, say, must not turn into NaN.
  return where(latest == average, average, average + (latest - average) * share);
}

}  // namespace

WeightAverage::WeightAverage(const ParameterList& tensors, const WeightAverageOptions& options) : options_(options) {
  detail::check_fraction("WeightAverage", "decay", options.decay);
  by_distinct_names("WeightAverage", tensors);
  const NoGrad untracked;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const AnyTensor copy = tensors[i].to(options.device.value_or(tensors[i].device()));
    averages_.emplace_back(tensors.name(i), is_averaged(copy) ? detail::widened(copy) : copy);
  }
}

void WeightAverage::update(const ParameterList& tensors) {
  const detail::DefaultFloatingPointMode mode;
  const NoGrad untracked;
  std::map<std::string, AnyTensor> latest = by_distinct_names("WeightAverage::update", tensors);
  const double share = share_of_latest(options_, updates_);
  NamedTensors next;
  for (const auto& [name, average] : averages_) {
    const auto entry = latest.extract(name);
    if (!entry) detail::fail<ValueError>(R"(WeightAverage::update: "{}" is missing)", name);
    next.emplace_back(name, next_average(name, average, entry.mapped(), share));
  }
  if (!latest.empty()) detail::fail<ValueError>(R"(WeightAverage::update: "{}" is unknown)", latest.begin()->first);

  // The old averages go first, so that the new ones can take over their memory.
  averages_ = std::move(next);
  ++updates_;
  try {
    for (const auto& [name, average] : averages_) average.eval();
  } catch (const MemoryError&) {
    // The update has been made, and a caller who tried again would make it twice. What is left stays pending.
    return;
  }
}

NamedTensors WeightAverage::weights() const {
  NamedTensors copies;
  for (const auto& [name, average] : averages_) copies.emplace_back(name, average.detach());
  return copies;
}

std::map<std::string, AnyTensor> WeightAverage::state(const std::string& prefix) const {
  std::map<std::string, AnyTensor> entries = {{prefix + "updates", detail::count_entry(updates_)}};
  for (const auto& [name, average] : averages_) entries[prefix + name + ".average"] = average.detach();
  return entries;
}

void WeightAverage::restore(std::map<std::string, AnyTensor> state, const std::string& prefix) {
  detail::StateReader reader("WeightAverage::set_state", std::move(state), prefix);
  const std::int64_t updates = reader.take_count("updates");
  NamedTensors restored;
  for (const auto& [name, average] : averages_)
    restored.emplace_back(name, reader.take_like(name + ".average", average));
  reader.finish();
  averages_ = std::move(restored);
  updates_ = updates;
}

}  // namespace kiln
