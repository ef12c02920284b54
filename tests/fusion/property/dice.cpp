#include "fusion/property/dice.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <string>
#include <utility>

namespace kiln::test::model {

std::int64_t Dice::between(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(bits_() % static_cast<std::uint64_t>(high - low + 1));
}

DType Dice::dtype(Kind kind) {
  using enum DType;
  if (kind == Float) return one_of({f32, f32, f32, f32, f32, f64, f64, f16, bf16});
  return kind == Int ? one_of({i64, i64, i32, i32, i16, i8, u8, u8, u16, u32, u64}) : boolean;
}

Shape Dice::shape(std::int64_t count) {
  const int rank = one_of({1, 2, 2, 2, 3, 3, 4});
  Shape sizes;
  while (sizes.rank() < rank - 1) {
    const std::int64_t size = one_of({1, 2, 3, 5, 8, 10, 17, 33, 64, 127, 257});
    if (size > count) continue;
    sizes.push_back(size);
    count = (count + size - 1) / size;
  }
  sizes.push_back(count);
  std::swap(sizes[below(rank)], sizes[rank - 1]);
  return sizes;
}

Shape Dice::factors(std::int64_t count) {
  Shape sizes;
  for (int attempt = 0; attempt < 12 && sizes.rank() < 3; ++attempt) {
    const std::int64_t size = one_of({1, 2, 2, 3, 4, 5, 8, 10, 11, 17, 33, 64, 127, 257});
    if (count % size != 0 || percent(30)) continue;
    sizes.push_back(size);
    count /= size;
  }
  sizes.push_back(count);
  std::swap(sizes[below(sizes.rank())], sizes[sizes.rank() - 1]);
  return sizes;
}

Shape Dice::part_of(const Shape& shape) {
  if (percent(40)) return shape;
  Shape sizes;
  for (int axis = percent(50) ? 0 : below(shape.rank() + 1); axis < shape.rank(); ++axis) {
    sizes.push_back(percent(40) ? 1 : shape[axis]);
  }
  return sizes;
}

Axes Dice::permutation(int rank) {
  Axes order;
  for (int axis = 0; axis < rank; ++axis) {
    order.push_back(axis);
    std::swap(order[below(axis + 1)], order[axis]);
  }
  return order;
}

Cell Dice::real(int style) {
  using Limits = std::numeric_limits<double>;
  if (style < 2) return {.real = static_cast<double>(between(-6, 6)) / 2};
  if (style == 2 && below(200) == 0) {
    return {.real = one_of({Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(), -0.0, 1e-41, 3e38, 6e-8})};
  }
  return {.real = static_cast<double>(bits_() >> 11U) * 0x1p-50 - 4};
}

Cell Dice::whole(int style) {
  if (style < 2) return {.whole = static_cast<std::int64_t>(bits_())};
  if (style < 4) return {.whole = between(-2, 2)};
  const std::int64_t magnitude = between(1, 60);
  return {.whole = percent(50) ? magnitude : -magnitude};
}

Array Dice::array(DType dtype, const Shape& shape) {
  const int style = below(10);
  Cells cells(static_cast<std::size_t>(element_count(shape)));
  for (Cell& cell : cells) {
    if (dtype == DType::qfloat) {
      cell = {.real = quantization_scale * static_cast<float>(between(-128, 127) - quantization_zero_point)};
    } else if (dtype == DType::boolean) {
      cell = {.whole = below(10) <= style ? 1 : 0};
    } else {
      cell = fitted(kind_of(dtype) == Float ? real(style) : whole(style), dtype);
    }
  }
  return array_of(dtype, shape, std::move(cells));
}

int scaled_count(int usual) {
  const char* scale = std::getenv("KILN_TEST_SCALE");  // NOLINT(concurrency-mt-unsafe): no test sets it
  return scale == nullptr ? usual : std::max(static_cast<int>(usual * std::stod(scale)), 1);
}

}  // namespace kiln::test::model
