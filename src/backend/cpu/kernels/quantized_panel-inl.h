// Many rows of activations times a panel of quantized weights.
//
// Each lane is a column, so no sum crosses lanes. A span's integers must be scaled before the next span's are added,
// which leaves nothing to accumulate in registers. Those hold the span's levels instead, while all rows pass by, and
// the sums stay in L1: their load and store use ports that are otherwise idle.
#if defined(KILN_QUANTIZED_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_QUANTIZED_PANEL_INL_H
#undef KILN_QUANTIZED_PANEL_INL_H
#else
#define KILN_QUANTIZED_PANEL_INL_H
#endif

#include "backend/cpu/kernels/quantized_span-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

template <class Arithmetic>
struct PanelKernels {
  /// A span's levels take half of the registers.
  static constexpr int vectors = vector_registers / 16;
  static constexpr std::int64_t width = vectors * lanes<float>;
  static constexpr int quads = Arithmetic::span / 4;

  /// They are laid out [group, row].
  struct Group {
    std::int8_t codes[Arithmetic::planes][activation_group];
    float scale;
    float sums[Arithmetic::spans];
  };

  static void round_rows(const float* x, std::int64_t row_stride, std::int64_t rows, std::int64_t depth,
                         std::byte* rounded) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t index = 0; index * activation_group < depth; ++index) {
        Group& group = reinterpret_cast<Group*>(rounded)[index * rows + row];
        HWY_ALIGN std::int32_t codes[activation_group];
        group.scale = round_group(x + row * row_stride, depth, index, codes);
        for (int s = 0; s < Arithmetic::spans; ++s) {
          Quads total = splat<std::int32_t>(0);
          for (std::int64_t i = s * Arithmetic::span; i < (s + 1) * Arithmetic::span; i += lanes<float>) {
            const Quads some = load(codes + i);
            total = total + some;
            KILN_UNROLLED
            for (int plane = 0; plane < Arithmetic::planes; ++plane) {
              Arithmetic::store_plane(some, plane, group.codes[plane] + i);
            }
          }
          group.sums[s] = Arithmetic::weighed(hn::GetLane(hn::SumOfLanes(Tag<std::int32_t>(), total)), group.scale);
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
    for (const Group* end = group + rows; group != end; ++group, sums += width) {
      const auto activations = [&](int plane, int q) HWY_ATTR {
        std::int32_t four = 0;
        hwy::CopyBytes<4>(group->codes[plane] + s * Arithmetic::span + 4 * q, &four);
        return splat(four);
      };
      Quads products[vectors];
      Arithmetic::template sum<quads>([&](int v, int q) HWY_ATTR { return held[v][q]; }, activations, products);
      const Vector<float> own_scale = splat(group->scale);
      const Vector<float> code_sum = splat(group->sums[s]);
      KILN_UNROLLED
      for (int v = 0; v < vectors; ++v) {
        float* total = sums + v * lanes<float>;
        store<float>(Arithmetic::add_scaled(load(total), products[v], scale[v] * own_scale, shift[v], code_sum), total);
      }
    }
  }

  HWY_FLATTEN static void multiply(const std::byte* rounded, std::int64_t rows, const UnpackedWeights& panel,
                                   std::int64_t groups, const Upcoming& upcoming, float* sums) {
    std::fill_n(sums, rows * width, 0.0F);
    for (std::int64_t index = 0; index < groups; ++index) {
      prefetch_lines(upcoming.bytes, index * upcoming.for_each_group,
                     (upcoming.for_each_group + cache_line - 1) / cache_line);
      for (int s = 0; s < Arithmetic::spans; ++s) {
        const std::int64_t at = (index * Arithmetic::spans + s) * width;
        add_span(reinterpret_cast<const Group*>(rounded) + index * rows, rows, s, panel.levels + at * Arithmetic::span,
                 panel.scales + at, panel.shifts + at, sums);
      }
    }
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
