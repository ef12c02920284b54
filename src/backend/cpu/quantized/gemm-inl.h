// Quantized GEMM: many rows of activations times one panel of unpacked weights.
//
// Each lane is an output column, so no sum crosses lanes. The integer sum of a span must be scaled before the next span
// is added, so there is nothing to accumulate in registers. The registers hold the span's levels instead, while all of
// the rows pass by. The f32 sums stay in L1, and their loads and stores use execution ports that are otherwise idle.
#if defined(KILN_QUANTIZED_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_QUANTIZED_GEMM_INL_H
#undef KILN_QUANTIZED_GEMM_INL_H
#else
#define KILN_QUANTIZED_GEMM_INL_H
#endif

#include <bit>
#include <span>
#include <utility>

#include "backend/cpu/quantized/span_arithmetic-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

template <class Arithmetic>
struct QuantizedGemm {
  /// The width of a panel in vectors, chosen so that the levels of one span take half of the registers.
  static constexpr int vectors = vector_registers / 16;
  static constexpr std::int64_t width = vectors * lanes<float>;
  static constexpr int quads = Arithmetic::span / 4;

  /// One quantized group of one row. The groups of a block of rows are laid out as [groups, rows].
  struct Group {
    std::int8_t codes[activation_group];
    float scale;
    float sums[Arithmetic::spans];
  };

  /// Lists the outliers in order of their group, so that they read a panel from its start to its end. Within a group
  /// the rows alternate, because two consecutive outliers of one row would wait for each other's sums.
  static void list_outliers(const SplitRows& x, std::int64_t groups, PanelOutlier* outliers) {
    for (std::int64_t index = 0; index < groups; ++index) {
      std::uint32_t left[max_panel_rows];
      std::int32_t waiting[max_panel_rows];
      int count = 0;
      for (std::int32_t row = 0; row < x.rows; ++row) {
        left[row] = x.splits[row * groups + index].outliers;
        waiting[count] = row;
        count += left[row] != 0 ? 1 : 0;
      }
      while (count > 0) {
        for (int i = 0, end = std::exchange(count, 0); i < end; ++i) {
          const std::int32_t row = waiting[i];
          const std::int64_t at = index * activation_group + std::countr_zero(left[row]);
          *outliers++ = {.level = at / 4 * 4 * width + at % 4,
                         .sum = static_cast<std::int32_t>(row * width),
                         .value = x.values[row * x.row_stride + at]};
          left[row] &= left[row] - 1;
          waiting[count] = row;
          count += left[row] != 0 ? 1 : 0;
        }
      }
    }
  }

  static void quantize_rows(const SplitRows& x, std::byte* quantized, PanelOutlier* outliers) {
    const std::int64_t groups = (x.depth + activation_group - 1) / activation_group;
    list_outliers(x, groups, outliers);
    for (std::int64_t row = 0; row < x.rows; ++row) {
      for (std::int64_t index = 0; index < groups; ++index) {
        Group& group = reinterpret_cast<Group*>(quantized)[index * x.rows + row];
        HWY_ALIGN std::int32_t codes[activation_group];
        group.scale =
            quantize_group(x.values + row * x.row_stride, x.depth, index, x.splits[row * groups + index], codes);
        for (int s = 0; s < Arithmetic::spans; ++s) {
          Quads total = splat<std::int32_t>(0);
          for (std::int64_t i = s * Arithmetic::span; i < (s + 1) * Arithmetic::span; i += lanes<float>) {
            const Quads some = load(codes + i);
            total = total + some;
            store_bytes(some, group.codes + i);
          }
          group.sums[s] =
              Arithmetic::code_sum_term(hn::GetLane(hn::SumOfLanes(Tag<std::int32_t>(), total)), group.scale);
        }
      }
    }
  }

  static HWY_INLINE void add_span(const Group* group, std::int64_t rows, int s, const std::uint8_t* levels,
                                  const float* scales, const float* shifts, float* sums) {
    Quads held[vectors][quads];
    Vector<float> scale[vectors];
    Vector<float> shift[vectors];
    KILN_UNROLLED
    for (int v = 0; v < vectors; ++v) {
      KILN_UNROLLED
      for (int q = 0; q < quads; ++q) {
        held[v][q] = Arithmetic::prepared(load_quads(levels + 4 * (q * width + v * lanes<float>)));
      }
      scale[v] = load(scales + v * lanes<float>);
      shift[v] = Arithmetic::prepared_shift(load(shifts + v * lanes<float>));
    }
    Quads products[vectors];
    const auto multiply_row = [&](const Group& own) HWY_ATTR {
      const auto activations = [&](int q) HWY_ATTR {
        std::int32_t four = 0;
        hwy::CopyBytes<4>(own.codes + s * Arithmetic::span + 4 * q, &four);
        return splat(four);
      };
      Arithmetic::template sum<quads>([&](int v, int q) HWY_ATTR { return held[v][q]; }, activations, products);
    };
    const auto add_row = [&](const Group& own, const Quads* finished, float* totals) HWY_ATTR {
      KILN_UNROLLED
      for (int v = 0; v < vectors; ++v) {
        float* total = totals + v * lanes<float>;
        store<float>(
            Arithmetic::add_scaled(load(total), finished[v], splat(own.scale), scale[v], shift[v], splat(own.sums[s])),
            total);
      }
    };
    // The loop is software-pipelined: a row is scaled after the next one has been multiplied. Its products are ready by
    // then, so the scaling does not fill the processor's queues with waiting instructions.
    multiply_row(*group);
    for (const Group* last = group + rows - 1; group != last; ++group, sums += width) {
      Quads finished[vectors];
      KILN_UNROLLED
      for (int v = 0; v < vectors; ++v) finished[v] = products[v];
      multiply_row(group[1]);
      add_row(*group, finished, sums);
    }
    add_row(*group, products, sums);
  }

  static HWY_INLINE void add_outliers(std::span<const PanelOutlier> outliers, UnpackedWeights panel, float* sums) {
    for (const PanelOutlier outlier : outliers) {
      const std::uint64_t scale_offset = static_cast<std::uint64_t>(outlier.level) / (Arithmetic::span * width) * width;
      KILN_UNROLLED
      for (int v = 0; v < vectors; ++v) {
        const std::int64_t column = v * lanes<float>;
        // Loading from the address of the wanted level puts that level in the lowest byte of each lane.
        const Quads levels = hn::And(load_quads(panel.levels + outlier.level + 4 * column), splat<std::int32_t>(255));
        const Vector<float> weights = Arithmetic::decoded(levels, load(panel.scales + scale_offset + column),
                                                          load(panel.shifts + scale_offset + column));
        float* total = sums + outlier.sum + column;
        store<float>(hn::MulAdd(weights, splat(outlier.value), load(total)), total);
      }
    }
  }

  HWY_FLATTEN static void multiply(const std::byte* quantized, std::span<const PanelOutlier> outliers,
                                   std::int64_t rows, const UnpackedWeights& panel, std::int64_t groups,
                                   const PrefetchRange& prefetch_range, float* sums) {
    std::fill_n(sums, rows * width, 0.0F);
    for (std::int64_t index = 0; index < groups; ++index) {
      prefetch_lines(prefetch_range.bytes, index * prefetch_range.bytes_per_group,
                     (prefetch_range.bytes_per_group + cache_line - 1) / cache_line);
      for (int s = 0; s < Arithmetic::spans; ++s) {
        const std::int64_t at = (index * Arithmetic::spans + s) * width;
        add_span(reinterpret_cast<const Group*>(quantized) + index * rows, rows, s,
                 panel.levels + at * Arithmetic::span, panel.scales + at, panel.shifts + at, sums);
      }
    }
    add_outliers(outliers, panel, sums);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
