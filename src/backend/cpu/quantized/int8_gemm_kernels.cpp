#include "backend/cpu/quantized/int8_gemm_kernels.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/quantized/int8_gemm_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/quantized/column_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

HWY_NOINLINE std::int32_t sum_of_codes(const std::int8_t* codes, std::int64_t count) {
  return std::accumulate(codes, codes + count, 0);
}

template <bool HasDot>
struct Int8Gemm {
  static constexpr int vectors = vector_registers == 32 ? 4 : 2;
  static constexpr int tile_rows = HasDot ? 6 : 4;
  static constexpr std::int64_t width = vectors * lanes<float>;
  static constexpr std::uint8_t bias = is_arm_vector ? 0 : 128;
  static_assert(width <= max_int8_panel_width);

  static void sum_rows(const CodeRows& x, std::int32_t* sums) {
    constexpr std::int64_t step = sizeof(Quads);
    for (std::int64_t row = 0; row < x.count; ++row) {
      const std::int8_t* codes = x.codes + row * x.stride;
      Quads some = splat<std::int32_t>(0);
      std::int64_t k = 0;
      for (; k + step <= x.depth; k += step) some = add_quads<HasDot>(some, each_byte(1), load_quads(codes + k));
      const std::int32_t total = hn::GetLane(hn::SumOfLanes(Tag<std::int32_t>(), some));
      sums[row] = total + sum_of_codes(codes + k, x.depth - k);
    }
  }

  /// Where the four codes from `k` on are read. The last four overlap those before them, rather than leave the row.
  static HWY_INLINE std::int64_t quad_start(std::int64_t k, std::int64_t depth) { return std::min(k, depth - 4); }

  /// The lanes beyond the last column repeat it.
  static void pack(const CodeRows& columns, Int8Panel& panel) {
    const std::int64_t depth = columns.depth;
    panel.columns = columns.count;
#pragma GCC unroll 1
    for (std::int64_t first = 0; first < width; first += lanes<float>) {
      const std::uint8_t* codes[lanes<float>];
      for (std::int64_t lane = 0; lane < lanes<float>; ++lane) {
        codes[lane] = reinterpret_cast<const std::uint8_t*>(columns.codes) +
                      std::min(first + lane, columns.count - 1) * columns.stride;
      }
      std::uint8_t* to = panel.levels + 4 * first;
      Quads sums[2] = {splat<std::int32_t>(0), splat<std::int32_t>(0)};
      const auto keep = [&](Quads levels, Quads& sum) HWY_ATTR {
        store<std::int32_t>(levels, reinterpret_cast<std::int32_t*>(to));
        to += 4 * width;
        sum = add_quads<HasDot>(sum, levels, each_byte(1));
      };
      std::int64_t k = 0;
#if HWY_TARGET != HWY_SCALAR
      // The processor does not foresee reads from so many rows, so the next ones are prefetched from front to back.
      const auto next = reinterpret_cast<std::uintptr_t>(codes[0]) + lanes<float> * columns.stride;
      for (; k + 16 <= depth; k += 16) {
        for (std::int64_t line = 0; line < 16 * lanes<float>; line += 64)
          __builtin_prefetch(std::bit_cast<const void*>(next + k * lanes<float> + line));
        Quads four[4];
        load_words([&](int lane) { return codes[lane] + k; }, four);
        KILN_UNROLLED
        for (int i = 0; i < 4; ++i) keep(hn::Xor(four[i], each_byte(bias)), sums[i % 2]);
      }
#endif
      for (; k < depth; k += 4) {
        const std::int64_t start = quad_start(k, depth);
        std::uint8_t bytes[sizeof(Quads)];
#pragma GCC unroll 1
        for (std::int64_t lane = 0; lane < lanes<float>; ++lane)
          hwy::CopyBytes<4>(codes[lane] + start, bytes + 4 * lane);
        const auto unseen = static_cast<std::int32_t>(~0U << (8 * (k - start)));
        keep(hn::And(hn::Xor(load_quads(bytes), each_byte(bias)), splat(unseen)), sums[0]);
      }
      store<std::int32_t>(sums[0] + sums[1], panel.level_sums + first);
    }
  }

  /// Multiplies the rows from `first` on. Those beyond the last one repeat it.
  template <int Rows>
  static HWY_INLINE void multiply_tile(const CodeRows& x, std::int64_t first, const std::uint8_t* levels,
                                       std::int32_t* products) {
    const std::int8_t* rows[Rows];
    Quads sums[Rows][vectors];
    KILN_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      rows[r] = x.codes + std::min(first + r, x.count - 1) * x.stride;
      KILN_UNROLLED
      for (int v = 0; v < vectors; ++v) sums[r][v] = splat<std::int32_t>(0);
    }
    const std::int64_t depth = x.depth;
    std::int64_t k = 0;
    do {
      Quads own[vectors];
      KILN_UNROLLED
      for (int v = 0; v < vectors; ++v) own[v] = load_quads(levels + k * width + v * sizeof(Quads));
      KILN_UNROLLED
      for (int r = 0; r < Rows; ++r) {
        const Quads shared = splat_quad(rows[r] + quad_start(k, depth));
        KILN_UNROLLED
        for (int v = 0; v < vectors; ++v) sums[r][v] = add_quads<HasDot>(sums[r][v], own[v], shared);
      }
      k += 4;
    } while (k < depth);
    KILN_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      KILN_UNROLLED
      for (int v = 0; v < vectors; ++v) store<std::int32_t>(sums[r][v], products + r * width + v * lanes<float>);
    }
  }

  static HWY_INLINE void scale_row(const std::int32_t* products, std::int32_t row_sum, const Int8Panel& panel,
                                   float* out) {
    float spare[width];
    float* to = panel.columns == width ? out : spare;
#pragma GCC unroll 1
    for (std::int64_t i = 0; i < width; i += lanes<float>) {
      const Quads exact =
          load(products + i) - load(panel.zero_levels + i) * splat(row_sum) - load(panel.corrections + i);
      store<float>(hn::ConvertTo(Tag<float>(), exact) * load(panel.scales + i), to + i);
    }
    if (to != out) std::copy_n(spare, panel.columns, out);
  }

  static void multiply(const CodeRows& given, const std::int32_t* row_sums, const Int8Panel& panel, float* out,
                       std::int64_t out_stride) {
    const CodeRows x = given;
    HWY_ALIGN std::int32_t products[tile_rows * width];
    for (std::int64_t first = 0; first < x.count;) {
      const std::int64_t rows = x.count - first > 2 ? std::min<std::int64_t>(x.count - first, tile_rows) : 1;
      if (rows == 1) {
        multiply_tile<1>(x, first, panel.levels, products);
      } else {
        multiply_tile<tile_rows>(x, first, panel.levels, products);
      }
#pragma GCC unroll 1
      for (std::int64_t r = 0; r < rows; ++r, ++first)
        scale_row(products + r * width, row_sums[first], panel, out + first * out_stride);
    }
  }

  static constexpr Int8GemmKernels kernels = {width, bias, sum_rows, pack, multiply};
};

Int8GemmKernels choose_int8_gemm_kernels() {
  static const bool has_instruction = has_dot_instruction();
  // NOLINTNEXTLINE(misc-redundant-expression): the two are the same on some targets
  return has_instruction ? Int8Gemm<may_have_dot_instruction>::kernels : Int8Gemm<false>::kernels;
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_int8_gemm_kernels);

Int8GemmKernels int8_gemm_kernels() { return HWY_DYNAMIC_DISPATCH(choose_int8_gemm_kernels)(); }

}  // namespace kiln::detail::cpu
#endif
