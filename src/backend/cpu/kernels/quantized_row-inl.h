// One row of activations times quantized weights, which is bound by reading the weights.
//
// A *step* gives each 128 bits of a vector one group: its first sixteen levels in one vector, and the others in a
// second. The products of the two can then be added as integers, and four bits of each byte make either vector.
#if defined(KILN_QUANTIZED_ROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_QUANTIZED_ROW_INL_H
#undef KILN_QUANTIZED_ROW_INL_H
#else
#define KILN_QUANTIZED_ROW_INL_H
#endif

#include <cstring>

#include "backend/cpu/kernels/quantized_span-inl.h"
#include "core/block_formats.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

inline constexpr std::int64_t step_groups = lanes<float> / 4;

/// Two distant columns at a time, each prefetched this many bytes ahead, read faster than a plain loop over memory
/// does.
inline constexpr int streams = 2;
inline constexpr std::int64_t prefetch_distance = 2048;

/// 16 bytes for each group of a step, which are `stride` apart.
HWY_INLINE Quads load_sixteens(const std::uint8_t* bytes, [[maybe_unused]] std::int64_t stride) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  const auto part = [&](int i)
                        HWY_ATTR { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + i * stride)); };
  const __m256i two = _mm256_inserti128_si256(_mm256_castsi128_si256(part(0)), part(1), 1);
#if HWY_TARGET == HWY_AVX3
  return Quads{_mm512_inserti32x4(_mm512_inserti32x4(_mm512_castsi256_si512(two), part(2), 2), part(3), 3)};
#else
  return Quads{two};
#endif
#else
  return load_quads(bytes);
#endif
}

/// Both halves of 32 bytes for each group.
HWY_INLINE void load_halves(const std::uint8_t* bytes, std::int64_t stride, Quads* halves) {
#if HWY_TARGET == HWY_AVX3
  const auto part = [&](int i)
                        HWY_ATTR { return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes + i * stride)); };
  const __m512i front = _mm512_inserti32x8(_mm512_castsi256_si512(part(0)), part(1), 1);
  const __m512i back = _mm512_inserti32x8(_mm512_castsi256_si512(part(2)), part(3), 1);
  halves[0] = Quads{_mm512_maskz_shuffle_i64x2(0xFF, front, back, 0x88)};
  halves[1] = Quads{_mm512_maskz_shuffle_i64x2(0xFF, front, back, 0xDD)};
#else
  halves[0] = load_sixteens(bytes, stride);
  halves[1] = load_sixteens(bytes + 16, stride);
#endif
}

/// Lane `stride * group + first` of `numbers`, in the four lanes of each group.
HWY_INLINE Vector<float> spread(Vector<float> numbers, int stride, int first) {
  const Quads group = hn::ShiftRight<2>(hn::Iota(Tag<std::int32_t>(), 0));
  return hn::TableLookupLanes(numbers, hn::IndicesFromVec(Tag<float>(), group * splat(stride) + splat(first)));
}

/// The same of the f16 that begins the block of each group.
template <int BlockBytes>
HWY_INLINE Vector<float> spread_halves(const std::uint8_t* bytes) {
#if HWY_TARGET == HWY_AVX3
  const Vector<std::int16_t> words =
      hn::ShiftRight<2>(hn::Iota(Tag<std::int16_t>(), 0)) * splat<std::int16_t>(BlockBytes / 2);
  const __m512i first = _mm512_loadu_si512(bytes);
  const __m512i halves = 3 * BlockBytes < 64
                             ? _mm512_permutexvar_epi16(words.raw, first)
                             : _mm512_permutex2var_epi16(first, words.raw, _mm512_loadu_si512(bytes + 64));
  return Vector<float>{_mm512_maskz_cvtph_ps(0xFFFF, hn::LowerHalf(Vector<std::int16_t>{halves}).raw)};
#elif HWY_TARGET == HWY_AVX2
  const auto repeated = [&](int i) HWY_ATTR {
    return _mm_set1_epi16(block_formats::stored_at<std::int16_t>(bytes + i * BlockBytes));
  };
  return Vector<float>{_mm256_cvtph_ps(_mm_blend_epi32(repeated(0), repeated(1), 0xC))};
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  return splat<float>(block_formats::stored_at<__fp16>(bytes));
#else
  return splat(block_formats::half_at(bytes));
#endif
}

template <class Arithmetic>
struct RowKernels {
  static constexpr int spans = Arithmetic::spans;

  struct Step {
    std::int8_t codes[Arithmetic::planes][2][sizeof(Quads)];
    /// These are for each lane.
    float scales[lanes<float>];
    float sums[spans][lanes<float>];
  };

  struct StepWeights {
    Quads levels[2];
    Vector<float> scales[spans];
    Vector<float> shifts[spans];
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

  static HWY_INLINE float across_lanes(Vector<float> total) { return hn::GetLane(hn::SumOfLanes(Tag<float>(), total)); }

  HWY_FLATTEN static void dot_unpacked(const std::byte* steps, const UnpackedWeights& weights, std::int64_t groups,
                                       std::int64_t columns, const Upcoming& upcoming, float* out) {
    constexpr std::int64_t lines = (step_groups * 4 * (Arithmetic::bits + 1) + cache_line - 1) / cache_line;
    const auto read = [&](std::int64_t group) HWY_ATTR {
      prefetch_lines(upcoming.bytes, group * upcoming.for_each_group, lines);
      StepWeights some = {};
      load_halves(weights.levels + group * activation_group, activation_group, some.levels);
      for (int s = 0; s < spans; ++s) {
        some.scales[s] = spread(load(weights.scales + group * spans), spans, s);
        some.shifts[s] = spread(load(weights.shifts + group * spans), spans, s);
      }
      return some;
    };
    for (std::int64_t column = 0; column < columns; ++column) {
      const auto* step = reinterpret_cast<const Step*>(steps);
      Vector<float> total = splat(0.0F);
      std::int64_t done = 0;
      for (; done + step_groups <= groups; done += step_groups) {
        total = add_step(total, *step++, read(column * groups + done));
      }
      if (done < groups) {
        total = hn::IfThenElse(hn::FirstN(Tag<float>(), static_cast<std::size_t>(4 * (groups - done))),
                               add_step(total, *step, read(column * groups + done)), total);
      }
      out[column] = across_lanes(total);
    }
  }

  /// For Q8_0 and Q4_0.
  template <class Format>
  static HWY_INLINE StepWeights read_blocks(const std::uint8_t* blocks) {
    StepWeights some = {};
    if constexpr (Format::bits == 8) {
      load_halves(blocks + 2, Format::bytes, some.levels);
      for (Quads& half : some.levels) half = hn::Xor(half, each_byte(128));
    } else {
      const Quads both = load_sixteens(blocks + 2, Format::bytes);
      some.levels[0] = hn::And(both, each_byte(15));
      some.levels[1] = hn::And(hn::ShiftRight<4>(both), each_byte(15));
    }
    some.scales[0] = spread_halves<Format::bytes>(blocks);
    some.shifts[0] = splat<float>(Format::bias);
    return some;
  }

  /// `Streams` columns that are `apart` from each other.
  template <class Format, int Streams>
  static HWY_INLINE void dot_some_blocks(const Step* step, const std::byte* blocks, std::int64_t stride,
                                         std::int64_t groups, std::int64_t apart, float* out) {
    constexpr std::int64_t step_bytes = step_groups * Format::bytes;
    const auto* at = reinterpret_cast<const std::uint8_t*>(blocks);
    Vector<float> totals[Streams];
    for (Vector<float>& total : totals) total = splat(0.0F);
    for (; groups >= step_groups; groups -= step_groups, at += step_bytes, ++step) {
      KILN_UNROLLED
      for (int i = 0; i < Streams; ++i) {
        const std::uint8_t* own = at + i * apart * stride;
        for (std::int64_t line = 0; line < step_bytes; line += cache_line) prefetch(own, prefetch_distance + line);
        totals[i] = add_step(totals[i], *step, read_blocks<Format>(own));
      }
    }
    KILN_UNROLLED
    for (int i = 0; i < Streams; ++i) {
      if (groups > 0) {
        std::uint8_t padded[step_bytes] = {};
        std::memcpy(padded, at + i * apart * stride, static_cast<std::size_t>(groups * Format::bytes));
        totals[i] = add_step(totals[i], *step, read_blocks<Format>(padded));
      }
      out[i * apart] = across_lanes(totals[i]);
    }
  }

  template <class Format>
  HWY_FLATTEN static void dot_blocks(const std::byte* steps, const std::byte* blocks, std::int64_t stride,
                                     std::int64_t groups, std::int64_t columns, float* out) {
    const auto* step = reinterpret_cast<const Step*>(steps);
    const std::int64_t apart = columns / streams;
    for (std::int64_t column = 0; column < apart; ++column) {
      dot_some_blocks<Format, streams>(step, blocks + column * stride, stride, groups, apart, out + column);
    }
    for (std::int64_t column = apart * streams; column < columns; ++column) {
      dot_some_blocks<Format, 1>(step, blocks + column * stride, stride, groups, 0, out + column);
    }
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
