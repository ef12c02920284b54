// The CPU's `AttentionKernels`.
#include <algorithm>

#include "backend/cpu/attention/attention_tiles.h"
#include "backend/cpu/fast_kernels.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/walk.h"

namespace kiln::detail::cpu {
namespace {

class CpuAttention final : public AttentionKernels {
 public:
  void attend(const Attention& attention, std::byte* statistics, std::byte* out) const override {
    attention_forward(attention, statistics, out);
  }

  void attend_backward(const Attention& attention, const Array& result, const std::byte* statistics,
                       const Array& gradient, const AttentionGradients& out) const override {
    attention_backward(attention, result, statistics, gradient, out);
  }

  void rotate(const Array& x, const Array& cosines, const Array& sines, bool neighbours, float* out) const override {
    const RotateKernel kernel = rotate_kernel(neighbours);
    const HeadArray rows(x);
    const HeadArray angles(cosines);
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
};

}  // namespace

const AttentionKernels* attention_kernels() {
  static constexpr CpuAttention kernels;
  return &kernels;
}

}  // namespace kiln::detail::cpu
