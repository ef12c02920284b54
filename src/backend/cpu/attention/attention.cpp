// The entry points of the CPU's attention. attention_tiles.h opens with an overview of the methods and of this folder.
#include <cstddef>

#include "backend/cpu/attention/attention_tiles.h"
#include "backend/cpu/cpu_backend.h"

namespace kiln::detail::cpu {
namespace {

Attention broadcast_operands(const AttentionSettings& settings, const AttentionArrays& operands) {
  Attention attention = {settings, operands};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    Layout& layout = attention.operands[i].layout;
    if (operands[i].memory != nullptr) layout = broadcast(layout, settings.broadcast_shape(i, layout.shape));
  }
  return attention;
}

}  // namespace

void CpuBackend::attention(const AttentionSettings& problem, const AttentionArrays& operands, std::byte* statistics,
                           std::byte* out) {
  attention_forward(broadcast_operands(problem, operands), statistics, out);
}

void CpuBackend::attention_backward(const AttentionSettings& problem, const AttentionArrays& operands,
                                    const Array& result, const std::byte* statistics, const Array& gradient,
                                    const AttentionGradients& out) {
  cpu::attention_backward(broadcast_operands(problem, operands), result, statistics, gradient, out);
}

}  // namespace kiln::detail::cpu
