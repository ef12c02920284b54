#include "backend/fast_kernels.h"

#include "backend/cpu/fast_kernels.h"
#include "backend/gpu/devices.h"

namespace kiln::detail {
namespace {

constinit thread_local int reference_scopes = 0;

}  // namespace

FastKernels fast_kernels(Device device) {
  if (reference_scopes > 0) return {};
  if (device != Device::cpu()) return gpu::backend_of(device).fast_kernels();
  return {cpu::attention_kernels(), cpu::convolution_kernels(), cpu::normalization_kernels(), cpu::pooling_kernels(),
          cpu::quantized_kernels()};
}

ReferenceOnly::ReferenceOnly() { ++reference_scopes; }

ReferenceOnly::~ReferenceOnly() { --reference_scopes; }

}  // namespace kiln::detail
