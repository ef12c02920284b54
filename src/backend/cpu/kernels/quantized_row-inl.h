// One row of activations times quantized weights, which is bound by reading the weights.
#if defined(KILN_QUANTIZED_ROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_QUANTIZED_ROW_INL_H
#undef KILN_QUANTIZED_ROW_INL_H
#else
#define KILN_QUANTIZED_ROW_INL_H
#endif

#include <cstring>

#include "backend/cpu/kernels/quantized_span-inl.h"
#include "backend/cpu/kernels/quantized_steps-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Two distant columns at a time, each prefetched this many bytes ahead, read faster than a plain loop over memory
/// does.
inline constexpr int streams = 2;
inline constexpr std::int64_t prefetch_distance = 2048;

template <class Arithmetic>
struct RowKernels {
  static constexpr int spans = Arithmetic::spans;

  struct Step {
    std::int8_t codes[Arithmetic::planes][2][sizeof(Quads)];
    /// These are for each lane.
    float scales[lanes<float>];
    float sums[spans][lanes<float>];
  };

  static void round_row(const float* x, std::int64_t depth, std::byte* steps) {
    for (std::int64_t first = 0; first * activation_group < depth; first += step_groups) {
      Step& step = reinterpret_cast<Step*>(steps)[first / step_groups];
      for (int group = 0; group < step_groups; ++group) {
        HWY_ALIGN std::int32_t codes[activation_group];
        const float scale = round_group(x, depth, first + group, codes);
        for (int plane = 0; plane < Arithmetic::planes; ++plane) {
          for (int i = 0; i < activation_group; i += lanes<float>) {
            Arithmetic::store_plane(load(codes + i), plane, &step.codes[plane][i / 16][16 * group + i % 16]);
          }
        }
        for (int lane = 0; lane < 4; ++lane) {
          int sums[spans] = {};
          for (int i = 0; i < 8; ++i) sums[i / 4 % spans] += codes[i / 4 * 16 + 4 * lane + i % 4];
          step.scales[4 * group + lane] = scale;
          for (int s = 0; s < spans; ++s) step.sums[s][4 * group + lane] = Arithmetic::weighed(sums[s], scale);
        }
      }
    }
  }

  static HWY_INLINE Vector<float> add_step(Vector<float> total, const Step& step, const StepWeights& weights) {
    KILN_UNROLLED
    for (int s = 0; s < spans; ++s) {
      Quads products[1];
      Arithmetic::template sum<2 / spans>(
          [&](int /*vector*/, int half) HWY_ATTR { return Arithmetic::prepared(weights.levels[s + half]); },
          [&](int plane, int half) HWY_ATTR { return load_quads(step.codes[plane][s + half]); }, products);
      total = Arithmetic::add_scaled(total, products[0], weights.scales[s] * load(step.scales),
                                     Arithmetic::prepared_shift(weights.shifts[s]), load(step.sums[s]));
    }
    return total;
  }

  template <class Reader, int First = 0>
  static HWY_INLINE Vector<float> add_unit(Vector<float> total, const Step* steps, const Unit& unit) {
    total = add_step(total, *steps, Reader::template read<First>(unit));
    if constexpr (First + step_groups == Reader::unit_groups) {
      return total;
    } else {
      return add_unit<Reader, First + step_groups>(total, steps + 1, unit);
    }
  }

  /// `Streams` columns that are `apart` from each other.
  template <class Reader, int Streams>
  static HWY_INLINE void dot_columns(const Step* steps, const PackedColumns& weights, std::int64_t column,
                                     std::int64_t apart, float* out) {
    const auto unit_at = [&](int stream, std::int64_t index) {
      const std::int64_t own = column + stream * apart;
      const std::int64_t number = Reader::has_numbers ? own * weights.spans + index * Reader::unit_groups * spans : 0;
      return Unit{
          reinterpret_cast<const std::uint8_t*>(weights.bytes) + own * weights.stride + index * Reader::unit_bytes,
          weights.scales + number, weights.shifts + number};
    };
    Vector<float> totals[Streams];
    for (Vector<float>& total : totals) total = splat(0.0F);
    const std::int64_t units = weights.length / Reader::unit_bytes;
    for (std::int64_t index = 0; index < units; ++index, steps += Reader::unit_groups / step_groups) {
      KILN_UNROLLED
      for (int i = 0; i < Streams; ++i) {
        const Unit unit = unit_at(i, index);
        KILN_UNROLLED
        for (int line = 0; line < Reader::unit_bytes; line += cache_line)
          prefetch(unit.bytes, prefetch_distance + line);
        totals[i] = add_unit<Reader>(totals[i], steps, unit);
      }
    }
    KILN_UNROLLED
    for (int i = 0; i < Streams; ++i) {
      // Beyond the end the activations are zero, and the scales finite.
      if (const std::int64_t rest = weights.length % Reader::unit_bytes; Reader::unit_groups < 8 && rest > 0) {
        Unit unit = unit_at(i, units);
        std::uint8_t padded[Reader::unit_bytes] = {};
        unit.bytes = static_cast<const std::uint8_t*>(std::memcpy(padded, unit.bytes, static_cast<std::size_t>(rest)));
        totals[i] = add_unit<Reader>(totals[i], steps, unit);
      }
      out[column + i * apart] = hn::GetLane(hn::SumOfLanes(Tag<float>(), totals[i]));
    }
  }

  template <class Reader>
  HWY_FLATTEN static void dot(const std::byte* rounded, const PackedColumns& given, std::int64_t columns, float* out) {
    const PackedColumns weights = given;
    const auto* steps = reinterpret_cast<const Step*>(rounded);
    const std::int64_t apart = columns / streams;
    for (std::int64_t column = 0; column < apart; ++column) {
      dot_columns<Reader, streams>(steps, weights, column, apart, out);
    }
    for (std::int64_t column = apart * streams; column < columns; ++column) {
      dot_columns<Reader, 1>(steps, weights, column, 0, out);
    }
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
