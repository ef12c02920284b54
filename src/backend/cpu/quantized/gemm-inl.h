// Quantized GEMM: many rows of activations times one panel of unpacked weights.
//
// Each lane is an output column, so no sum crosses lanes. The integer sum of a span must be scaled before the next span
// is added, so the f32 sums stay in L1, where their loads and stores use execution ports that are otherwise idle. With
// 32 registers, half of them hold the span's levels while all of the rows pass by. With 16, that would leave room for
// only one vector of columns, and a load for every product, so the registers hold the integer sums of a few rows
// instead.
#if defined(KILN_QUANTIZED_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_QUANTIZED_GEMM_INL_H
#undef KILN_QUANTIZED_GEMM_INL_H
#else
#define KILN_QUANTIZED_GEMM_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "backend/cpu/quantized/grid_readers-inl.h"
#include "backend/cpu/quantized/span_arithmetic-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Copies `words` words of four bytes from each of a vector's columns, which are `stride` words apart, into the lanes
/// of half of a panel. The two halves take turns every `Run` words. It flips the bits of `Flip` in every byte.
template <int Run, std::uint8_t Flip>
void interleave_columns(const void* columns, std::int64_t stride, std::int64_t words, void* panel) {
  const auto* from = static_cast<const std::uint8_t*>(columns);
  const auto place_of = [panel](std::uint64_t index) {
    return static_cast<std::uint8_t*>(panel) + (2 * index - index % Run) * sizeof(Quads);
  };
  std::int64_t word = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; word + 4 <= words; word += 4) {
    Quads square[4];
    load_words([&](int lane) { return from + 4 * (lane * stride + word); }, square);
    KILN_UNROLLED
    for (int i = 0; i < 4; ++i) {
      store<std::uint8_t>(as_lanes<std::uint8_t>(hn::Xor(square[i], each_byte(Flip))),
                          place_of(word) + (Run == 1 ? 2 * i : i) * sizeof(Quads));
    }
  }
#endif
  for (; word < words; ++word) {
    for (std::int64_t byte = 0; byte < 4 * lanes<float>; ++byte) {
      place_of(word)[byte] = from[4 * (byte / 4 * stride + word) + byte % 4] ^ Flip;
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
/// Decodes `count` columns of a block format straight into half of a panel, and flips the bits of `Flip` in every
/// level.
template <class Format, std::uint8_t Flip>
HWY_FLATTEN void decode_columns(const PackedColumns& weights, std::int64_t count, const UnpackedWeights& half) {
  constexpr int spans = activation_group / Format::span;
  constexpr std::int64_t width = 2 * lanes<float>;
  const std::int64_t length = weights.length;
  UnpackedWeights to = half;
  ColumnBlocks blocks = blocks_of_columns(weights, [&](int lane) { return std::min<std::int64_t>(lane, count - 1); });
  for (; blocks.offset < length; blocks.offset += Format::bytes) {
    BlockReader<Format>::scales(blocks, [&](int s, Floats scale, Floats shift) HWY_ATTR {
      store<float>(scale, to.scales + s * width);
      if constexpr (Format::has_offsets) store<float>(shift, to.shifts + s * width);
    });
    BlockReader<Format>::levels(blocks, [&](int s, const auto& quad) HWY_ATTR {
      std::uint8_t* levels = to.levels + s / spans * activation_group * width + s % spans * Format::span * lanes<float>;
      KILN_UNROLLED
      for (int q = 0; q < Format::span / 4; ++q) {
        store<std::uint8_t>(as_lanes<std::uint8_t>(hn::Xor(quad(q), each_byte(Flip))), levels + q * sizeof(Quads));
      }
    });
    to.levels += Format::values * width;
    to.scales += Format::values / Format::span * width;
    to.shifts += Format::values / Format::span * width;
  }
}
#endif

template <class Arithmetic>
struct QuantizedGemm {
  /// The width of a panel in vectors.
  static constexpr int vectors = 2;
  static constexpr std::int64_t width = vectors * lanes<float>;
  static constexpr int quads = Arithmetic::quads;

  /// The groups of a block of rows are laid out as [groups, rows].
  using Group = typename Arithmetic::Group;

  /// Outliers are added after each pair of groups. From this number on, it pays to dequantize all the weights of the
  /// pair first, and to take the outliers in runs. Either way a row's are added one by one in their order, so the other
  /// rows change no bit of it.
  static constexpr int many_outliers = 128;
  static constexpr int pair_length = 2 * activation_group;

  /// Where the level at `position` in a pair of groups is, for the first column of a panel.
  static constexpr std::size_t level_offset(std::size_t position) {
    return (position / 4 + position / activation_group * (activation_group / 4)) * sizeof(Quads) + position % 4;
  }

  /// Within a pair the rows alternate, because consecutive runs of one row would wait for each other's sums.
  static void list_outliers(const SplitRows& x, std::int64_t groups, const PanelOutliers& outliers) {
    PanelOutlier* next = outliers.list;
    for (std::int64_t index = 0; index < groups; index += 2) {
      std::uint64_t left[max_panel_rows];
      std::int32_t waiting[max_panel_rows];
      int count = 0;
      int total = 0;
      for (std::int32_t row = 0; row < x.rows; ++row) {
        const GroupSplit* splits = x.splits + row * groups + index;
        left[row] = splits[0].outliers | (index + 1 < groups ? std::uint64_t{splits[1].outliers} << 32 : 0);
        total += std::popcount(left[row]);
        waiting[count] = row;
        count += left[row] != 0 ? 1 : 0;
      }
      const int run = total >= many_outliers ? outlier_run : 1;
      while (count > 0) {
        for (int i = 0, end = std::exchange(count, 0); i < end; ++i) {
          const std::int32_t row = waiting[i];
          const float* values = x.values + row * x.row_stride + index * activation_group;
          for (int j = 0; j < run; ++j, left[row] &= left[row] - 1) {
            // The padding is -0 times the zeros that follow the weights of the pair, which changes no sum.
            const int position = std::countr_zero(left[row]);
            *next++ = {.weight = static_cast<std::uint16_t>(run == 1 ? level_offset(position) : position * width),
                       .span = static_cast<std::uint8_t>(position / Arithmetic::span),
                       .row = static_cast<std::uint8_t>(row),
                       .value = left[row] != 0 ? values[position] : -0.0F};
          }
          waiting[count] = row;
          count += left[row] != 0 ? 1 : 0;
        }
      }
      outliers.ends[index / 2] = next - outliers.list;
    }
  }

  static void quantize_rows(const SplitRows& x, int bias, std::byte* quantized, const PanelOutliers& outliers) {
    const std::int64_t groups = (x.depth + activation_group - 1) / activation_group;
    list_outliers(x, groups, outliers);
    for (std::int64_t row = 0; row < x.rows; ++row) {
      for (std::int64_t index = 0; index < groups; ++index) {
        Arithmetic::quantize(x.values + row * x.row_stride, x.depth, index, x.splits[row * groups + index], bias,
                             reinterpret_cast<Group*>(quantized)[index * x.rows + row]);
      }
    }
  }

  static HWY_INLINE Quads four_codes(const Group& group, int s, int q) {
    return splat_quad(group.codes + s * Arithmetic::span + 4 * q);
  }

  static HWY_INLINE Quads levels_of(const UnpackedWeights& span, int v, int q) {
    return load_quads(span.levels + (v * activation_group + 4 * q) * lanes<float>);
  }

  /// Whether tiles multiply by a `SignedSpan` rather than by the levels of the panel.
  static constexpr bool splits_signs = Arithmetic::splits_signs;

  struct SignedSpan {
    SplitSigns levels[quads][vectors];
    Quads shortfall[vectors];
  };

  static HWY_INLINE void split_span(const UnpackedWeights& span, SignedSpan& split) {
    KILN_UNROLLED
    for (int v = 0; v < vectors; ++v) {
      Quads pairs = splat<std::int32_t>(0);
      KILN_UNROLLED
      for (int q = 0; q < quads; ++q) {
        split.levels[q][v] = split_signs(levels_of(span, v, q));
        pairs = add_pairs(pairs, split.levels[q][v].magnitudes, split.levels[q][v].negative);
      }
      split.shortfall[v] = hn::Neg(quads_of_pairs(pairs));
    }
  }

  /// Adds span `s` of the groups of `Rows` rows.
  template <int Rows>
  static HWY_INLINE void add_tile(const Group* group, int s, UnpackedWeights span, const SignedSpan* split,
                                  float* sums) {
    // The compiler must not see that these are the same for every tile, or it would copy what they point at to the
    // stack.
    asm volatile("" : "+r"(span.levels), "+r"(span.scales), "+r"(span.shifts));
    const auto activations = [&](int row, int q) HWY_ATTR { return four_codes(group[row], s, q); };
    Quads products[Rows][vectors];
    if constexpr (splits_signs) {
      asm volatile("" : "+r"(split));
      Arithmetic::template sum<quads>([&](int v, int q) HWY_ATTR { return split->levels[q][v]; }, activations,
                                      [&](int /*row*/, int v) HWY_ATTR { return split->shortfall[v]; }, products);
    } else {
      Arithmetic::template sum<quads>(
          [&](int v, int q) HWY_ATTR { return levels_of(span, v, q); }, activations,
          [&](int row, int /*v*/) HWY_ATTR { return Arithmetic::start(splat(group[row].sums[s])); }, products);
    }
    Vector<float> scale[vectors];
    Vector<float> shift[vectors];
    load_scales(span, scale, shift);
    KILN_UNROLLED
    for (int row = 0; row < Rows; ++row) add_row(group[row], s, products[row], scale, shift, sums + row * width);
  }

  static HWY_INLINE void load_scales(const UnpackedWeights& span, Vector<float>* scale, Vector<float>* shift) {
    KILN_UNROLLED
    for (int v = 0; v < vectors; ++v) {
      scale[v] = load(span.scales + v * lanes<float>);
      shift[v] = Arithmetic::prepared_shift(load(span.shifts + v * lanes<float>));
    }
  }

  static HWY_INLINE void add_row(const Group& group, int s, const Quads* products, const Vector<float>* scale,
                                 const Vector<float>* shift, float* sums) {
    const Vector<float> activation_scale = splat(group.scale);
    const auto code_sum = splat(group.sums[s]);
    KILN_UNROLLED
    for (int v = 0; v < vectors; ++v) {
      float* total = sums + v * lanes<float>;
      store<float>(Arithmetic::add_scaled(load(total), products[v], activation_scale, scale[v], shift[v], code_sum),
                   total);
    }
  }

  static HWY_INLINE void add_span_by_tiles(const Group* group, std::int64_t rows, int s, const UnpackedWeights& span,
                                           float* sums) {
    // A tile is smaller if it needs 16-bit sums and 32-bit ones at the same time.
    constexpr int at_once = Arithmetic::template pairs_at_once<quads>;
    constexpr int tile_rows = Arithmetic::in_pairs && at_once > 1 && at_once < quads ? 2 : 4;
    SignedSpan split;
    if constexpr (splits_signs) split_span(span, split);
    for (; rows >= tile_rows; rows -= tile_rows, group += tile_rows, sums += tile_rows * width) {
      add_tile<tile_rows>(group, s, span, &split, sums);
    }
    for (; rows > 0; --rows, ++group, sums += width) add_tile<1>(group, s, span, &split, sums);
  }

  static HWY_INLINE void add_span_from_registers(const Group* group, std::int64_t rows, int s,
                                                 const UnpackedWeights& span, float* sums) {
    Quads held[vectors][quads];
    KILN_UNROLLED
    for (int v = 0; v < vectors; ++v) {
      KILN_UNROLLED
      for (int q = 0; q < quads; ++q) held[v][q] = levels_of(span, v, q);
    }
    Vector<float> scale[vectors];
    Vector<float> shift[vectors];
    load_scales(span, scale, shift);
    Quads products[1][vectors];
    const auto multiply_row = [&](const Group& own) HWY_ATTR {
      Arithmetic::template sum<quads>(
          [&](int v, int q) HWY_ATTR { return held[v][q]; },
          [&](int /*row*/, int q) HWY_ATTR { return four_codes(own, s, q); },
          [&](int /*row*/, int /*v*/) HWY_ATTR { return Arithmetic::start(splat(own.sums[s])); }, products);
    };
    // The loop is software-pipelined: a row is scaled after the next one has been multiplied. Its products are ready by
    // then, so the scaling does not fill the processor's queues with waiting instructions.
    multiply_row(*group);
    for (const Group* last = group + rows - 1; group != last; ++group, sums += width) {
      Quads finished[vectors];
      KILN_UNROLLED
      for (int v = 0; v < vectors; ++v) finished[v] = products[0][v];
      multiply_row(group[1]);
      add_row(*group, s, finished, scale, shift, sums);
    }
    add_row(*group, s, products[0], scale, shift, sums);
  }

  /// The part of a panel from span `s` of group `index` on.
  static HWY_INLINE UnpackedWeights from_span(const UnpackedWeights& panel, std::int64_t index, int s) {
    const std::int64_t scales = (index * Arithmetic::spans + s) * width;
    return {panel.levels + (index * vectors * activation_group + s * Arithmetic::span) * lanes<float>,
            panel.scales + scales, panel.shifts + scales};
  }

  /// Dequantizes the weights at a `level_offset` in a pair of groups, which lie in its span `s`.
  static HWY_INLINE Vector<float> weights_at(const UnpackedWeights& pair, std::size_t offset, std::size_t s, int v) {
    const std::size_t scale = s * width + v * lanes<float>;
    // Loading from the address of the wanted level puts that level in the lowest byte of each lane.
    const Quads prepared = load_quads(pair.levels + offset + v * activation_group * lanes<float>);
    return Arithmetic::decoded(hn::And(Arithmetic::prepared(prepared), splat<std::int32_t>(255)),
                               load(pair.scales + scale), load(pair.shifts + scale));
  }

  template <int Run, class Weights>
  static HWY_INLINE void add_runs(const PanelOutlier* run, const PanelOutlier* end, const Weights& weights,
                                  float* sums) {
    for (; run != end; run += Run) {
      float* row = sums + run->row * width;
      Vector<float> totals[vectors];
      for (int v = 0; v < vectors; ++v) totals[v] = load(row + v * lanes<float>);
      KILN_UNROLLED
      for (int i = 0; i < Run; ++i) {
        for (int v = 0; v < vectors; ++v) totals[v] = hn::MulAdd(weights(run[i], v), splat(run[i].value), totals[v]);
      }
      for (int v = 0; v < vectors; ++v) store<float>(totals[v], row + v * lanes<float>);
    }
  }

  /// Adds the outliers of a pair of groups, of which the panel has `length` levels.
  static HWY_INLINE void add_outliers(const PanelOutlier* first, const PanelOutlier* end, const UnpackedWeights& pair,
                                      std::uint64_t length, float* sums) {
    if (end - first < many_outliers) {
      return add_runs<1>(
          first, end, [&](const PanelOutlier& at, int v) HWY_ATTR { return weights_at(pair, at.weight, at.span, v); },
          sums);
    }
    HWY_ALIGN float decoded[(pair_length + 1) * width];
    std::fill_n(decoded + pair_length * width, width, 0.0F);
    for (std::uint64_t quad = 0; quad < length / 4; ++quad) {
      Vector<float> four[4 * vectors];
      KILN_UNROLLED
      for (int i = 0; i < 4 * vectors; ++i) {
        four[i] = weights_at(pair, level_offset(4 * quad) + i / vectors, quad / quads, i % vectors);
      }
      KILN_UNROLLED
      for (int i = 0; i < 4 * vectors; ++i) store<float>(four[i], decoded + 4 * quad * width + i * lanes<float>);
    }
    add_runs<outlier_run>(
        first, end,
        [&](const PanelOutlier& at, int v) HWY_ATTR { return load(decoded + at.weight + v * lanes<float>); }, sums);
  }

  HWY_FLATTEN static void multiply(const QuantizedRows& given, const UnpackedWeights& given_panel, std::int64_t groups,
                                   const PrefetchRange& prefetch_range, const OutputColumns& out) {
    const QuantizedRows x = given;
    const UnpackedWeights panel = given_panel;
    HWY_ALIGN float sums[max_panel_rows * width];
    std::fill_n(sums, x.rows * width, 0.0F);
    const PanelOutlier* outliers = x.outliers.list;
    for (std::int64_t index = 0; index < groups; ++index) {
      prefetch_lines(prefetch_range.bytes, index * prefetch_range.bytes_per_group,
                     (prefetch_range.bytes_per_group + cache_line - 1) / cache_line);
      const Group* group = reinterpret_cast<const Group*>(x.groups) + index * x.rows;
#pragma GCC unroll 1
      for (int s = 0; s < Arithmetic::spans; ++s) {
        const UnpackedWeights span = from_span(panel, index, s);
        if constexpr (vector_registers == 32) {
          add_span_from_registers(group, x.rows, s, span, sums);
        } else {
          add_span_by_tiles(group, x.rows, s, span, sums);
        }
      }
      if (index % 2 == 0 && index + 1 < groups) continue;
      const PanelOutlier* end = x.outliers.list + x.outliers.ends[index / 2];
      add_outliers(std::exchange(outliers, end), end, from_span(panel, index / 2 * 2, 0),
                   (index % 2 + 1) * activation_group, sums);
    }
    for (std::int64_t row = 0; row < x.rows; ++row) {
      // A copy of a constant length needs no call.
      if (out.count == width) {
        hwy::CopyBytes<sizeof(float) * width>(sums + row * width, out.first + row * out.row_stride);
      } else {
        std::copy_n(sums + row * width, out.count, out.first + row * out.row_stride);
      }
    }
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
