// Tensors from the caller's numbers and memory.
#include "kiln/native.h"

#include <cstring>

#include "backend/backend.h"
#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "kiln/detail/exchange.h"
#include "ops/checks.h"
#include "ops/tensor/export.h"
#include "ops/transfer.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

/// The lowest and highest byte offset of an element of a layout that is not empty.
std::pair<std::int64_t, std::int64_t> byte_reach(const char* operation, const Layout& layout, std::int64_t size) {
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    std::int64_t reach = 0;
    std::int64_t span = 0;
    std::int64_t& end = layout.strides[axis] < 0 ? lowest : highest;
    if (__builtin_mul_overflow(layout.strides[axis], size, &reach) ||
        __builtin_mul_overflow(reach, layout.shape[axis] - 1, &reach) || __builtin_add_overflow(end, reach, &end) ||
        __builtin_sub_overflow(highest, lowest, &span) || span >> 62 != 0) {
      fail<ShapeError>("{}: {} with strides {}: the offsets overflow", operation, layout.shape, layout.strides);
    }
  }
  return {lowest, highest};
}

AnyTensor borrowed(const char* operation, const void* data, const Shape& shape, DType dtype, bool read_only,
                   const BorrowOptions& options, Device device = Device::cpu()) {
  backend_for(device);  // It must be present.
  const std::int64_t count = checked_count(operation, shape);
  Layout layout = row_major(shape);
  if (!options.strides.empty()) {
    if (options.strides.rank() != shape.rank()) {
      fail<ShapeError>("{}: {} with strides {}: each axis needs one stride", operation, shape, options.strides);
    }
    layout.strides = options.strides;
  }
  // `ExternalMemory::read_only` keeps const memory from being written.
  auto* first = static_cast<std::byte*>(const_cast<void*>(data));
  Memory memory(first, 0, nullptr);
  if (count > 0) {
    const std::int64_t size = element_size(dtype);
    if (data == nullptr) fail<ValueError>("{}: the pointer is null, but {} has {} elements", operation, shape, count);
    const std::int64_t alignment = element_size(real_dtype(dtype));
    if (reinterpret_cast<std::uintptr_t>(data) % static_cast<std::uintptr_t>(alignment) != 0) {
      fail<ValueError>("{}: the pointer is not aligned to the {} bytes of {}; copy the elements first", operation,
                       alignment, real_dtype(dtype));
    }
    const auto [lowest, highest] = byte_reach(operation, layout, size);
    layout.offset = -lowest / size;
    memory = Memory(first + lowest, highest - lowest + size, nullptr);
    accept_memory(device, memory.data(), memory.bytes());
  }
  ExternalMemory external = {.owner = until_idle(device, options.owner),
                             .read_only = read_only || options.immutable,
                             .shared = !options.immutable};
  return tensor_over(make_ref<Block>(std::move(memory), device, std::move(external)), layout, dtype);
}

}  // namespace

void throw_ragged(const char* operation, int axis, std::int64_t expected, std::int64_t found) {
  fail<ShapeError>("{}: the input is ragged: along axis {}, one list has {} items and another {}", operation, axis,
                   expected, found);
}

AnyTensor uninitialized(const Shape& shape, DType dtype) {
  checked_count("to_tensor", shape);
  return fusion::allocated(shape, dtype, Device::cpu());
}

AnyTensor from_scalars(const PoolVector<Scalar>& values, const Shape& shape, Kind kind, const TensorOptions& options) {
  const DType dtype = checked_dtype("Tensor", options.dtype, kind);
  AnyTensor result = uninitialized(shape, dtype);
  const DType stored = real_dtype(dtype);
  const std::int64_t size = element_size(stored);
  std::byte* next = fusion::array_of(result).memory;
  const DefaultFloatingPointMode mode;
  const auto append = [&](const Scalar& number) {
    copy_element(to_bits(number, stored, mode).bytes, size, next);
    next += size;
  };
  for (const Scalar& value : values) {
    check_holds("Tensor", dtype, value);
    append(value.real());
    if (kind == Complex) append(value.imag());
  }
  return on_device(std::move(result), options.device);
}

AnyTensor from_memory(const void* data, std::size_t count, const Shape& shape, DType dtype) {
  AnyTensor result = uninitialized(resolved_shape("from_span", shape, {count}), dtype);
  if (count > 0) std::memcpy(fusion::array_of(result).memory, data, static_cast<std::size_t>(result.byte_size()));
  return on_default_device(std::move(result));
}

AnyTensor on_default_device(AnyTensor x) { return on_device(std::move(x), {}); }

AnyTensor borrow(const void* data, const Shape& shape, DType dtype, bool read_only, const BorrowOptions& options) {
  return borrowed("borrow", data, shape, dtype, read_only, options);
}

AnyTensor import_memory(const char* operation, const SharedMemory& memory, const ShareOptions& options,
                        bool read_only) {
  return borrowed(operation, memory.data, memory.shape, memory.dtype, read_only,
                  {.strides = memory.strides, .owner = memory.owner, .immutable = options.immutable}, memory.device);
}

}  // namespace kiln::detail
