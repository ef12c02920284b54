// The elements that both sides of a check against Python expect. scripts/formats/patterns.py computes the same ones.
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/complex.h"
#include "kiln/files.h"
#include "kiln/native.h"

namespace kiln::test {

inline constexpr const char* non_ascii_name = "層/größe";

/// Floats count in quarters, complex numbers are x + (1 - 2x)i for those, and integers use all their bits.
inline AnyTensor file_pattern(const Shape& shape, DType dtype = DType::f32) {
  if (kind_of(dtype) == Complex) {
    const AnyTensor x = file_pattern(shape, dtype == DType::c64 ? DType::f32 : DType::f64);
    return make_complex(x, 1 - 2 * x);
  }
  std::size_t count = 1;
  for (const std::int64_t size : shape) count *= static_cast<std::size_t>(size);
  std::vector<double> reals(count);
  std::vector<std::uint64_t> integers(count);
  for (std::size_t i = 0; i < count; ++i) {
    reals[i] = dtype == DType::boolean ? static_cast<double>(i % 3 == 0) : (static_cast<double>(i) - 3) / 4;
    integers[i] = (i + 1) * 0x9E3779B97F4A7C15;
  }
  const AnyTensor wide = kind_of(dtype) == Int ? detail::from_memory(integers.data(), count, shape, DType::u64)
                                               : detail::from_memory(reals.data(), count, shape, DType::f64);
  return wide.to(dtype);
}

/// A matrix of each dtype that `format` has, and the shapes and names that formats tend to get wrong.
inline NamedTensors assorted_tensors(FileFormat format) {
  using enum DType;
  std::vector<DType> dtypes = {f32, f64, f16, i64, i32, i16, i8};
  if (format != FileFormat::npy && format != FileFormat::npz) dtypes.push_back(bf16);
  if (format != FileFormat::gguf) dtypes.insert(dtypes.end(), {u8, u16, u32, u64, boolean});
  NamedTensors tensors = {
      {"scalar", file_pattern(Shape{})}, {"empty", file_pattern({0, 3})}, {non_ascii_name, file_pattern({2, 3, 4})}};
  for (const DType dtype : dtypes) tensors.emplace_back(to_string(dtype), file_pattern({2, 3}, dtype));
  return tensors;
}

/// One of each common type of value.
inline Metadata assorted_gguf_metadata() {
  return {{"general.architecture", "test"},
          {"test.count", 70'000U},
          {"test.epsilon", 0.25F},
          {"test.flag", true},
          {"test.tokens", std::vector<std::string>{"a", "層"}},
          {"test.numbers", std::vector{1, -2, 300}}};
}

}  // namespace kiln::test
