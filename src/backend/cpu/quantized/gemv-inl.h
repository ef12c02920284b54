// Quantized GEMV: one row of activations times the weights in their stored format.
//
// As in GEMM, each lane is an output column, so one operation takes an outlier to a whole vector of columns. The levels
// go straight from the reader into the products. A copy of them stays in L1 for the outliers, which are added after
// each *step* of eight groups.
#if defined(KILN_QUANTIZED_GEMV_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_QUANTIZED_GEMV_INL_H
#undef KILN_QUANTIZED_GEMV_INL_H
#else
#define KILN_QUANTIZED_GEMV_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <utility>

#include "backend/cpu/quantized/grid_readers-inl.h"
#include "backend/cpu/quantized/span_arithmetic-inl.h"
#include "backend/rounding.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Says which column each lane computes. The two halves of a vector follow two distant streams of columns, since memory
/// delivers those faster than one. A lane past the end computes the last column again.
struct GemvColumns {
  static constexpr std::int64_t run = lanes<float> / 2;

  std::int64_t first;
  std::int64_t apart;
  std::int64_t count;

  HWY_INLINE std::int64_t operator()(int lane) const {
    return std::min(first + lane % run + lane / run * apart, count - 1);
  }
};

template <class Arithmetic>
struct QuantizedGemv {
  static constexpr int step_groups = 8;
  static constexpr int step_spans = step_groups * Arithmetic::spans;
  static constexpr int quads = Arithmetic::quads;
  static constexpr bool splits_signs = Arithmetic::splits_signs;

  /// The activations of one span. If their signs are split off, `codes` holds the magnitudes.
  struct PlainSpan {
    std::int8_t codes[Arithmetic::span];
    float scale;
    typename Arithmetic::CodeSum sum;
  };
  struct SignedSpan : PlainSpan {
    std::int8_t negative[Arithmetic::span];
    std::int32_t shortfall;
  };
  using Span = std::conditional_t<splits_signs, SignedSpan, PlainSpan>;

  /// The weights of one span. The scale comes first and the shift last, so that a word can be loaded around any level.
  struct alignas(sizeof(Quads)) DecodedSpan {
    float scale[lanes<float>];
    std::uint8_t levels[quads][sizeof(Quads)];
    float shift[lanes<float>];
  };

  /// `span` and `level` count the bytes from the first `DecodedSpan` of the step.
  struct Outlier {
    std::uint16_t span;
    std::uint16_t level;
    float value;
  };

  struct Step {
    Span spans[step_spans];
    const Outlier* outliers;
    const Outlier* outliers_end;
  };

  /// With `EvensFirst`, the activations get the order in which `IntegerReader` gives 4-bit levels.
  template <bool EvensFirst>
  static void quantize_row(const float* x, std::int64_t depth, const GroupSplit* splits, int bias, std::byte* steps,
                           std::byte* outliers) {
    const auto place_of = [](int i) { return EvensFirst ? i / 8 * 8 + i % 2 * 4 + i % 8 / 2 : i; };
    auto* next = reinterpret_cast<Outlier*>(outliers);
    for (std::int64_t index = 0; index * activation_group < depth; ++index) {
      Step& step = reinterpret_cast<Step*>(steps)[index / step_groups];
      const auto in_step = static_cast<int>(index % step_groups);
      if (in_step == 0) step.outliers = next;
      for (std::uint32_t left = splits[index].outliers; left != 0; left &= left - 1) {
        const int position = std::countr_zero(left);
        const auto place = static_cast<int>(in_step * activation_group + place_of(position));
        const std::size_t span = place / Arithmetic::span * sizeof(DecodedSpan);
        const std::size_t level = offsetof(DecodedSpan, levels) + place / 4 % quads * sizeof(Quads) + place % 4;
        *next++ = {.span = static_cast<std::uint16_t>(span),
                   .level = static_cast<std::uint16_t>(span + level),
                   .value = x[index * activation_group + position]};
      }
      step.outliers_end = next;

      typename Arithmetic::Group group;
      Arithmetic::quantize(x, depth, index, splits[index], bias, group);
      for (int s = 0; s < Arithmetic::spans; ++s) {
        Span& span = step.spans[in_step * Arithmetic::spans + s];
        for (int i = 0; i < Arithmetic::span; ++i) span.codes[place_of(i)] = group.codes[s * Arithmetic::span + i];
        span.scale = group.scale;
        span.sum = group.sums[s];
        if constexpr (splits_signs) split_off_signs(span);
      }
    }
  }

  static HWY_INLINE void split_off_signs(SignedSpan& span) {
    int shortfall = 0;
    for (int i = 0; i < Arithmetic::span; ++i) {
      shortfall -= std::min<int>(span.codes[i], 0);
      span.negative[i] = span.codes[i] < 0 ? -1 : 0;
      span.codes[i] = static_cast<std::int8_t>(std::abs(span.codes[i]));
    }
    span.shortfall = shortfall;
  }

  /// The integer sums of one span. `levels(q)` gives its prepared levels.
  template <class Levels>
  static HWY_INLINE Quads multiply_span(const Span& x, const Levels& levels) {
    Quads products[1][1];
    const auto weights = [&](int /*vector*/, int q) HWY_ATTR { return levels(q); };
    if constexpr (splits_signs) {
      // Here it is the activations that are used many times, so the two operands change places.
      Arithmetic::template sum<quads>(
          [&](int /*row*/, int q)
              HWY_ATTR { return SplitSigns{splat_quad(x.codes + 4 * q), splat_quad(x.negative + 4 * q)}; },
          weights, [&](int /*row*/, int /*vector*/) HWY_ATTR { return splat(x.shortfall); }, products);
    } else {
      Arithmetic::template sum<quads>(
          weights, [&](int /*row*/, int q) HWY_ATTR { return splat_quad(x.codes + 4 * q); },
          [&](int /*row*/, int /*vector*/) HWY_ATTR { return Arithmetic::start(splat(x.sum)); }, products);
    }
    return products[0][0];
  }

  template <class Format>
  static HWY_INLINE Floats prepared_shift(const DecodedSpan& span) {
    if constexpr (Arithmetic::has_fixed_zero) {
      return Arithmetic::prepared_shift(splat<float>(Format::bias));
    } else {
      return Arithmetic::prepared_shift(load(span.shift));
    }
  }

  template <class Format>
  static HWY_INLINE Floats add_outlier(Floats total, const Outlier& outlier, const DecodedSpan* decoded) {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(decoded);
    const auto& span = *reinterpret_cast<const DecodedSpan*>(bytes + outlier.span);
    // The load puts the level in the lowest byte of each lane, or in the highest if its sign must be extended.
    const Quads levels = Arithmetic::sign_offset == 0
                             ? hn::And(load_quads(bytes + outlier.level), splat<std::int32_t>(255))
                             : hn::ShiftRight<24>(load_quads(bytes + outlier.level - 3));
    return hn::MulAdd(Arithmetic::decoded(levels, load(span.scale), prepared_shift<Format>(span)), splat(outlier.value),
                      total);
  }

  /// Two sums take turns, so that an outlier need not wait for the one before it.
  template <class Format>
  static HWY_INLINE Floats add_outliers(Floats total, const Step& step, const DecodedSpan* decoded) {
    const Outlier* outlier = step.outliers;
    if (outlier == step.outliers_end) return total;
    Floats other = splat(0.0F);
    if ((step.outliers_end - outlier) % 2 != 0) other = add_outlier<Format>(other, *outlier++, decoded);
    for (; outlier != step.outliers_end; outlier += 2) {
      total = add_outlier<Format>(total, outlier[0], decoded);
      other = add_outlier<Format>(other, outlier[1], decoded);
    }
    return total + other;
  }

  /// While some columns are read side by side, the next ones of both `streams` are prefetched from front to back. This
  /// takes one span's share of them. The spans of a block take turns at the streams, unless there is only one.
  template <class Format>
  static HWY_INLINE void prefetch_share(std::uintptr_t (&streams)[2]) {
    constexpr int block_spans = Format::values / Format::span;
    constexpr std::int64_t share = ceil_div(Format::bytes * lanes<float>, std::max(block_spans, 2));
    KILN_UNROLLED
    for (int turn = 0; turn < (block_spans == 1 ? 2 : 1); ++turn) {
      KILN_UNROLLED
      for (std::int64_t line = 0; line < share; line += cache_line)
        __builtin_prefetch(std::bit_cast<const void*>(streams[0] + line));
      streams[0] = std::exchange(streams[1], streams[0] + share);
    }
  }

  /// Multiplies the row by one vector of columns.
  template <class Format, class Reader>
  static HWY_INLINE Floats dot_columns(const Step* step, const PackedColumns& weights, const GemvColumns& column) {
    constexpr int block_spans = Format::values / Format::span;
    constexpr int step_bytes = step_spans / block_spans * Format::bytes;
    ColumnBlocks blocks = blocks_of_columns(weights, column);
    DecodedSpan all_decoded[step_spans];
    [[maybe_unused]] std::uint8_t padded[lanes<float>][Format::bytes];
    const auto next_after = [&](int lane) {
      return reinterpret_cast<std::uintptr_t>(blocks.columns[lane]) + GemvColumns::run * weights.stride;
    };
    std::uintptr_t streams[] = {next_after(0), next_after(GemvColumns::run)};
    Floats total = splat(0.0F);
    for (std::int64_t done = 0; done < weights.length; ++step) {
      const std::int64_t end =
          block_spans == step_spans ? done + step_bytes : std::min(done + step_bytes, weights.length);
      const Span* x = step->spans;
      for (DecodedSpan* decoded = all_decoded; done < end;
           done += Format::bytes, decoded += block_spans, x += block_spans) {
        // The compiler must not see through the offset, or it would advance a pointer for each column.
        asm("" : "+r"(done));
        blocks.offset = done;
        const auto put = [&](int s, Floats scale, Floats shift) HWY_ATTR {
          store<float>(scale, decoded[s].scale);
          if constexpr (!Arithmetic::has_fixed_zero) store<float>(shift, decoded[s].shift);
        };
        if constexpr (!Arithmetic::has_blocks) {
          if (done + Format::bytes > end) pad_last_blocks(end - done, padded, blocks);
          put_plain_scales<block_spans>(weights, column, done / Format::bytes * block_spans, put);
        } else {
          Reader::scales(blocks, put);
        }
        Reader::levels(blocks, [&](int s, const auto& quad) HWY_ATTR {
          const Quads products = multiply_span(x[s], [&](int q) HWY_ATTR {
            const Quads levels = Arithmetic::prepared(quad(q));
            store<std::uint8_t>(as_lanes<std::uint8_t>(levels), decoded[s].levels[q]);
            return levels;
          });
          total = Arithmetic::add_scaled(total, products, splat(x[s].scale), load(decoded[s].scale),
                                         prepared_shift<Format>(decoded[s]), splat(x[s].sum));
          prefetch_share<Format>(streams);
        });
      }
      total = add_outliers<Format>(total, *step, all_decoded);
    }
    return total;
  }

  /// Points `blocks` at copies of their first `length` bytes. The activations that meet the rest are zero.
  template <int Bytes>
  static HWY_INLINE void pad_last_blocks(std::int64_t length, std::uint8_t (&padded)[lanes<float>][Bytes],
                                         ColumnBlocks& blocks) {
    std::memset(padded, 0, sizeof padded);
    KILN_UNROLLED
    for (int lane = 0; lane < lanes<float>; ++lane) {
      std::memcpy(padded[lane], blocks.block(lane), static_cast<std::size_t>(length));
      blocks.columns[lane] = padded[lane];
    }
    blocks.offset = 0;
  }

  template <int Spans>
  static HWY_INLINE void put_plain_scales(const PackedColumns& weights, const GemvColumns& column, std::int64_t span,
                                          const auto& put) {
    for (int s = 0; s < Spans; ++s) {
      const auto of_columns = [&](const float* all) HWY_ATTR {
        return gather_lanes<float>([&](int lane) { return all + column(lane) * weights.spans + span + s; });
      };
      put(s, of_columns(weights.scales), of_columns(weights.shifts));
    }
  }

  template <class Format, class Reader>
  HWY_FLATTEN static void gemv(const std::byte* steps, const PackedColumns& given, std::int64_t columns, float* out) {
    const PackedColumns weights = given;
    for (GemvColumns column = {.first = 0, .apart = (columns + 1) / 2, .count = columns}; column.first < column.apart;
         column.first += GemvColumns::run) {
      HWY_ALIGN float totals[lanes<float>];
      store<float>(dot_columns<Format, Reader>(reinterpret_cast<const Step*>(steps), weights, column), totals);
      KILN_UNROLLED
      for (int lane = 0; lane < lanes<float>; ++lane) out[column(lane)] = totals[lane];
    }
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
