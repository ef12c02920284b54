/// \file
/// Sharing memory with ATen, the tensor library of PyTorch. A program that includes this links libtorch itself.
///
/// Nothing is copied, each side sees the other's writes, and either may be destroyed first. Gradients do not cross.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/GradMode.h>
#include <c10/util/StringUtil.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "kiln/detail/exchange.h"
#include "kiln/error.h"
#include "kiln/tensor.h"

namespace kiln {

namespace detail {

inline constexpr std::pair<DType, at::ScalarType> aten_dtypes[] = {
    {DType::f32, at::kFloat},     {DType::f64, at::kDouble},       {DType::f16, at::kHalf},
    {DType::bf16, at::kBFloat16}, {DType::i64, at::kLong},         {DType::i32, at::kInt},
    {DType::i16, at::kShort},     {DType::i8, at::kChar},          {DType::u8, at::kByte},
    {DType::u16, at::kUInt16},    {DType::u32, at::kUInt32},       {DType::u64, at::kUInt64},
    {DType::boolean, at::kBool},  {DType::c64, at::kComplexFloat}, {DType::c128, at::kComplexDouble},
};

inline at::ScalarType aten_dtype(DType dtype) {
  for (const auto& [ours, theirs] : aten_dtypes) {
    if (ours == dtype) return theirs;
  }
  throw TypeError("to_aten: ATen has no dtype for " + to_string(dtype));
}

inline DType dtype_from_aten(at::ScalarType dtype) {
  for (const auto& [ours, theirs] : aten_dtypes) {
    if (theirs == dtype) return ours;
  }
  throw TypeError(c10::str("from_aten: Kiln has no dtype for ", dtype, "; convert the tensor first"));
}

/// Throws unless the elements of `tensor` are what its memory holds at its strides.
inline void check_plain_memory(const at::Tensor& tensor) {
  if (!tensor.defined()) throw ValueError("from_aten: the tensor is undefined");
  if (!tensor.is_cpu() && !tensor.is_cuda()) {
    throw DeviceError(
        c10::str("from_aten: the tensor is on ", tensor.device(), ", not on the CPU or CUDA; pass tensor.cpu()"));
  }
  if (tensor.is_nested()) throw TypeError("from_aten: the tensor is nested; pad it, or pass its parts");
  if (tensor.layout() != at::kStrided || !tensor.has_storage()) {
    throw TypeError(
        c10::str("from_aten: the ", tensor.layout(), " tensor has no strided memory; pass tensor.to_dense()"));
  }
  if (tensor.is_neg() || tensor.is_conj() || tensor._is_zerotensor()) {
    throw ValueError(
        "from_aten: the tensor is lazily negated, conjugated or zero, so its memory holds other values; "
        "pass tensor.clone()");
  }
}

}  // namespace detail

/// An `at::Tensor` over the memory of `x`, with its sizes, strides and dtype. `x` first gets a block of its own if a
/// clone holds its block or that is read-only, so the call needs exclusive access to the storage, as a write does.
///
/// Throws `ShapeError` for a negative stride, `DeviceError` for OpenCL, `TypeError` if `x` is quantized,
/// `ValueError` for borrowed complex elements that are not aligned to their size, and `GradientError` if it is tracked
/// outside a `NoGrad` scope.
[[nodiscard]] inline at::Tensor to_aten(const AnyTensor& x, const ShareOptions& options = {}) {
  const detail::SharedMemory memory =
      detail::export_memory("to_aten", x, detail::Expressible::no_negative_strides, options);
  // ATen's complex types are aligned to their whole size, and `std::complex` only to that of a part.
  const at::ScalarType dtype = detail::aten_dtype(memory.dtype);
  if (x.size() > 0 && reinterpret_cast<std::uintptr_t>(memory.data) % c10::elementSize(dtype) != 0) {
    throw ValueError(c10::str("to_aten: the elements are not aligned to the ", c10::elementSize(dtype), " bytes of ",
                              dtype, "; share a clone(), and not as immutable"));
  }
  const at::Device device = memory.device == Device::cpu()
                                ? at::Device(at::kCPU)
                                : at::Device(at::kCUDA, static_cast<at::DeviceIndex>(memory.device.index()));
  return at::from_blob(
      memory.data, {memory.shape.data(), memory.shape.size()}, {memory.strides.data(), memory.strides.size()},
      [owner = memory.owner](void* /*data*/) {}, at::TensorOptions(dtype).device(device), device);
}

/// A tensor over the memory of `tensor`, with its sizes, strides and dtype. ATen can no longer resize that storage.
///
/// Throws `TypeError` for a sparse or nested tensor or a dtype that Kiln lacks, `ShapeError` for more than 8 axes,
/// `DeviceError` unless it is on the CPU or CUDA, `ValueError` if it is undefined or a lazily negated or conjugated
/// view, and `GradientError` if it requires a gradient outside a `torch::NoGradGuard`.
[[nodiscard]] inline AnyTensor from_aten(const at::Tensor& tensor, const ShareOptions& options = {}) {
  detail::check_plain_memory(tensor);
  const DType dtype = detail::dtype_from_aten(tensor.scalar_type());
  if (tensor.dim() > max_rank) {
    throw ShapeError(c10::str("from_aten: ", tensor.sizes(), " has ", tensor.dim(), " axes; the most is ", max_rank));
  }
  if (tensor.requires_grad() && c10::GradMode::is_enabled()) {
    throw GradientError("from_aten: the tensor requires a gradient, and none crosses the bridge; pass tensor.detach()");
  }
  // The owner is the storage, since set_ can move a tensor off it.
  AnyTensor result =
      detail::import_memory("from_aten",
                            {.data = tensor.mutable_data_ptr(),
                             .shape = tensor.sizes(),
                             .strides = tensor.strides(),
                             .dtype = dtype,
                             .owner = std::make_shared<c10::Storage>(tensor.storage()),
                             .device = tensor.is_cuda() ? Device::cuda(tensor.get_device()) : Device::cpu()},
                            options);
  // Growing it would free the memory.
  tensor.storage().unsafeGetStorageImpl()->set_resizable(false);
  return result;
}

}  // namespace kiln
