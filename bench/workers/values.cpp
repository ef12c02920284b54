#include "workers/values.h"

#include <algorithm>
#include <new>
#include <numeric>
#include <string_view>

namespace bench {
namespace {

// The finalizer of SplitMix64. The standard distributions would take longer than most of the workloads.
std::uint64_t random_bits(std::uint64_t counter) {
  std::uint64_t bits = counter * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

float random_value(std::uint64_t bits, Fill fill, float scale) {
  constexpr int width = 21;
  const auto field = [bits](int i) { return static_cast<int>((bits >> (width * i)) & ((1 << width) - 1)); };
  const auto fraction = [](int value) { return static_cast<float>(value) / (1 << width); };
  if (fill == Fill::whole) return static_cast<float>(static_cast<int>(fraction(field(0)) * scale));
  if (fill == Fill::positive) return (fraction(field(0)) + 0.5F) * scale;
  return (2 * fraction(field(0) + field(1) + field(2)) - 3) * scale;
}

}  // namespace

Floats allocate_floats(std::int64_t count) {
  static constexpr std::align_val_t line{64};
  return {new (line) float[count], [](float* data) { ::operator delete[](data, line); }};
}

Floats values_of(const Job& job, std::size_t operand) {
  const Operand& recipe = job.operands.at(operand);
  const std::int64_t size = size_of(recipe.shape);
  Floats values = allocate_floats(size);
  if (recipe.values.empty()) {
    const std::uint64_t start = (operand + 1) << 40;
    for (std::int64_t i = 0; i < size; ++i) values[i] = random_value(random_bits(start + i), recipe.fill, recipe.scale);
  } else {
    std::ranges::copy(recipe.values, values.get());
  }
  return values;
}

std::string fingerprint_of(std::vector<float> values) {
  for (float& value : values) value += 0;  // Which makes the two zeros one.
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  return std::to_string(std::hash<std::string_view>()(bytes));
}

std::vector<float> centered_logits(std::span<const float> logits) {
  const double mean = std::accumulate(logits.begin(), logits.end(), 0.0) / static_cast<double>(logits.size());
  std::vector<float> centered(logits.begin(), logits.end());
  for (float& logit : centered) logit -= static_cast<float>(mean);
  return centered;
}

}  // namespace bench
