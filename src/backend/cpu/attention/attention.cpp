// The entry points of the CPU's attention, and rotary position embeddings.
// attention_tiles.h opens with an overview of the methods and of this folder.
#include <algorithm>
#include <optional>

#include "backend/cpu/attention/attention_tiles.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/strided_view.h"

namespace kiln::detail::cpu {
namespace {

Attention broadcast_operands(const AttentionSettings& settings, const AttentionArrays& operands) {
  const auto expanded = [&](std::size_t i) {
    Array array = operands[i];
    array.layout = broadcast(array.layout, settings.broadcast_shape(i, array.layout.shape));
    return array;
  };
  const std::optional<Array> mask = operands[3].memory != nullptr ? std::optional(expanded(3)) : std::nullopt;
  return {expanded(0), expanded(1), expanded(2), mask, settings.dtype, settings.scale, settings.causal};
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

bool CpuBackend::supports(const Rope& problem) const { return problem.dtype == DType::f32; }

void CpuBackend::rope(const Rope& problem, const Array& x, const Array& cosines, const Array& sines, float* out) {
  const RotateKernel kernel = rotate_kernel(problem.interleaved);
  Shape pairs = x.layout.shape;
  pairs.back() /= 2;
  const Array table = {cosines.memory, broadcast(cosines.layout, pairs), cosines.dtype};
  const HeadArray rows(x);
  const HeadArray angles(table);
  const std::int64_t length = x.layout.shape[-2];
  const std::int64_t size = rows.columns;
  parallel_ranges(rows.heads.count() * length, ceil_div(16384, size), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t head = begin / length; head * length < end; ++head) {
      const float* from = reinterpret_cast<const float*>(x.memory) + position_of(rows.heads, head);
      const std::int64_t start = position_of(angles.heads, head);
      const std::int64_t first = head * length;
      for (std::int64_t row = std::max(begin, first) - first; row < std::min(length, end - first); ++row) {
        const std::int64_t at = start + row * angles.row_stride;
        kernel(from + row * rows.row_stride, reinterpret_cast<const float*>(cosines.memory) + at,
               reinterpret_cast<const float*>(sines.memory) + at, size / 2, out + (first + row) * size);
      }
    }
  });
}

}  // namespace kiln::detail::cpu
