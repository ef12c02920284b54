#include "onnx/format/element_type.h"

#include <iterator>

namespace kiln::onnx {
namespace {

struct TypeRow {
  const char* name;
  int bits;
  std::optional<DType> dtype;
};

// In the order of `ElementType`.
constexpr TypeRow type_rows[] = {
    {"undefined", 0, {}},
    {"float", 32, DType::f32},
    {"uint8", 8, DType::u8},
    {"int8", 8, DType::i8},
    {"uint16", 16, DType::u16},
    {"int16", 16, DType::i16},
    {"int32", 32, DType::i32},
    {"int64", 64, DType::i64},
    {"string", 0, {}},
    {"bool", 8, DType::boolean},
    {"float16", 16, DType::f16},
    {"double", 64, DType::f64},
    {"uint32", 32, DType::u32},
    {"uint64", 64, DType::u64},
    {"complex64", 64, DType::c64},
    {"complex128", 128, DType::c128},
    {"bfloat16", 16, DType::bf16},
    {"float8e4m3fn", 8, DType::f32},
    {"float8e4m3fnuz", 8, DType::f32},
    {"float8e5m2", 8, DType::f32},
    {"float8e5m2fnuz", 8, DType::f32},
    {"uint4", 4, DType::u8},
    {"int4", 4, DType::i8},
    {"float4e2m1", 4, DType::f32},
    {"float8e8m0", 8, DType::f32},
    {"uint2", 2, DType::u8},
    {"int2", 2, DType::i8},
    {"float6e2m3", 6, DType::f32},
    {"float6e3m2", 6, DType::f32},
};

const TypeRow& row_of(ElementType type) { return type_rows[static_cast<std::size_t>(type)]; }

}  // namespace

ElementType element_type(std::int64_t number) {
  return number >= 0 && number < std::ssize(type_rows) ? static_cast<ElementType>(number) : ElementType::undefined;
}

std::string to_string(ElementType type) { return row_of(type).name; }

int stored_bits(ElementType type) { return row_of(type).bits; }

std::optional<DType> holding_dtype(ElementType type) { return row_of(type).dtype; }

bool is_narrow(ElementType type) { return type >= ElementType::float8e4m3fn; }

}  // namespace kiln::onnx
