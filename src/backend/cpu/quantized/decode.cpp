// The values or codes of a quantized array of any layout.
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels/unpack.h"
#include "backend/cpu/thread_pool.h"
#include "backend/cpu/walk.h"
#include "core/scheme.h"

namespace kiln::detail::cpu {

void CpuBackend::decode(const Array& x, DType dtype, std::byte* out) {
  const UnpackKernels kernels = unpack_kernels(x);
  const Layout layout = coalesced(x.layout);
  const std::int64_t run = layout.strides.back() == 1 ? layout.shape.back() : 1;
  const int bias = x.quantization->format.bias;
  parallel_ranges(layout.count(), 16384, [&](std::int64_t begin, std::int64_t end) {
    while (begin < end) {
      const std::int64_t count = std::min(run - begin % run, end - begin);
      if (dtype == DType::f32) {
        kernels.widen(x, position_of(layout, begin), count, reinterpret_cast<float*>(out) + begin);
      } else {
        std::uint8_t* codes = reinterpret_cast<std::uint8_t*>(out) + begin;
        kernels.levels(x, position_of(layout, begin), count, codes);
        for (std::int64_t i = 0; i < count; ++i) codes[i] = static_cast<std::uint8_t>(codes[i] - bias);
      }
      begin += count;
    }
  });
}

}  // namespace kiln::detail::cpu
