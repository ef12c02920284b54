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

#include "backend/cpu/quantized/group_lanes-inl.h"
#include "backend/cpu/quantized/span_arithmetic-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Copies `words` words of four bytes from each of a vector's columns, which are `stride` words apart, into the lanes
/// of a panel of two vectors. It flips the bits of `Flip` in every byte.
template <std::uint8_t Flip>
void interleave_columns(const void* columns, std::int64_t stride, std::int64_t words, void* panel) {
  const auto* from = static_cast<const std::uint8_t*>(columns);
  auto* to = static_cast<std::uint8_t*>(panel);
  constexpr std::int64_t row_bytes = 2 * sizeof(Quads);
  std::int64_t word = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; word + 4 <= words; word += 4) {
    Quads square[4];
    KILN_UNROLLED
    for (int i = 0; i < 4; ++i) square[i] = as_quads(load_parts(from + 4 * (i * stride + word), 16 * stride));
    interleave<std::uint32_t>(square);
    interleave<std::uint32_t>(square + 2);
    const Quads second = square[1];
    square[1] = square[2];
    square[2] = second;
    interleave<std::uint64_t>(square);
    interleave<std::uint64_t>(square + 2);
    KILN_UNROLLED
    for (int i = 0; i < 4; ++i)
      store<std::uint8_t>(as_lanes<std::uint8_t>(hn::Xor(square[i], each_byte(Flip))), to + (word + i) * row_bytes);
  }
#endif
  for (; word < words; ++word) {
    for (std::int64_t byte = 0; byte < 4 * lanes<float>; ++byte) {
      to[word * row_bytes + byte] = from[4 * (byte / 4 * stride + word) + byte % 4] ^ Flip;
    }
  }
}

template <class Arithmetic>
struct QuantizedGemm {
  /// The width of a panel in vectors.
  static constexpr int vectors = 2;
  static constexpr std::int64_t width = vectors * lanes<float>;
  static constexpr int quads = Arithmetic::span / 4;

  /// One quantized group of one row. The groups of a block of rows are laid out as [groups, rows].
  struct Group {
    std::int8_t codes[activation_group];
    float scale;
    float sums[Arithmetic::spans];
  };

  /// Lists the outliers in order of their group. Within a group the rows alternate, because two consecutive outliers of
  /// one row would wait for each other's sums.
  static void list_outliers(const SplitRows& x, std::int64_t groups, const PanelOutliers& outliers) {
    PanelOutlier* next = outliers.list;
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
          const int position = std::countr_zero(left[row]);
          *next++ = {.weight = static_cast<std::uint16_t>(position * width),
                     .sum = static_cast<std::uint16_t>(row * width),
                     .value = x.values[row * x.row_stride + index * activation_group + position]};
          left[row] &= left[row] - 1;
          waiting[count] = row;
          count += left[row] != 0 ? 1 : 0;
        }
      }
      outliers.ends[index] = next - outliers.list;
    }
  }

  static void quantize_rows(const SplitRows& x, std::byte* quantized, const PanelOutliers& outliers) {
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

  static HWY_INLINE Quads four_codes(const Group& group, int s, int q) {
    std::int32_t four = 0;
    hwy::CopyBytes<4>(group.codes + s * Arithmetic::span + 4 * q, &four);
    return splat(four);
  }

  static HWY_INLINE Quads levels_of(const UnpackedWeights& span, int v, int q) {
    return load_quads(span.levels + 4 * (q * width + v * lanes<float>));
  }

  /// Adds span `s` of the groups of `Rows` rows.
  template <int Rows>
  static HWY_INLINE void add_tile(const Group* group, int s, const UnpackedWeights& span, float* sums) {
    Quads products[Rows][vectors];
    Arithmetic::template sum<quads>([&](int v, int q) HWY_ATTR { return levels_of(span, v, q); },
                                    [&](int row, int q) HWY_ATTR { return four_codes(group[row], s, q); }, products);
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
    const Vector<float> code_sum = splat(group.sums[s]);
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
    constexpr int at_once = Arithmetic::pairs_at_once;
    constexpr int tile_rows = Arithmetic::in_pairs && at_once > 1 && at_once < quads ? 2 : 4;
    for (; rows >= tile_rows; rows -= tile_rows, group += tile_rows, sums += tile_rows * width) {
      add_tile<tile_rows>(group, s, span, sums);
    }
    for (; rows > 0; --rows, ++group, sums += width) add_tile<1>(group, s, span, sums);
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
      Arithmetic::template sum<quads>([&](int v, int q) HWY_ATTR { return held[v][q]; },
                                      [&](int /*row*/, int q) HWY_ATTR { return four_codes(own, s, q); }, products);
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

  /// The part of a panel from span `s` on.
  static HWY_INLINE UnpackedWeights from_span(const UnpackedWeights& panel, std::int64_t s) {
    return {panel.levels + s * width * Arithmetic::span, panel.scales + s * width, panel.shifts + s * width};
  }

  /// Dequantizes the weights at `position` in a group of the panel.
  static HWY_INLINE Vector<float> weights_at(const UnpackedWeights& group, std::uint64_t position, int v) {
    const std::int64_t column = v * lanes<float>;
    const std::uint64_t scale_offset = Arithmetic::spans == 1 ? 0 : position / Arithmetic::span * width;
    // Loading from the address of the wanted level puts that level in the lowest byte of each lane.
    const Quads prepared = load_quads(group.levels + position / 4 * 4 * width + position % 4 + 4 * column);
    return Arithmetic::decoded(hn::And(Arithmetic::prepared(prepared), splat<std::int32_t>(255)),
                               load(group.scales + scale_offset + column), load(group.shifts + scale_offset + column));
  }

  /// Adds the outliers of one group. If there are many, it pays to dequantize all of the group's weights first.
  static HWY_INLINE void add_outliers(const PanelOutlier* first, const PanelOutlier* end, const UnpackedWeights& group,
                                      float* sums) {
    const auto add_all = [&](const auto& weights) HWY_ATTR {
      for (const PanelOutlier* outlier = first; outlier != end; ++outlier) {
        const std::uint64_t at = outlier->weight;
        float* totals = sums + outlier->sum;
        const Vector<float> value = splat(outlier->value);
        KILN_UNROLLED
        for (int v = 0; v < vectors; ++v) {
          store<float>(hn::MulAdd(weights(at, v), value, load(totals + v * lanes<float>)), totals + v * lanes<float>);
        }
      }
    };
    if (end - first <= 3 * activation_group / 2) {
      return add_all([&](std::uint64_t at, int v) HWY_ATTR { return weights_at(group, at / width, v); });
    }
    HWY_ALIGN float decoded[activation_group * width];
    for (std::uint64_t quad = 0; quad < activation_group; quad += 4) {
      KILN_UNROLLED
      for (int i = 0; i < 4 * vectors; ++i) {
        store<float>(weights_at(group, quad + i / vectors, i % vectors), decoded + quad * width + i * lanes<float>);
      }
    }
    add_all([&](std::uint64_t at, int v) HWY_ATTR { return load(decoded + at + v * lanes<float>); });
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
        const UnpackedWeights span = from_span(panel, index * Arithmetic::spans + s);
        if constexpr (vector_registers == 32) {
          add_span_from_registers(group, x.rows, s, span, sums);
        } else {
          add_span_by_tiles(group, x.rows, s, span, sums);
        }
      }
      const PanelOutlier* end = x.outliers.list + x.outliers.ends[index];
      add_outliers(std::exchange(outliers, end), end, from_span(panel, index * Arithmetic::spans), sums);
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
