// ONNX's types of elements, and the dtypes that hold them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kiln/dtype.h"

namespace kiln::onnx {

/// The numbers are those of `TensorProto.DataType`.
enum class ElementType : std::int32_t {
  undefined,
  float32,
  uint8,
  int8,
  uint16,
  int16,
  int32,
  int64,
  string,
  boolean,
  float16,
  float64,
  uint32,
  uint64,
  complex64,
  complex128,
  bfloat16,
  float8e4m3fn,
  float8e4m3fnuz,
  float8e5m2,
  float8e5m2fnuz,
  uint4,
  int4,
  float4e2m1,
  float8e8m0,
  uint2,
  int2,
  float6e2m3,
  float6e3m2,
};

/// A number that is no type gives `undefined`.
ElementType element_type(std::int64_t number);

/// As in ONNX's documentation: "float", "int64", "float8e5m2".
std::string to_string(ElementType type);

/// The bits of one stored element, or 0 for a string or an unknown type.
int stored_bits(ElementType type);

/// The dtype that holds each value of the type exactly, if Kiln reads that type.
std::optional<DType> holding_dtype(ElementType type);

/// Whether the type has fewer values than its holding dtype, as int4 has beside i8.
bool is_narrow(ElementType type);

}  // namespace kiln::onnx
