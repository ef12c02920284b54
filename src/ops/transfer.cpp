// Moving elements between the host and a device.
#include "ops/transfer.h"

#include "backend/backend.h"
#include "fusion/fusion.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {

AnyTensor transferred(Device device, const AnyTensor& x) {
  if (!x.has_value()) return x;
  if (x.device() != Device::cpu() && device != Device::cpu()) return transferred(device, transferred(Device::cpu(), x));
  AnyTensor result = fusion::allocated(x.shape(), x.dtype(), device);
  if (x.size() == 0) return result;
  std::byte* to = fusion::array_of(result).memory;
  if (device == Device::cpu()) {
    read_to_host(x, x.dtype(), to);
  } else {
    backend_for(device).upload(first_element(in_row_major(x, x.dtype())), x.byte_size(), to);
  }
  return result;
}

void read_to_host(const AnyTensor& x, DType dtype, std::byte* host) {
  if (x.device() == Device::cpu()) return fusion::store(x, {host, row_major(x.shape()), dtype});
  // Widening on the host moves fewer bytes, and does not need a device that has f64.
  if (element_size(dtype) > element_size(plain_dtype(x.dtype()))) {
    return read_to_host(transferred(Device::cpu(), plain(x)), dtype, host);
  }
  backend_for(x.device()).download(first_element(in_row_major(x, dtype)), bytes_for(x.shape(), dtype), host);
}

AnyTensor on_device(AnyTensor x, std::optional<Device> device) {
  const Device target = device.value_or(default_device());
  if (x.device() == target) return x;
  return x.to(target);
}

}  // namespace kiln::detail
