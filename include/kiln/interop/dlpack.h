/// \file
/// Sharing memory through DLPack, with the legacy `DLManagedTensor` or the versioned struct of DLPack 1.x.
///
/// Nothing is copied, each side sees the other's writes, and either may be destroyed first. Gradients do not cross.
#pragma once

// All copies of DLPack's header share one include guard, so the first that a program includes is the one in force.
#ifndef DLPACK_DLPACK_H_
#if __has_include(<dlpack/dlpack.h>) || !__has_include(<ATen/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#include <ATen/dlpack.h>
#endif
#endif

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "kiln/detail/exchange.h"
#include "kiln/error.h"
#include "kiln/tensor.h"

// A header older than 1.0 lacks it. Pointers to it can still pass between Kiln and other libraries.
struct DLManagedTensorVersioned;

namespace kiln {

// This names nothing that DLPack 0.6 lacks, so it is the same code in every source of a program, whatever their
// headers.
namespace detail::dlpack {

/// The start of `DLManagedTensorVersioned`, which every major version keeps.
struct Prefix {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  void* context;
  void (*deleter)(DLManagedTensorVersioned* self);
};

/// The layout of `DLManagedTensorVersioned` in major version 1. Being another type, it is copied to and from as bytes.
struct Versioned {
  Prefix prefix;
  std::uint64_t flags;
  DLTensor tensor;
};

inline constexpr std::uint64_t read_only_flag = 1;
inline constexpr std::uint64_t copied_flag = 2;
inline constexpr std::uint8_t bool_code = 6;

#if defined(DLPACK_MAJOR_VERSION) && DLPACK_MAJOR_VERSION == 1
static_assert(sizeof(Versioned) == sizeof(DLManagedTensorVersioned) &&
              offsetof(Prefix, deleter) == offsetof(DLManagedTensorVersioned, deleter) &&
              offsetof(Versioned, flags) == offsetof(DLManagedTensorVersioned, flags) &&
              offsetof(Versioned, tensor) == offsetof(DLManagedTensorVersioned, dl_tensor));
#endif

inline constexpr std::pair<DType, DLDataType> dtypes[] = {
    {DType::f32, {kDLFloat, 32, 1}},     {DType::f64, {kDLFloat, 64, 1}},   {DType::f16, {kDLFloat, 16, 1}},
    {DType::bf16, {kDLBfloat, 16, 1}},   {DType::i64, {kDLInt, 64, 1}},     {DType::i32, {kDLInt, 32, 1}},
    {DType::i16, {kDLInt, 16, 1}},       {DType::i8, {kDLInt, 8, 1}},       {DType::u8, {kDLUInt, 8, 1}},
    {DType::u16, {kDLUInt, 16, 1}},      {DType::u32, {kDLUInt, 32, 1}},    {DType::u64, {kDLUInt, 64, 1}},
    {DType::boolean, {bool_code, 8, 1}}, {DType::c64, {kDLComplex, 64, 1}}, {DType::c128, {kDLComplex, 128, 1}},
};

inline DLDataType exported_dtype(DType dtype) {
  for (const auto& [ours, theirs] : dtypes) {
    if (ours == dtype) return theirs;
  }
  throw TypeError("to_dlpack: DLPack has no dtype for " + to_string(dtype));
}

inline DType imported_dtype(DLDataType dtype) {
  if (dtype.lanes != 1) {
    throw TypeError("from_dlpack: each element has " + std::to_string(dtype.lanes) +
                    " lanes, and Kiln takes only 1; export the lanes as an axis");
  }
  for (const auto& [ours, theirs] : dtypes) {
    if (theirs.code == dtype.code && theirs.bits == dtype.bits) return ours;
  }
  throw TypeError("from_dlpack: Kiln has no dtype for type code " + std::to_string(dtype.code) +
                  (dtype.code == kDLComplex ? " (complex)" : "") + " with " + std::to_string(dtype.bits) +
                  " bits; convert the tensor first");
}

inline Device imported_device(const DLDevice& device) {
  // A later version's device may be out of range for this header's enumeration.
  std::int32_t type = 0;
  std::memcpy(&type, &device.device_type, sizeof(type));
  if (type == kDLCUDA) return Device::cuda(device.device_id);
  if (type != kDLCPU && type != kDLCUDAHost && type != kDLROCMHost) {
    throw DeviceError("from_dlpack: the tensor is on DLPack device type " + std::to_string(type) +
                      ", not in host or CUDA memory; move it to the CPU first");
  }
  return Device::cpu();
}

inline SharedMemory imported_memory(const DLTensor& tensor, const std::shared_ptr<const void>& owner) {
  const Device device = imported_device(tensor.device);
  const DType dtype = imported_dtype(tensor.dtype);
  if (tensor.ndim < 0 || tensor.ndim > max_rank) {
    throw ShapeError("from_dlpack: the tensor has " + std::to_string(tensor.ndim) + " axes; Kiln takes 0 to " +
                     std::to_string(max_rank));
  }
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  if (rank > 0 && tensor.shape == nullptr) throw ValueError("from_dlpack: the tensor has axes, but its shape is null");
  return {.data = tensor.data != nullptr ? static_cast<std::byte*>(tensor.data) + tensor.byte_offset : nullptr,
          .shape = std::span(tensor.shape, rank),
          .strides = std::span(tensor.strides, tensor.strides != nullptr ? rank : 0),  // None means row-major.
          .dtype = dtype,
          .owner = owner,
          .device = device};
}

/// Calls `deleter`, which may be null, when its last copy is gone, or at once if it cannot be allocated.
template <class Managed>
std::shared_ptr<const void> adopt(Managed* managed, void (*deleter)(Managed*)) {
  return {managed, [deleter](Managed* self) {
            if (deleter != nullptr) deleter(self);
          }};
}

inline Prefix prefix_of(const DLManagedTensorVersioned* managed) {
  Prefix prefix;
  std::memcpy(&prefix, managed, sizeof(prefix));
  return prefix;
}

/// All that one export allocates: the struct that the consumer gets, and what that points to.
struct Export {
  Export(const char* operation, const AnyTensor& x, const ShareOptions& options)
      : memory(export_memory(operation, x, Expressible::any_strides, options)), empty(x.size() == 0) {
    // Some consumers take no negative stride, so one that addresses nothing should not stand in their way.
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (empty || memory.shape[axis] == 1) memory.strides[axis] = std::abs(memory.strides[axis]);
    }
  }

  DLTensor tensor() {
    return {.data = empty ? nullptr : memory.data,
            .device = {memory.device == Device::cpu() ? kDLCPU : kDLCUDA, memory.device.index()},
            .ndim = memory.shape.rank(),
            .dtype = exported_dtype(memory.dtype),
            .shape = memory.shape.begin(),
            .strides = memory.strides.begin(),
            .byte_offset = 0};
  }

  SharedMemory memory;
  bool empty;
  DLManagedTensor legacy = {};
  alignas(Versioned) std::byte versioned[sizeof(Versioned)] = {};
};

}  // namespace detail::dlpack

/// A legacy DLPack tensor over the memory of `x`, with its shape, strides and dtype. Whoever takes it calls its
/// `deleter` once, on any thread. `x` first gets a block of its own if a clone holds its block or that is read-only, so
/// the call needs exclusive access to the storage, as a write does.
///
/// Throws `DeviceError` for OpenCL, `TypeError` if `x` is quantized, and `GradientError` if it is tracked outside a
/// `NoGrad` scope.
[[nodiscard]] inline DLManagedTensor* to_dlpack(const AnyTensor& x, const ShareOptions& options = {}) {
  using detail::dlpack::Export;
  auto exported = std::make_unique<Export>("to_dlpack", x, options);
  exported->legacy = {.dl_tensor = exported->tensor(),
                      .manager_ctx = exported.get(),
                      .deleter = [](DLManagedTensor* self) { delete static_cast<Export*>(self->manager_ctx); }};
  return &exported.release()->legacy;
}

/// As `to_dlpack`, in the struct of DLPack 1.x. It is flagged read-only if `options.immutable` is set.
[[nodiscard]] inline DLManagedTensorVersioned* to_dlpack_versioned(const AnyTensor& x,
                                                                   const ShareOptions& options = {}) {
  namespace dlpack = detail::dlpack;
  auto exported = std::make_unique<dlpack::Export>("to_dlpack_versioned", x, options);
  const auto deleter = [](DLManagedTensorVersioned* self) {
    delete static_cast<dlpack::Export*>(dlpack::prefix_of(self).context);
  };
  // 1.2 is the first version to promise strides.
  const dlpack::Versioned contents = {
      .prefix = {.major_version = 1, .minor_version = 2, .context = exported.get(), .deleter = deleter},
      .flags = options.immutable ? dlpack::read_only_flag : 0,
      .tensor = exported->tensor()};
  std::memcpy(exported->versioned, &contents, sizeof(contents));
  return reinterpret_cast<DLManagedTensorVersioned*>(exported.release()->versioned);
}

/// A tensor over the memory of `managed`, which it takes over: the deleter is called exactly once, when nothing refers
/// to the memory any more or before this throws.
///
/// Throws `TypeError` for several lanes or a dtype that Kiln lacks, `ShapeError` for more than 8 axes, `DeviceError`
/// unless it is in host or CUDA memory, and `ValueError` for a null pointer or elements that are not aligned to their
/// size.
[[nodiscard]] inline AnyTensor from_dlpack(DLManagedTensor* managed, const ShareOptions& options = {}) {
  namespace dlpack = detail::dlpack;
  if (managed == nullptr) throw ValueError("from_dlpack: the tensor is null");
  const std::shared_ptr<const void> owner = dlpack::adopt(managed, managed->deleter);
  return detail::import_memory("from_dlpack", dlpack::imported_memory(managed->dl_tensor, owner), options);
}

/// The same for the struct of DLPack 1.x. Memory that is flagged read-only is never written: a write moves the tensor
/// elsewhere. It also throws `ValueError` for another major version.
[[nodiscard]] inline AnyTensor from_dlpack(DLManagedTensorVersioned* managed, const ShareOptions& options = {}) {
  namespace dlpack = detail::dlpack;
  if (managed == nullptr) throw ValueError("from_dlpack: the tensor is null");
  const dlpack::Prefix prefix = dlpack::prefix_of(managed);
  const std::shared_ptr<const void> owner = dlpack::adopt(managed, prefix.deleter);
  if (prefix.major_version != 1) {
    throw ValueError("from_dlpack: the tensor is of DLPack " + std::to_string(prefix.major_version) + "." +
                     std::to_string(prefix.minor_version) + ", and Kiln reads 1.x; ask its producer for that version");
  }
  dlpack::Versioned contents;
  std::memcpy(&contents, managed, sizeof(contents));
  // Nobody else can reach a copy that was made for this call.
  const bool immutable = options.immutable || (contents.flags & dlpack::copied_flag) != 0;
  return detail::import_memory("from_dlpack", dlpack::imported_memory(contents.tensor, owner), {.immutable = immutable},
                               /*read_only=*/(contents.flags & dlpack::read_only_flag) != 0);
}

}  // namespace kiln
