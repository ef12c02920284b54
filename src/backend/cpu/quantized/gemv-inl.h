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

#include "backend/cpu/quantized/span_arithmetic-inl.h"
#include "backend/cpu/quantized/step_readers-inl.h"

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
  static constexpr int span_lanes = 4 / spans;
  /// Whether the prepared levels are signed. A signed level is shuffled into the top byte of its lane, and then shifted
  /// down, which extends its sign.
  static constexpr bool is_signed = Arithmetic::sign_offset != 0;

  /// Outliers of a step, each in one of the lanes of its span. An unused lane has the value 0.
  struct Outliers {
    /// The shuffle indices that select each lane's weight, if it has one, from each vector of the levels.
    std::int32_t picks[2][lanes<float>];
    float values[lanes<float>];
  };

  /// The quantized activations for one step, in the layout of `StepWeights`.
  struct alignas(sizeof(Quads)) Step {
    std::int8_t codes[2][sizeof(Quads)];
    /// The scale of each lane's group, and the sum of each lane's codes as `code_sum` gives it.
    float scales[lanes<float>];
    typename Arithmetic::CodeSum sums[lanes<float>];
    Outliers* outliers;
    Outliers* outliers_end;
  };

  /// The vector of a step that holds the level at `position` in a group, and its byte in the group's part of that.
  static constexpr int vector_of(int position) { return position % Arithmetic::span / (Arithmetic::span / 2); }
  static constexpr int byte_of(int position) { return spans == 1 ? position % 16 : position / 16 * 8 + position % 8; }

  /// Sets up `lane` to multiply `value` by the weight at `position` in its group.
  static void pick(Outliers& outliers, int lane, int position, float value) {
    const int byte = byte_of(position);
    outliers.picks[1 - vector_of(position)][lane] = zero_but_lowest + 0x80;
    outliers.picks[vector_of(position)][lane] = is_signed ? (byte << 24) + 0x80'8080 : zero_but_lowest + byte;
    outliers.values[lane] = value;
  }

  /// Records in `step` the outliers of one of its groups, whose activations are `x`.
  static void record_outliers(const float* x, std::uint32_t outliers, int group, Step& step) {
    int counts[spans] = {};
    for (; outliers != 0; outliers &= outliers - 1) {
      const int position = std::countr_zero(outliers);
      const int s = position / Arithmetic::span;
      const int earlier = counts[s]++;
      Outliers* some = step.outliers + earlier / span_lanes;
      if (some == step.outliers_end) {
        ++step.outliers_end;
        for (int lane = 0; lane < lanes<float>; ++lane) pick(*some, lane, lane % 4 * 8, 0);
      }
      pick(*some, 4 * group + s * span_lanes + earlier % span_lanes, position, x[position]);
    }
  }

  static void quantize_row(const float* x, std::int64_t depth, const GroupSplit* splits, int bias, std::byte* steps,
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
        std::int8_t bytes[activation_group];
        for (int i = 0; i < activation_group; i += lanes<float>) store_bytes(load(codes + i), bytes + i);
        int sums[4][2] = {};
        KILN_UNROLLED
        for (int i = 0; i < activation_group; i += 4) {
          std::memcpy(&step.codes[vector_of(i)][16 * group + byte_of(i)], bytes + i, 4);
          sums[byte_of(i) / 4][0] += codes[i] + codes[i + 1];
          sums[byte_of(i) / 4][1] += codes[i + 2] + codes[i + 3];
        }
        for (int lane = 0; lane < 4; ++lane) {
          step.scales[4 * group + lane] = scale;
          step.sums[4 * group + lane] = Arithmetic::template code_sum<2>(sums[lane][0], sums[lane][1], bias, scale);
        }
      }
      unused = step.outliers_end;
    }
  }

  /// `quantize_row` for a reader that has the offsets of four steps in one or two vectors. It moves the sums of the
  /// codes into the same arrangement, in the first one or two of those steps.
  static void quantize_row_for_offsets(const float* x, std::int64_t depth, const GroupSplit* splits, int bias,
                                       std::byte* steps, std::byte* outliers) {
    quantize_row(x, depth, splits, bias, steps, outliers);
    constexpr int together = HWY_MIN(4, 8 / step_groups);
    for (std::int64_t first = 0; first * step_groups * activation_group < depth; first += together) {
      Step* some = reinterpret_cast<Step*>(steps) + first;
      float sums[spans][lanes<float>] = {};
      for (int i = 0; i < together; ++i) {
        for (int lane = 0; lane < lanes<float>; ++lane) {
          const int place = i * spans + lane % 4 / span_lanes;
          sums[place / 4][lane / 4 * 4 + place % 4] += some[i].sums[lane];
        }
      }
      for (int v = 0; v < spans; ++v) std::memcpy(some[v].sums, sums[v], sizeof sums[v]);
    }
  }

  static HWY_INLINE Vector<float> add_outliers(Vector<float> total, const Outliers& outliers,
                                               const StepWeights& weights) {
    const auto picked = [&](int half) HWY_ATTR {
      return hn::TableLookupBytesOr0(Arithmetic::prepared(weights.levels[half]), load(outliers.picks[half]));
    };
    const Quads levels = hn::Or(picked(0), picked(1));
    const Vector<float> decoded = Arithmetic::decoded(is_signed ? hn::ShiftRight<24>(levels) : levels, weights.scales,
                                                      Arithmetic::prepared_shift(weights.shifts));
    return hn::MulAdd(decoded, load(outliers.values), total);
  }

  template <int First, class Reader>
  static HWY_INLINE Vector<float> add_step(Vector<float> total, const Step& step, const Reader& reader,
                                           const StepWeights& weights) {
    Quads products[1][1];
    Arithmetic::template sum<2>([&](int /*vector*/, int half)
                                    HWY_ATTR { return Arithmetic::prepared(weights.levels[half]); },
                                [&](int /*row*/, int half) HWY_ATTR { return load_quads(step.codes[half]); },
[&](int /*row*/, int /*vector*/) HWY_ATTR { return Arithmetic::start(load(step.sums)); }, products);
    if constexpr (Reader::has_joint_offsets) {
      constexpr int place = First / step_groups % 4;
      if constexpr (place < spans) total = hn::MulAdd(reader.joint_offsets(place), load(step.sums), total);
      return hn::MulAdd(hn::ConvertTo(Tag<float>(), products[0][0]), weights.scales * load(step.scales), total);
    } else {
      return Arithmetic::add_scaled(total, products[0][0], load(step.scales), weights.scales,
                                    Arithmetic::prepared_shift(weights.shifts), load(step.sums));
    }
  }

  /// Adds the steps from group `First` on. The streams take each step together, so that they share its test for
  /// outliers.
  template <int First, class Reader>
  static HWY_INLINE void add_steps(const Step* step, Reader (&readers)[streams], Vector<float>* totals) {
    StepWeights weights[streams] = {};
    KILN_UNROLLED
    for (int i = 0; i < streams; ++i) {
      weights[i] = readers[i].template read<First>();
      totals[i] = add_step<First>(totals[i], *step, readers[i], weights[i]);
    }
    for (const Outliers* some = step->outliers; some != step->outliers_end; ++some) {
      KILN_UNROLLED
      for (int i = 0; i < streams; ++i) totals[i] = add_outliers(totals[i], *some, weights[i]);
    }
    if constexpr (First + step_groups < Reader::unit_groups) add_steps<First + step_groups>(step + 1, readers, totals);
  }

  template <class Reader>
  static HWY_INLINE void add_units(const Step* steps, const Unit (&units)[streams], Vector<float> (&totals)[streams]) {
    ReaderScratch scratch[streams];
    Reader readers[] = {make_reader<Reader>(units[0], scratch[0]), make_reader<Reader>(units[1], scratch[1])};
    add_steps<0>(steps, readers, totals);
  }

  /// Computes the outputs of `column` and of `column + apart`.
  template <class Reader>
  static HWY_INLINE void dot_columns(const Step* steps, const PackedColumns& weights, std::int64_t column,
                                     std::int64_t apart, float* out) {
    Unit units[streams] = {};
    Vector<float> totals[streams];
    KILN_UNROLLED
    for (int i = 0; i < streams; ++i) {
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
      std::uint8_t padded[streams][Reader::unit_bytes] = {};
      KILN_UNROLLED
      for (int i = 0; i < streams; ++i) {
        std::memcpy(padded[i], units[i].bytes, static_cast<std::size_t>(left));
        units[i].bytes = padded[i];
      }
      add_units<Reader>(steps, units, totals);
    }
    KILN_UNROLLED
    for (int i = 0; i < streams; ++i) out[column + i * apart] = hn::GetLane(hn::SumOfLanes(Tag<float>(), totals[i]));
  }

  /// If the number of columns is odd, both streams compute the middle one.
  template <class Reader>
  HWY_FLATTEN static void gemv(const std::byte* quantized, const PackedColumns& given, std::int64_t columns,
                               float* out) {
    const PackedColumns weights = given;
    const std::int64_t apart = columns / 2;
    for (std::int64_t column = 0; column + apart < columns; ++column) {
      dot_columns<Reader>(reinterpret_cast<const Step*>(quantized), weights, column, apart, out);
    }
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
