#include "backend/fast_kernels.h"

#include "backend/cpu/fast_kernels.h"
#include "backend/gpu/devices.h"
#include "core/context.h"

namespace kiln::detail {

FastKernels fast_kernels(Device device) {
  if (current_context.reference_only) return {};
  if (device != Device::cpu()) return gpu::backend_of(device).fast_kernels();
  return {cpu::attention_kernels(), cpu::convolution_kernels(), cpu::normalization_kernels(), cpu::pooling_kernels(),
          cpu::quantized_kernels()};
}

}  // namespace kiln::detail
