/// \file
/// Sharing memory with ONNX Runtime 1.22 or later. A program that includes this links ONNX Runtime itself.
///
/// Nothing is copied, each side sees the other's writes, and either may be destroyed first. Gradients do not cross.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kiln/detail/exchange.h"
#include "kiln/error.h"
#include "kiln/tensor.h"

static_assert(ORT_API_VERSION >= 22, "kiln: only from ONNX Runtime 1.22 can an Ort::Value keep outside memory alive");

namespace kiln {

namespace detail {

inline constexpr std::pair<DType, ONNXTensorElementDataType> ort_dtypes[] = {
    {DType::f32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},    {DType::f64, ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE},
    {DType::f16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16},  {DType::bf16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16},
    {DType::i64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64},    {DType::i32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32},
    {DType::i16, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16},    {DType::i8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8},
    {DType::u8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8},     {DType::u16, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16},
    {DType::u32, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32},   {DType::u64, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64},
    {DType::boolean, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL},
};

inline ONNXTensorElementDataType ort_dtype(DType dtype) {
  for (const auto& [ours, theirs] : ort_dtypes) {
    if (ours == dtype) return theirs;
  }
  throw TypeError("to_ort: ONNX Runtime has no dtype for " + to_string(dtype));
}

/// Describes an element type that Kiln lacks. The numbers are ONNX's, and hold where a header is too old to name them.
inline std::string describe_ort_dtype(int number) {
  std::string type = "ONNX element type " + std::to_string(number);
  if (number == 8) return "strings (" + type + ")";
  if (number >= 17 && number <= 20) return "8-bit floats (" + type + ")";
  if (number >= 21 && number <= 23) return "4-bit numbers (" + type + ")";
  return type;
}

inline DType dtype_from_ort(ONNXTensorElementDataType dtype) {
  for (const auto& [ours, theirs] : ort_dtypes) {
    if (theirs == dtype) return ours;
  }
  throw TypeError("from_ort: Kiln has no dtype for " + describe_ort_dtype(dtype) + "; cast the value in the model");
}

/// Throws unless `value` is a dense tensor in host memory.
inline void check_plain_memory(const Ort::Value& value) {
  if (static_cast<const OrtValue*>(value) == nullptr || !value.HasValue()) {
    throw ValueError("from_ort: the value is null, moved from, or an optional that holds nothing");
  }
  if (!value.IsTensor()) {
    throw TypeError("from_ort: the value is not a dense tensor; of a sequence or a map, pass each GetValue(index)");
  }
  const Ort::ConstMemoryInfo memory_info = value.GetTensorMemoryInfo();
  if (memory_info.GetDeviceType() != OrtMemoryInfoDeviceType_CPU) {
    throw DeviceError("from_ort: the value is in " + memory_info.GetAllocatorName() +
                      " memory, not on the CPU; bind that output to the CPU");
  }
}

/// The allocator of one value's memory, whose `Free` releases its owner. ONNX Runtime calls that once, when the last of
/// the values, bindings and runs that refer to the memory is gone.
struct OrtOwner : OrtAllocator {
  explicit OrtOwner(std::shared_ptr<const void> its_owner) : OrtAllocator{}, owner(std::move(its_owner)) {
    version = ORT_API_VERSION;
    Alloc = [](OrtAllocator* /*self*/, std::size_t /*bytes*/) -> void* { return nullptr; };
    Free = [](OrtAllocator* self, void* /*data*/) { delete static_cast<OrtOwner*>(self); };
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
      return static_cast<const OrtOwner*>(self)->memory_info;
    };
  }

  std::shared_ptr<const void> owner;
  Ort::MemoryInfo memory_info = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
};

}  // namespace detail

/// An `Ort::Value` over the memory of `x`, which it keeps alive, as does a binding that is given the value. It serves
/// as an input, or as an output for a run to write into. `x` first gets a block of its own if a clone holds its block
/// or that is read-only, so the call needs exclusive access to the storage, as a write does.
///
/// Throws `DeviceError` unless `x` is on the CPU, `ShapeError` unless it is contiguous, `TypeError` if it is quantized
/// or complex, and `GradientError` if it is tracked outside a `NoGrad` scope.
[[nodiscard]] inline Ort::Value to_ort(const AnyTensor& x, const ShareOptions& options = {}) {
  if (x.kind() == Complex) throw TypeError("to_ort: ONNX Runtime has no complex tensors; pass as_real(z)");
  const detail::SharedMemory memory = detail::export_memory("to_ort", x, detail::Expressible::host_row_major, options);
  auto allocator = std::make_unique<detail::OrtOwner>(memory.owner);
  Ort::Value value =
      Ort::Value::CreateTensor(allocator.get(), memory.data, static_cast<std::size_t>(x.byte_size()),
                               memory.shape.data(), memory.shape.size(), detail::ort_dtype(memory.dtype));
  static_cast<void>(allocator.release());  // The value has it now.
  return value;
}

/// A tensor over the memory of `value`, which it takes over. It may outlive the session that made the value.
///
/// Throws `TypeError` for a sequence, map, sparse tensor or dtype that Kiln lacks, `ShapeError` for more than 8 axes,
/// `DeviceError` unless it is on the CPU, and `ValueError` if it holds nothing. `value` is then as it was.
[[nodiscard]] inline AnyTensor from_ort(Ort::Value&& value, const ShareOptions& options = {}) {
  detail::check_plain_memory(value);
  const Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
  const DType dtype = detail::dtype_from_ort(type.GetElementType());
  const std::vector<std::int64_t> sizes = type.GetShape();
  if (std::cmp_greater(sizes.size(), max_rank)) {
    throw ShapeError("from_ort: the value has " + std::to_string(sizes.size()) + " axes; the most is " +
                     std::to_string(max_rank));
  }
  const auto owner = std::make_shared<Ort::Value>(nullptr);
  AnyTensor result = detail::import_memory(
      "from_ort",
      {.data = value.GetTensorMutableRawData(), .shape = sizes, .strides = {}, .dtype = dtype, .owner = owner},
      options);
  *owner = std::move(value);
  return result;
}

}  // namespace kiln
