// Sharing a tensor's memory: with the caller as a buffer, and with another library through a bridge.
#include "ops/tensor/export.h"

#include <memory>
#include <utility>

#include "autodiff/graph.h"
#include "backend/gpu/devices.h"
#include "core/fail.h"
#include "fusion/fusion.h"
#include "kiln/detail/exchange.h"
#include "kiln/tensor.h"
#include "ops/tensor/writes.h"

namespace kiln::detail {

namespace {

/// The strides of `x`, with those that address nothing put in a form that the other library accepts.
Strides expressible_strides(const char* operation, const AnyTensor& x, Expressible layouts) {
  const Strides packed = row_major(x.shape()).strides;
  if (layouts == Expressible::host_row_major) {
    if (x.is_contiguous()) return packed;
    fail<ShapeError>("{}: {} with strides {}: the other library takes only row-major memory; pass contiguous()",
                     operation, x.shape(), x.strides());
  }
  Strides strides = x.strides();
  for (int axis = 0; layouts == Expressible::no_negative_strides && axis < x.rank(); ++axis) {
    if (strides[axis] >= 0) continue;
    if (x.size() > 0 && x.shape()[axis] > 1) {
      fail<ShapeError>("{}: {} with strides {}: the other library has no negative strides; pass contiguous()",
                       operation, x.shape(), x.strides());
    }
    strides[axis] = packed[axis];
  }
  return strides;
}

}  // namespace

void check_readable(const AnyTensor& x) {
  if (x.device() == Device::cpu()) return;
  gpu::backend_of(x.device()).index_checks().check(gpu::Extent(fusion::array_of(fusion::stable_view(x))));
}

std::shared_ptr<const void> until_idle(Device device, std::shared_ptr<const void> owner) {
  if (device == Device::cpu() || owner == nullptr) return owner;
  return {&backend_for(device), [kept = std::move(owner)](Backend* backend) { backend->wait(); }};
}

void accept_memory(Device device, const std::byte* first, std::int64_t bytes) {
  if (device == Device::cpu()) return;
  gpu::GpuBackend& backend = gpu::backend_of(device);
  backend.driver().synchronize();
  backend.index_checks().clear({first, bytes});
}

std::shared_ptr<void> open_buffer(const AnyTensor& x, DType dtype, bool writable) {
  if (x.dtype() != dtype) {
    fail<TypeError>("buffer: the tensor is {}, not {}; convert it with to, or read it with to_vector", x.dtype(),
                    dtype);
  }
  if (!writable) {
    const auto kept =
        share_new<AnyTensor>(x.device() == Device::cpu() ? fusion::copy(x) : x.detach().to(Device::cpu()));
    const Array array = fusion::array_of(*kept);
    return {kept, array.memory + array.layout.offset * element_size(dtype)};
  }
  if (x.device() != Device::cpu()) {
    fail<DeviceError>("buffer: the host cannot write to the memory of {}; take a const buffer, or assign a tensor",
                      to_string(x.device()));
  }
  if (!x.is_contiguous()) {
    fail<ShapeError>("buffer: {} with strides {} is not contiguous; take a const buffer, or one of contiguous()",
                     x.shape(), x.strides());
  }
  check_writable("buffer", x, "buffer<const T>() to read it");
  const auto pin = share_new<Pin>(fusion::pin_for_writing(x));
  return {pin, pin->data() + view_of(x).layout.offset * element_size(dtype)};
}

void check_on_host(const char* operation, const AnyTensor& x) {
  if (x.device() == Device::cpu()) return;
  fail<DeviceError>("{}: the memory of {} cannot be shared that way; pass to(Device::cpu())", operation,
                    to_string(x.device()));
}

SharedMemory export_memory(const char* operation, const AnyTensor& x, Expressible layouts,
                           const ShareOptions& options) {
  const View& view = view_of(x);
  if (view.dtype == DType::qfloat) {
    fail<TypeError>("{}: a quantized tensor cannot be shared; pass dequantize(x)", operation);
  }
  if (view.storage->tracked && recording_enabled()) {
    fail<GradientError>(
        "{}: this {} tensor is tracked, or shares storage with one, and no gradient crosses the bridge; "
        "pass detach(), or share it inside a NoGrad scope",
        operation, x.shape());
  }
  if (x.device().type() == DeviceType::opencl || layouts == Expressible::host_row_major) check_on_host(operation, x);
  check_readable(x);
  SharedMemory memory;
  memory.device = x.device();
  memory.shape = x.shape();
  memory.strides = expressible_strides(operation, x, layouts);
  memory.dtype = view.dtype;
  std::byte* bytes = nullptr;
  if (Contents contents = options.immutable ? view.storage->read(true) : Contents(); contents.may_keep) {
    // The snapshot holds the block, so a later write moves the tensor to another one.
    bytes = contents.block->data();
    memory.owner = share_new<Ref<Block>>(std::move(contents.block));
  } else {
    const auto pin = share_new<Pin>(fusion::pin_for_writing(x));
    bytes = pin->data();
    memory.owner = pin;
  }
  memory.data = bytes + view.layout.offset * view.stored_size();
  // The other library may read it on any stream.
  if (x.device() != Device::cpu()) gpu::backend_of(x.device()).driver().synchronize();
  // It may also let go while its kernels are still waiting to run, and the pool would hand the memory out at once.
  memory.owner = until_idle(x.device(), std::move(memory.owner));
  return memory;
}

}  // namespace kiln::detail
