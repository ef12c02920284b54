// Quantized GEMV: one row of activations times the weights in their stored format. Its speed is limited by the memory
// bandwidth for the weights.
#if defined(KILN_QUANTIZED_GEMV_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_QUANTIZED_GEMV_INL_H
#undef KILN_QUANTIZED_GEMV_INL_H
#else
#define KILN_QUANTIZED_GEMV_INL_H
#endif

#include <bit>
#include <cstring>

#include "backend/cpu/quantized/gemv_readers-inl.h"
#include "backend/cpu/quantized/span_arithmetic-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// The kernel reads two distant columns at a time, and prefetches each this many bytes ahead. That is faster than one
/// sequential pass over memory.
inline constexpr int streams = 2;
inline constexpr std::int64_t prefetch_distance = 2048;

template <class Arithmetic>
struct QuantizedGemv {
  static constexpr int spans = Arithmetic::spans;
  /// Whether the prepared levels are signed. A signed level is shuffled into the top byte of its lane, and then shifted
  /// down, which extends its sign.
  static constexpr bool is_signed = Arithmetic::sign_offset != 0;

  /// Up to four outliers for each span of a step, in the four lanes of their group. An unused lane has the value 0.
  struct Outliers {
    /// The shuffle indices that select each lane's weight, if it has one, from each half of the levels.
    std::int32_t picks[2][lanes<float>];
    float values[spans][lanes<float>];
  };

  /// The quantized activations for one step, in the layout of `StepWeights`.
  struct alignas(sizeof(Quads)) Step {
    std::int8_t codes[2][sizeof(Quads)];
    /// The scale of each lane's group, and the sum of each lane's codes as `code_sum_term` gives it.
    float scales[lanes<float>];
    float sums[spans][lanes<float>];
    Outliers* outliers;
    Outliers* outliers_end;
  };

  /// Sets up `lane` to multiply `value` by the weight at `position` in its group.
  static void pick(Outliers& outliers, int lane, int position, float value) {
    const int half = position / 16;
    if constexpr (spans == 1) outliers.picks[1 - half][lane] = zero_but_lowest + 0x80;
    outliers.picks[half][lane] = is_signed ? ((position % 16) << 24) + 0x80'8080 : zero_but_lowest + position % 16;
    outliers.values[half % spans][lane] = value;
  }

  /// Records in `step` the outliers of one of its groups, whose activations are `x`.
  static void record_outliers(const float* x, std::uint32_t outliers, int group, Step& step) {
    int counts[spans] = {};
    for (; outliers != 0; outliers &= outliers - 1) {
      const int position = std::countr_zero(outliers);
      const int earlier = counts[position / Arithmetic::span]++;
      Outliers* some = step.outliers + earlier / 4;
      if (some == step.outliers_end) {
        ++step.outliers_end;
        for (int lane = 0; lane < lanes<float>; ++lane) {
          for (int s = 0; s < spans; ++s) pick(*some, lane, s * Arithmetic::span, 0);
        }
      }
      pick(*some, 4 * group + earlier % 4, position, x[position]);
    }
  }

  static void quantize_row(const float* x, std::int64_t depth, const GroupSplit* splits, std::byte* steps,
                           std::byte* outliers) {
    auto* unused = reinterpret_cast<Outliers*>(outliers);
    for (std::int64_t first = 0; first * activation_group < depth; first += step_groups) {
      Step& step = reinterpret_cast<Step*>(steps)[first / step_groups];
      step.outliers = step.outliers_end = unused;
      for (int group = 0; group < step_groups; ++group) {
        const std::int64_t index = first + group;
        const GroupSplit split = index * activation_group < depth ? splits[index] : GroupSplit{};
        if (split.outliers != 0) record_outliers(x + index * activation_group, split.outliers, group, step);
        HWY_ALIGN std::int32_t codes[activation_group];
        const float scale = quantize_group(x, depth, index, split, codes);
        for (int i = 0; i < activation_group; i += lanes<float>) {
          store_bytes(load(codes + i), &step.codes[i / 16][16 * group + i % 16]);
        }
        for (int lane = 0; lane < 4; ++lane) {
          int sums[spans] = {};
          for (int i = 0; i < 8; ++i) sums[i / 4 % spans] += codes[i / 4 * 16 + 4 * lane + i % 4];
          step.scales[4 * group + lane] = scale;
          for (int s = 0; s < spans; ++s) step.sums[s][4 * group + lane] = Arithmetic::code_sum_term(sums[s], scale);
        }
      }
      unused = step.outliers_end;
    }
  }

  static HWY_INLINE Vector<float> add_outliers(Vector<float> total, const Outliers& outliers,
                                               const StepWeights& weights) {
    const auto picked = [&](int half) HWY_ATTR {
      return hn::TableLookupBytesOr0(Arithmetic::prepared(weights.levels[half]), load(outliers.picks[half]));
    };
    KILN_UNROLLED
    for (int s = 0; s < spans; ++s) {
      const Quads levels = spans == 1 ? hn::Or(picked(0), picked(1)) : picked(s);
      const Vector<float> decoded =
          Arithmetic::decoded(is_signed ? hn::ShiftRight<24>(levels) : levels, weights.scales[s],
                              Arithmetic::prepared_shift(weights.shifts[s]));
      total = hn::MulAdd(decoded, load(outliers.values[s]), total);
    }
    return total;
  }

  static HWY_INLINE Vector<float> add_step(Vector<float> total, const Step& step, const StepWeights& weights) {
    KILN_UNROLLED
    for (int s = 0; s < spans; ++s) {
      Quads products[1];
      Arithmetic::template sum<2 / spans>(
          [&](int /*vector*/, int half) HWY_ATTR { return Arithmetic::prepared(weights.levels[s + half]); },
          [&](int half) HWY_ATTR { return load_quads(step.codes[s + half]); }, products);
      total = Arithmetic::add_scaled(total, products[0], load(step.scales), weights.scales[s],
                                     Arithmetic::prepared_shift(weights.shifts[s]), load(step.sums[s]));
    }
    return total;
  }

  /// Adds one unit of each stream. The streams take each step together, so that they share its test for outliers.
  template <class Reader, int First = 0, int Streams>
  static HWY_INLINE void add_units(const Step* step, Unit (&units)[Streams], Vector<float> (&totals)[Streams]) {
    StepWeights weights[Streams] = {};
    KILN_UNROLLED
    for (int i = 0; i < Streams; ++i) {
      if constexpr (First == 0 && requires { Reader::read_factors; }) Reader::read_factors(units[i]);
      weights[i] = Reader::template read<First>(units[i]);
      totals[i] = add_step(totals[i], *step, weights[i]);
    }
    for (const Outliers* some = step->outliers; some != step->outliers_end; ++some) {
      KILN_UNROLLED
      for (int i = 0; i < Streams; ++i) totals[i] = add_outliers(totals[i], *some, weights[i]);
    }
    if constexpr (First + step_groups < Reader::unit_groups) {
      add_units<Reader, First + step_groups>(step + 1, units, totals);
    }
  }

  /// Computes `Streams` outputs, whose columns start at `column` and are `apart` from each other.
  template <class Reader, int Streams>
  static HWY_INLINE void dot_columns(const Step* steps, const PackedColumns& weights, std::int64_t column,
                                     std::int64_t apart, float* out) {
    Unit units[Streams] = {};  // An implicit constructor would not be compiled for this target.
    Vector<float> totals[Streams];
    KILN_UNROLLED
    for (int i = 0; i < Streams; ++i) {
      const std::int64_t own = column + i * apart;
      const std::int64_t scale_offset = Reader::has_separate_scales ? own * weights.spans : 0;
      units[i].bytes = reinterpret_cast<const std::uint8_t*>(weights.bytes) + own * weights.stride;
      units[i].scales = weights.scales + scale_offset;
      units[i].shifts = weights.shifts + scale_offset;
      totals[i] = splat(0.0F);
    }
    std::int64_t left = weights.length;
    for (; left >= Reader::unit_bytes; left -= Reader::unit_bytes, steps += Reader::unit_groups / step_groups) {
      add_units<Reader>(steps, units, totals);
      KILN_UNROLLED
      for (Unit& unit : units) {
        KILN_UNROLLED
        for (int line = 0; line < Reader::unit_bytes; line += cache_line)
          prefetch(unit.bytes, prefetch_distance + line);
        unit.bytes += Reader::unit_bytes;
        if constexpr (Reader::has_separate_scales) {
          unit.scales += Reader::unit_groups * spans;
          unit.shifts += Reader::unit_groups * spans;
        }
      }
    }
    // A last, partial unit is read from a padded copy. Past the end the activations are zero and the scales are finite,
    // so the padding adds nothing.
    if (Reader::unit_groups < 8 && left > 0) {
      std::uint8_t padded[Streams][Reader::unit_bytes] = {};
      KILN_UNROLLED
      for (int i = 0; i < Streams; ++i) {
        std::memcpy(padded[i], units[i].bytes, static_cast<std::size_t>(left));
        units[i].bytes = padded[i];
      }
      add_units<Reader>(steps, units, totals);
    }
    KILN_UNROLLED
    for (int i = 0; i < Streams; ++i) out[column + i * apart] = hn::GetLane(hn::SumOfLanes(Tag<float>(), totals[i]));
  }

  template <class Reader>
  HWY_FLATTEN static void gemv(const std::byte* quantized, const PackedColumns& given, std::int64_t columns,
                               float* out) {
    const PackedColumns weights = given;
    const auto* steps = reinterpret_cast<const Step*>(quantized);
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
