// Quantized GEMV: one row of activations times the weights in their stored format.
//
// As in GEMM, each lane is an output column, so one operation takes an outlier to a whole vector of columns. The levels
// go straight from the reader into the products. A copy of them stays in L1 for the outliers, which are added after
// each *step* of eight groups. A format that stores a byte for each code needs neither a reader nor that copy: its
// bytes are multiplied as they lie, and only the sums are brought into the lanes of their columns.
#if defined(KILN_QUANTIZED_GEMV_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_QUANTIZED_GEMV_INL_H
#undef KILN_QUANTIZED_GEMV_INL_H
#else
#define KILN_QUANTIZED_GEMV_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "backend/cpu/quantized/gemv_row-inl.h"
#include "backend/cpu/quantized/grid_readers-inl.h"
#include "backend/rounding.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

template <class Arithmetic, class Format>
struct QuantizedGemv {
  /// Whether the last 32 bytes of a block are its codes.
  static constexpr bool has_byte_codes = Format::values == 32 && Format::bytes >= 32;

  using Row = GemvRow<Arithmetic, has_byte_codes ? Format::bytes : 0>;
  using Span = typename Row::Span;
  using Step = typename Row::Step;
  using DecodedSpan = typename Row::DecodedSpan;

  static constexpr int quads = Arithmetic::quads;
  static constexpr int block_spans = Format::values / Format::span;
  static constexpr int step_bytes = Row::step_spans / block_spans * Format::bytes;
  /// Each half of a vector has this many adjacent columns from one of the two runs of a `GemvRange`.
  static constexpr std::int64_t run = lanes<float> / 2;

  /// The integer sums of one span. The sum of its products with `levels(v, i)` goes to `sums[v]`, and `x_at(bytes, i)`
  /// loads the activations that meet those.
  template <int Count, int Vectors>
  static HWY_INLINE void multiply(const Span& x, const auto& x_at, const auto& levels, Quads start,
                                  Quads (&sums)[Vectors]) {
    const auto starts = [&](int row, int v) HWY_ATTR { return row + v == 0 ? start : splat<std::int32_t>(0); };
    if constexpr (Arithmetic::splits_signs) {
      // Here it is the activations that are used many times, so the two operands change places.
      const auto split = [&](int /*row*/, int i) HWY_ATTR { return SplitSigns{x_at(x.codes, i), x_at(x.negative, i)}; };
      Quads found[Vectors][1];
      Arithmetic::template sum<Count>(split, levels, starts, found);
      KILN_UNROLLED
      for (int v = 0; v < Vectors; ++v) sums[v] = found[v][0];
    } else {
      Quads found[1][Vectors];
      Arithmetic::template sum<Count>(
          levels, [&](int /*row*/, int i) HWY_ATTR { return x_at(x.codes, i); }, starts, found);
      KILN_UNROLLED
      for (int v = 0; v < Vectors; ++v) sums[v] = found[0][v];
    }
  }

  static HWY_INLINE Quads start_of(const Span& x) {
    if constexpr (Arithmetic::splits_signs) {
      return splat(x.shortfall);
    } else {
      return Arithmetic::start(splat(x.sum));
    }
  }

  /// Multiplies the levels that a reader gives, and keeps a copy of them.
  static HWY_INLINE Quads multiply_quads(const Span& x, const auto& quad, DecodedSpan& decoded) {
    const auto levels = [&](int /*vector*/, int q) HWY_ATTR {
      const Quads prepared = Arithmetic::prepared(quad(q));
      store<std::uint8_t>(as_lanes<std::uint8_t>(prepared), decoded.levels[q]);
      return prepared;
    };
    Quads sum[1];
    multiply<quads>(
        x, [](const std::int8_t* bytes, int q) HWY_ATTR { return splat_quad(bytes + 4 * q); }, levels, start_of(x),
        sum);
    return sum[0];
  }

  /// Multiplies the codes from byte `first` of each block on.
  static HWY_INLINE Quads multiply_bytes(const Span& x, const ColumnBlocks& blocks, int first) {
    const auto x_at = [](const std::int8_t* bytes, int i) HWY_ATTR { return load_for_all_parts(bytes + 16 * i); };
    const auto levels = [&](int v, int i) HWY_ATTR {
      const auto codes = load_parts([&](int part) { return blocks.block(4 * part + v) + first + 16 * i; });
      return Arithmetic::prepared(hn::Xor(as_quads(codes), each_byte(128)));
    };
    Quads four[4];
    multiply<quads / 4>(x, x_at, levels, splat<std::int32_t>(0), four);
    return sum_words(four) + start_of(x);
  }

  static HWY_INLINE Floats shift_of(const DecodedSpan& span) {
    if constexpr (Arithmetic::has_fixed_zero) {
      return splat<float>(Format::bias);
    } else {
      return load(span.shift);
    }
  }

  /// `blocks` are the first of the step.
  static HWY_INLINE Floats weights_of(const GemvOutlier& outlier, const ColumnBlocks& blocks,
                                      const DecodedSpan* decoded) {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(decoded);
    const auto& span = *reinterpret_cast<const DecodedSpan*>(bytes + outlier.span);
    if constexpr (has_byte_codes) {
      return Arithmetic::decoded(blocks.signed_bytes_at(outlier.level), load(span.scale),
                                 shift_of(span) - splat(128.0F));
    }
    // The load puts the level in the lowest byte of each lane, or in the highest if its sign must be extended.
    const Quads levels = Arithmetic::sign_offset == 0
                             ? hn::And(load_quads(bytes + outlier.level), splat<std::int32_t>(255))
                             : hn::ShiftRight<24>(load_quads(bytes + outlier.level - 3));
    return Arithmetic::decoded(levels, load(span.scale), Arithmetic::prepared_shift(shift_of(span)));
  }

  /// Two sums take turns, so that an outlier need not wait for the one before it.
  static HWY_INLINE Floats add_outliers(Floats total, const Step& step, const ColumnBlocks& blocks,
                                        const DecodedSpan* decoded) {
    const auto add = [&](Floats sum, const GemvOutlier& outlier) HWY_ATTR {
      return hn::MulAdd(weights_of(outlier, blocks, decoded), splat(outlier.value), sum);
    };
    const GemvOutlier* next = step.outliers;
    if (next == step.outliers_end) return total;
    Floats other = splat(0.0F);
    if ((step.outliers_end - next) % 2 != 0) other = add(other, *next++);
    for (; next != step.outliers_end; next += 2) {
      total = add(total, next[0]);
      other = add(other, next[1]);
    }
    return total + other;
  }

  /// While some columns are read side by side, the next ones of both `streams` are prefetched from front to back. This
  /// takes one span's share of them. The spans of a block take turns at the streams, unless there is only one.
  static HWY_INLINE void prefetch_share(std::uintptr_t (&streams)[2]) {
    constexpr std::int64_t share = ceil_div(Format::bytes * lanes<float>, std::max(block_spans, 2));
    KILN_UNROLLED
    for (int turn = 0; turn < (block_spans == 1 ? 2 : 1); ++turn) {
      KILN_UNROLLED
      for (std::int64_t line = 0; line < share; line += cache_line) {
        __builtin_prefetch(std::bit_cast<const void*>(streams[0] + line));
      }
      streams[0] = std::exchange(streams[1], streams[0] + share);
    }
  }

  static HWY_INLINE Floats add_block(Floats total, const Span* x, const ColumnBlocks& blocks, DecodedSpan* decoded,
                                     std::uintptr_t (&streams)[2]) {
    if constexpr (Arithmetic::has_blocks) {
      BlockReader<Format>::scales(blocks, [&](int s, Floats scale, Floats shift) HWY_ATTR {
        store<float>(scale, decoded[s].scale);
        if constexpr (!Arithmetic::has_fixed_zero) store<float>(shift, decoded[s].shift);
      });
    }
    const auto add_span = [&](int s, Quads products) HWY_ATTR {
      total = Arithmetic::add_scaled(total, products, splat(x[s].scale), load(decoded[s].scale),
                                     Arithmetic::prepared_shift(shift_of(decoded[s])), splat(x[s].sum));
      prefetch_share(streams);
    };
    if constexpr (has_byte_codes) {
      KILN_UNROLLED
      for (int s = 0; s < block_spans; ++s)
        add_span(s, multiply_bytes(x[s], blocks, Format::bytes - 32 + s * Format::span));
    } else {
      BlockReader<Format>::levels(
          blocks, [&](int s, const auto& quad) HWY_ATTR { add_span(s, multiply_quads(x[s], quad, decoded[s])); });
    }
    return total;
  }

  /// Adds a last group of only `length` bytes, from a copy. The activations that meet the rest are zero.
  static HWY_INLINE Floats add_partial_block(Floats total, const Span* x, const ColumnBlocks& blocks,
                                             std::int64_t length, DecodedSpan* decoded, std::uintptr_t (&streams)[2]) {
    std::uint8_t padded[lanes<float>][Format::bytes] = {};
    ColumnBlocks copies = {};
    KILN_UNROLLED
    for (int lane = 0; lane < lanes<float>; ++lane) {
      std::memcpy(padded[lane], blocks.block(lane), static_cast<std::size_t>(length));
      copies.columns[lane] = padded[lane];
    }
    return add_block(total, x, copies, decoded, streams);
  }

  /// Adds the blocks from `blocks` to the offset `end`.
  static HWY_INLINE Floats add_blocks(Floats total, const Span* x, ColumnBlocks blocks, std::int64_t end,
                                      DecodedSpan* decoded, std::uintptr_t (&streams)[2]) {
    for (; blocks.offset <= end - Format::bytes;
         blocks.offset += Format::bytes, x += block_spans, decoded += block_spans) {
      blocks.hide_offset();
      total = add_block(total, x, blocks, decoded, streams);
    }
    if constexpr (!Arithmetic::has_blocks) {
      if (blocks.offset < end) return add_partial_block(total, x, blocks, end - blocks.offset, decoded, streams);
    }
    return total;
  }

  /// Loads the scales and shifts of a step from span `first` on, for a format that has them apart from its levels.
  static HWY_INLINE void load_scales(const PackedColumns& weights, const std::int64_t* columns, std::int64_t first,
                                     DecodedSpan* decoded) {
    for (int s = 0; s < Row::step_spans; s += 4) {
      const auto load_four = [&](const float* all, float(DecodedSpan::* member)[lanes<float>]) HWY_ATTR {
        Quads four[4];
        load_words(
            [&](int lane) {
              return reinterpret_cast<const std::uint8_t*>(all + first + s + columns[lane] * weights.spans);
            },
            four);
        KILN_UNROLLED
        for (int i = 0; i < 4; ++i) store<float>(as_lanes<float>(four[i]), decoded[s + i].*member);
      };
      load_four(weights.scales, &DecodedSpan::scale);
      load_four(weights.shifts, &DecodedSpan::shift);
    }
  }

  /// Multiplies the row by a column in each lane.
  static HWY_INLINE Floats dot_columns(const Step* step, const PackedColumns& weights, const std::int64_t* columns) {
    ColumnBlocks blocks = blocks_of_columns(weights, [&](int lane) { return columns[lane]; });
    const auto next_after = [&](int lane) {
      return reinterpret_cast<std::uintptr_t>(blocks.columns[lane]) + run * weights.stride;
    };
    std::uintptr_t streams[] = {next_after(0), next_after(run)};
    DecodedSpan all_decoded[Row::step_spans];
    Floats total = splat(0.0F);
    for (std::int64_t start = 0; start < weights.length; start += step_bytes, ++step) {
      if constexpr (!Arithmetic::has_blocks)
        load_scales(weights, columns, start / step_bytes * Row::step_spans, all_decoded);
      blocks.offset = start;
      if constexpr (block_spans == Row::step_spans) {
        blocks.hide_offset();
        total = add_block(total, step->spans, blocks, all_decoded, streams);
      } else {
        const std::int64_t end = std::min(start + step_bytes, weights.length);
        total = add_blocks(total, step->spans, blocks, end, all_decoded, streams);
      }
      total = add_outliers(total, *step, blocks, all_decoded);
    }
    return total;
  }

  HWY_FLATTEN static void gemv(const std::byte* steps, const PackedColumns& given, const GemvRange& given_range,
                               float* out) {
    const PackedColumns weights = given;
    const GemvRange range = given_range;
    for (std::int64_t first = range.begin; first < range.end; first += run) {
      const auto column = [&](int lane) { return first + lane % run + lane / run * range.apart; };
      // A lane past the end reads the last column.
      std::int64_t columns[lanes<float>];
      KILN_UNROLLED
      for (int lane = 0; lane < lanes<float>; ++lane) columns[lane] = std::min(column(lane), range.count - 1);
      HWY_ALIGN float totals[lanes<float>];
      store<float>(dot_columns(reinterpret_cast<const Step*>(steps), weights, columns), totals);
      // If this were unrolled, GCC would split the outer loop at its conditions, and so double the code.
#pragma GCC unroll 1
      for (int lane = 0; lane < lanes<float>; lane += int{run}) {
        const std::int64_t left = range.count - column(lane);
        if (left >= run) {
          hwy::CopyBytes<run * sizeof(float)>(totals + lane, out + column(lane));
        } else if (left > 0) {
          std::copy_n(totals + lane, left, out + column(lane));
        }
      }
    }
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
