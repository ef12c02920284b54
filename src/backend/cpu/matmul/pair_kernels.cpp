#include "backend/cpu/matmul/pair_kernels.h"

#include <cstring>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/matmul/pair_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/bf16_dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t width = lanes<float>;

void pair_f32_columns(const void* from, std::int64_t from_stride, std::int64_t rows, std::int64_t columns, float* to,
                      std::int64_t to_stride) {
  const auto* row = static_cast<const float*>(from);
  for (; rows > 0; --rows, row += from_stride, to += to_stride) {
    std::int64_t i = 0;
    for (; i + 2 * width <= columns; i += 2 * width) {
      store<float>(pairs_of_neighbours(load(row + i), load(row + i + width)), to + i / 2);
    }
    const std::int64_t rest = columns - i;
    if (rest == 0) continue;
    const Floats later = rest > width ? load_first(row + i + width, rest - width) : splat(0.0F);
    store_first(pairs_of_neighbours(load_first(row + i, HWY_MIN(rest, width)), later), to + i / 2, pair_count(rest));
  }
}

void pair_bf16_columns(const void* from, std::int64_t from_stride, std::int64_t rows, std::int64_t columns, float* to,
                       std::int64_t to_stride) {
  const auto* row = static_cast<const std::uint16_t*>(from);
  const auto bytes = static_cast<std::size_t>(columns) * sizeof *row;
  for (; rows > 0; --rows, row += from_stride, to += to_stride) {
    std::memmove(to, row, bytes);
    if (columns % 2 != 0) std::memset(reinterpret_cast<std::byte*>(to) + bytes, 0, sizeof *row);
  }
}

HWY_INLINE Floats pairs_at(const float* first, const float* second) { return pairs_of(load(first), load(second)); }

HWY_INLINE Floats pairs_at(const std::uint16_t* first, const std::uint16_t* second) {
  const hn::Rebind<std::uint16_t, Tag<float>> halves;
  const Tag<std::uint32_t> words;
  return floats_of(hn::Or(hn::PromoteTo(words, hn::LoadU(halves, first)),
                          hn::ShiftLeft<16>(hn::PromoteTo(words, hn::LoadU(halves, second)))));
}

template <class Stored>
void pair_rows(const void* from, std::int64_t from_stride, std::int64_t rows, std::int64_t columns, float* to,
               std::int64_t to_stride) {
  static constexpr Stored zeros[width] = {};
  for (std::int64_t row = 0; row < rows; row += 2, to += to_stride) {
    const Stored* first = static_cast<const Stored*>(from) + row * from_stride;
    const bool is_alone = row + 1 == rows;
    std::int64_t i = 0;
    for (; i + width <= columns; i += width) {
      store<float>(pairs_at(first + i, is_alone ? zeros : first + from_stride + i), to + i);
    }
    if (i == columns) continue;
    Stored padded[2][width] = {};
    const auto bytes = static_cast<std::size_t>(columns - i) * sizeof(Stored);
    std::memcpy(padded[0], first + i, bytes);
    if (!is_alone) std::memcpy(padded[1], first + from_stride + i, bytes);
    store_first(pairs_at(padded[0], padded[1]), to + i, columns - i);
  }
}

const PairKernels* pair_kernels_for(DType dtype) {
  static constexpr PairKernels of_f32 = {pair_f32_columns, pair_rows<float>};
  static constexpr PairKernels of_bf16 = {pair_bf16_columns, pair_rows<std::uint16_t>};
  return dtype == DType::f32 ? &of_f32 : &of_bf16;
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(pair_kernels_for);

const PairKernels& pair_kernels(DType dtype) { return *HWY_DYNAMIC_DISPATCH(pair_kernels_for)(dtype); }

}  // namespace kiln::detail::cpu
#endif
