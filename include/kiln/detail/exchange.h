// What every bridge needs from the library: strided memory, exported and imported.
#pragma once

#include <cstdint>
#include <memory>

#include "kiln/native.h"

namespace kiln::detail {

struct SharedMemory {
  /// The element whose indices are all zero. It may be null if there are no elements.
  void* data = nullptr;
  Shape shape;
  /// In elements.
  Strides strides;
  DType dtype = DType::f32;
  /// Keeps the memory alive, and at its address.
  std::shared_ptr<const void> owner;
  /// The CPU, or a CUDA device.
  Device device = {};
};

/// The layouts that another library can express.
enum class Expressible : std::uint8_t { any_strides, no_negative_strides, host_row_major };

/// Throws `DeviceError` unless `x` is on the CPU.
void check_on_host(const char* operation, const AnyTensor& x);

/// Exports the memory of `x`, whose storage stays pinned until the owner is released. It throws, before it changes
/// anything, `TypeError` if `x` is quantized, `ShapeError` for a layout that is not expressible, and `GradientError`
/// if `x` is tracked outside a `NoGrad` scope.
SharedMemory export_memory(const char* operation, const AnyTensor& x, Expressible layouts, const ShareOptions& options);

/// A tensor over `memory`, as from `borrow`. If that is `read_only`, a write moves the tensor to memory of its own.
AnyTensor import_memory(const char* operation, const SharedMemory& memory, const ShareOptions& options,
                        bool read_only = false);

}  // namespace kiln::detail
