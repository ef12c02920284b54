#include "onnx/format/elements.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/parallel/thread_pool.h"
#include "core/dtype/dtype.h"
#include "core/storage/block.h"
#include "core/tensor/view.h"
#include "fusion/observer.h"
#include "io/common/float8.h"
#include "kiln/native.h"

namespace kiln::onnx {
namespace {

std::optional<detail::io::Float8> stored_float8(ElementType type) {
  using detail::io::Float8;
  switch (type) {
    case ElementType::float8e4m3fn:
      return Float8::e4m3fn;
    case ElementType::float8e4m3fnuz:
      return Float8::e4m3fnuz;
    case ElementType::float8e5m2:
      return Float8::e5m2;
    case ElementType::float8e5m2fnuz:
      return Float8::e5m2fnuz;
    case ElementType::float8e8m0:
      return Float8::e8m0fnu;
    default:
      return {};
  }
}

/// The value of a code of 2, 4 or 6 bits. The floats among these types have no infinity and no NaN.
float value_of_short_code(int code, ElementType type) {
  const int bits = stored_bits(type);
  const int sign = 1 << (bits - 1);
  if (holding_dtype(type) == DType::u8) return static_cast<float>(code);
  if (holding_dtype(type) == DType::i8) return static_cast<float>((code ^ sign) - sign);
  const int exponent_bits = type == ElementType::float6e3m2 ? 3 : 2;
  const int mantissa_bits = bits - 1 - exponent_bits;
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int exponent = (code & (sign - 1)) >> mantissa_bits;
  const int significand = (exponent == 0 ? 0 : 1 << mantissa_bits) + code % (1 << mantissa_bits);
  const float magnitude = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - mantissa_bits);
  return code < sign ? magnitude : -magnitude;
}

template <class T>
detail::Memory widened_short_codes(const detail::Memory& stored, int stride, ElementType type, std::int64_t count) {
  const int mask = (1 << stored_bits(type)) - 1;
  std::array<T, 64> table{};
  for (int code = 0; code <= mask; ++code)
    table[static_cast<std::size_t>(code)] = static_cast<T>(value_of_short_code(code, type));
  detail::Memory memory = detail::allocate_host(count * std::int64_t{sizeof(T)});
  T* const values = reinterpret_cast<T*>(memory.data());
  const auto* const bytes = reinterpret_cast<const std::uint8_t*>(stored.data());
  detail::cpu::parallel_ranges(count, 1 << 16, [=](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const std::int64_t first_bit = i * stride;
      const int both = bytes[first_bit >> 3] | bytes[(first_bit + stride - 1) >> 3] << 8;
      values[i] = table[static_cast<std::size_t>(both >> (first_bit & 7) & mask)];
    }
  });
  return memory;
}

AnyTensor tensor_of_memory(detail::Memory memory, const Shape& shape, DType dtype) {
  return detail::tensor_over(detail::make_ref<detail::Block>(std::move(memory), Device::cpu()),
                             detail::row_major(shape), dtype);
}

}  // namespace

AnyTensor decoded_tensor(detail::Memory stored, int stride, ElementType type, const Shape& shape) {
  const DType dtype = holding_dtype(type).value();
  const std::int64_t count = element_count(shape);
  if (count == 0) return detail::uninitialized(shape, dtype);
  const std::span bytes(stored.data(), static_cast<std::size_t>(stored.bytes()));
  if (const auto float8 = stored_float8(type)) {
    stored = detail::io::widened_float8(bytes, *float8);
  } else if (stored_bits(type) < 8) {
    stored = dtype == DType::f32 ? widened_short_codes<float>(stored, stride, type, count)
                                 : widened_short_codes<std::int8_t>(stored, stride, type, count);
  } else if (dtype == DType::boolean) {
    for (std::byte& byte : bytes) byte = std::min(byte, std::byte{1});
  }
  return tensor_of_memory(std::move(stored), shape, dtype);
}

AnyTensor scattered_tensor(const AnyTensor& values, std::span<const std::int64_t> positions, const Shape& shape) {
  const std::int64_t width = detail::element_size(values.dtype());
  const std::int64_t count = element_count(shape);
  if (count == 0) return detail::uninitialized(shape, values.dtype());
  detail::Memory memory = detail::allocate_host(count * width);
  std::fill_n(memory.data(), memory.bytes(), std::byte{0});
  const std::byte* next = positions.empty() ? nullptr : detail::view_of(values).block().data();
  for (const std::int64_t position : positions) {
    std::copy_n(next, width, memory.data() + position * width);
    next += width;
  }
  return tensor_of_memory(std::move(memory), shape, values.dtype());
}

}  // namespace kiln::onnx
