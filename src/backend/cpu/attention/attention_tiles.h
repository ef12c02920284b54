// Scaled dot-product attention in the manner of FlashAttention: the matrix of scores is computed one tile at a time and
// is never stored. This file has what the two passes share: the division into tiles, and the scores of one tile.
//
// A *panel* is a block of queries, and a *tile* is a panel against a block of keys. Tiles are stored transposed, with a
// row for each key and a column for each query. The softmax then needs no sums across lanes, and the keys and values
// are the left operands of their products, which GEMM reads in place. In grouped-query attention, the heads that share
// keys count as one head with more queries, so the keys are read once for the group. Along the edges of a causal mask
// or a window, a panel is divided into *strips* of a few queries, each of which skips the keys that it cannot see.
//
// On the bf16 dot product, the operands of each product are first rounded to pairs along its summed axis.
//
// attention_forward.cpp and attention_backward.cpp are the two passes. Their vector loops are in attention_kernels.cpp,
// and their matrix products use the kernels of matmul/, or those of row_kernels.cpp if there are only a few queries.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "backend/attention.h"
#include "backend/cpu/attention/attention_kernels.h"
#include "backend/cpu/attention/head_array.h"
#include "backend/cpu/attention/row_kernels.h"
#include "backend/cpu/interpreter/block_kernels.h"
#include "backend/cpu/matmul/gemm_kernels.h"
#include "backend/cpu/matmul/pair_kernels.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/strided/transpose_kernels.h"

namespace kiln::detail::cpu {

/// A problem is divided into at least this many tasks if its shape allows, whatever the number of threads.
inline constexpr std::int64_t min_attention_tasks = 32;

/// A problem, and its operands after broadcasting.
struct Attention {
  const AttentionSettings& settings;
  AttentionArrays operands;
};

/// Consecutive queries of the heads that share one key-value head. They are ordered by position, and then by head.
struct QueryPanel {
  struct Query {
    /// It counts within the group.
    std::int64_t head;
    /// It counts from `origin`.
    std::int64_t position;
  };

  std::int64_t head(std::int64_t query) const { return queries[query].head; }
  std::int64_t position(std::int64_t query) const { return origin + queries[query].position; }

  std::int64_t key_head;
  std::int64_t count;
  /// `count`, rounded up to whole vectors.
  std::int64_t columns;
  std::int64_t origin;
  const Query* queries;
};

struct KeyRange {
  std::int64_t count() const { return end - begin; }
  KeyRange within(const KeyRange& other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }

  std::int64_t begin;
  std::int64_t end;
};

template <class T>
struct StridedMatrix {
  StridedMatrix transposed() const { return {first, column_stride, row_stride}; }
  StridedMatrix from_row(std::int64_t row) const { return {first + row * row_stride, row_stride, column_stride}; }

  const T* first;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;
};

/// How many of a tile's scores the mask leaves as they are.
enum class TileVisibility : std::uint8_t { none, some, all };

/// The scores of a panel of queries against `count` keys, starting at `key`.
struct AttentionTile {
  QueryPanel panel;
  std::int64_t key;
  std::int64_t count;
  TileVisibility visibility;
};

/// The operands of one attention call, and the steps on panels and tiles that both passes take.
template <class T>
class AttentionTiles {
 public:
  static constexpr std::int64_t width = panel_queries<T>;
  static constexpr std::int64_t stride = panel_stride<T>;

  /// One thread's buffers for a tile.
  struct Workspace {
    explicit Workspace(const AttentionTiles& tiles);

    Scratch<T> scores;
    /// The tile's additive mask: `bias_rows` has a row for each query, and `bias` is its transpose.
    Scratch<T> bias_rows;
    Scratch<T> bias;
    Scratch<T> dropout_factors;
    /// The queries of a panel, or the like, as rows and as columns on their way to another layout.
    Scratch<T> rows;
    Scratch<T> columns;
    /// The GEMM kernels advance it.
    mutable Prefetcher prefetcher;
  };

  explicit AttentionTiles(const Attention& attention);

  std::int64_t round_to_vectors(std::int64_t count) const { return (count + gemm.lanes - 1) & -gemm.lanes; }
  /// The grain size for `parallel_ranges`, if each task has `rows` queries and `count` keys.
  std::int64_t grain_for(std::int64_t rows, std::int64_t count) const;

  QueryPanel panel(std::int64_t key_head, std::int64_t index) const;
  /// The queries of `panel` from `first` on, but no more than `count`.
  QueryPanel part_of(const QueryPanel& panel, std::int64_t first, std::int64_t count) const {
    count = std::min(count, panel.count - first);
    return {panel.key_head, count, round_to_vectors(count), panel.origin, panel.queries + first};
  }
  /// The row of the output that belongs to a query of a panel.
  std::int64_t result_row(const QueryPanel& panel, std::int64_t query) const {
    return (panel.key_head * group + panel.head(query)) * query_count + panel.position(query);
  }
  /// A query's sink. There must be sinks.
  T sink(const QueryPanel& panel, std::int64_t query) const;

  /// The keys that the causal mask and the window show to a query. The range may reach beyond the keys that exist.
  KeyRange reach(const QueryPanel& panel, std::int64_t query) const {
    return {panel.position(query) + reach_.begin, panel.position(query) + reach_.end};
  }
  /// The existing keys that they show to any query of a panel, widened to whole blocks of dropout's random numbers.
  /// Those are whole pairs too.
  KeyRange reach(const QueryPanel& panel) const;

  /// Copies the panel's rows of `array` to rows that are padded with zeros to whole vectors.
  void read_panel(const HeadArray& array, const QueryPanel& panel, T* to) const;
  /// Transposes the panel's `rows`, of `size` elements each, into the layout of `QueryColumns`, padded with zeros.
  void to_columns(const QueryPanel& panel, const StridedMatrix<T>& rows, std::int64_t size, T* to) const;
  /// The same for its rows of `array`.
  void read_columns(const HeadArray& array, const QueryPanel& panel, T* to, const Workspace& work) const;
  /// Reads the queries into the form that `score` takes.
  void read_queries(const QueryPanel& panel, T* to, const Workspace& work) const;
  /// Transposes `QueryColumns` back into the panel's rows of a row-major output.
  void write_panel(const QueryPanel& panel, const T* columns, std::int64_t size, T* out, const Workspace& work) const;
  /// Schedules the prefetch of the panel's rows of `array`, and of those that follow up to `count` in all.
  void prefetch_panel(int slot, const HeadArray& array, const QueryPanel& panel, std::int64_t count,
                      const Workspace& work) const;

  /// Returns contiguous rows of keys or values, padded to whole vectors. They are read in place if they are of type
  /// `T`, need no padding, and either have no gaps between them or are `read_once`. Otherwise they are copied to
  /// `buffer`.
  StridedMatrix<T> read_keys(const HeadArray& array, std::int64_t key_head, const KeyRange& range, bool read_once,
                             T* buffer) const;
  void prefetch_keys(int slot, const HeadArray& array, std::int64_t key_head, const KeyRange& range,
                     const Workspace& work) const;

  /// Reads the mask of a tile, which may drop hidden keys from its end. If the visibility is `some`, `bias_row` then
  /// gives the mask.
  AttentionTile read_mask(const QueryPanel& panel, const KeyRange& range, const Workspace& work) const;
  T* bias_row(std::int64_t query, const Workspace& work) const {
    return &work.bias_rows[masks_are_alike_ ? 0 : query * tile_keys];
  }

  /// Whether any key of the tile may be hidden from any of its queries.
  bool hides_some(const AttentionTile& tile) const {
    return tile.visibility != TileVisibility::all || reach(tile.panel, 0).end < tile.key + tile.count ||
           reach(tile.panel, tile.panel.count - 1).begin > tile.key;
  }
  /// Whether a query may attend to key `i` of the tile. That must be the tile whose mask was read last.
  bool sees(const AttentionTile& tile, std::int64_t query, std::int64_t i, const Workspace& work) const {
    const KeyRange shown = reach(tile.panel, query);
    return tile.key + i >= shown.begin && tile.key + i < shown.end &&
           (tile.visibility == TileVisibility::all || bias_row(query, work)[i] != -std::numeric_limits<T>::infinity());
  }

  /// Reads the mask and, unless it hides the whole tile, computes `work.scores`. `key_rows` are `paired_columns`.
  /// `slopes`, unless null, receives the derivatives of the soft cap.
  AttentionTile score(const QueryPanel& panel, const T* query_columns, const StridedMatrix<T>& key_rows,
                      const KeyRange& range, const Workspace& work, T* slopes = nullptr) const;
  /// Writes what dropout multiplies each of the tile's weights by to `work.dropout_factors`.
  void draw_dropout(const AttentionTile& tile, const Workspace& work) const;

  /// Whether `count` rows of `size` contiguous elements hold no NaN, and nothing that is infinite in a product.
  bool are_finite(const StridedMatrix<T>& rows, std::int64_t count, std::int64_t size) const {
    return loops.are_below(rows.first, rows.row_stride, count, size, overflow);
  }

  /// How many steps a product takes along `count` elements of its summed axis.
  std::int64_t steps(std::int64_t count) const { return pairs != nullptr ? pair_count(count) : count; }
  /// These two make an operand of `multiply` from a matrix [rows, columns] with contiguous rows, whose summed axis is
  /// the one that they name. That is the matrix itself, or on the bf16 dot product its pairs in `to`.
  StridedMatrix<T> paired_columns(const StridedMatrix<T>& matrix, std::int64_t rows, std::int64_t columns, T* to,
                                  std::int64_t to_stride) const;
  StridedMatrix<T> paired_rows(const StridedMatrix<T>& matrix, std::int64_t rows, std::int64_t columns, T* to,
                               std::int64_t to_stride) const;
  /// The size of a buffer for either, if the rows have at most `columns` elements after padding.
  std::int64_t room_for_pairs(std::int64_t rows, std::int64_t columns) const {
    return pairs != nullptr ? 2 * pair_count(rows) * pair_count(columns) : 0;
  }

  /// Computes `c = a b`, or `c += a b` if `accumulate`, in which case `factors` may first scale the columns of `c`. The
  /// rows of `b` must be contiguous, and readable up to a whole vector. `depth` counts elements, not pairs.
  void multiply(const StridedMatrix<T>& a, const StridedMatrix<T>& b, T* c, std::int64_t c_stride, std::int64_t rows,
                std::int64_t columns, std::int64_t depth, bool accumulate, const Workspace& work,
                const T* factors = nullptr) const;

  const AttentionSettings& settings;
  HeadArray queries;
  HeadArray keys;
  HeadArray values;
  /// Each of these two has no memory if it is absent.
  HeadArray mask;
  HeadArray sinks;
  T scale;
  std::int64_t query_count;
  std::int64_t key_count;
  std::int64_t key_heads;
  /// The number of query heads for each key-value head.
  std::int64_t group;
  /// The number of panels for each key-value head.
  std::int64_t panels;
  const AttentionLoops<T>& loops = attention_loops<T>();
  const GemmKernels<T>& gemm;
  /// It is null unless the products run on the bf16 dot product.
  const PairKernels* pairs;
  /// The least magnitude that is infinite in a product.
  T overflow;
  /// The most keys in a tile. It is a multiple of GEMM's `tile_rows` and of any vector, and the scores that GEMM
  /// computes from one of its panels fit in L1 beside its operands.
  std::int64_t tile_keys = gemm.panel_width < width ? 144 : 96;
  /// The number of queries in a strip. Fewer than two vectors would slow GEMM down.
  std::int64_t strip = std::max<std::int64_t>(2 * gemm.lanes, 16);

 private:
  AttentionTiles(const Attention& attention, Bf16Dot dot);

  void read_row(const HeadArray& array, std::int64_t position, std::int64_t count, T* to) const;
  TileVisibility visibility(const QueryPanel& panel, std::int64_t start, std::int64_t count) const;
  AttentionTile read_common_mask(AttentionTile tile, std::int64_t start, const Workspace& work) const;
  void hide_beyond_reach(const AttentionTile& tile, T* scores) const;

  /// The reach of a query at position zero.
  KeyRange reach_;
  /// Whether all the queries of a key-value head have the same row of the mask.
  bool masks_are_alike_;
  /// Whether the scores are scaled, and not the queries. Those of bf16 then enter the dot product exactly.
  bool scales_scores_;
  /// The queries from the start of a position on. Each panel refers to a part of them.
  Scratch<QueryPanel::Query> order_;
  TransposeKernel transpose_ = transpose_kernel(sizeof(T));
  BlockKernel widen_f16_ = cast_kernel(DType::f16, DType::f32);
  BlockKernel widen_bf16_ = cast_kernel(DType::bf16, DType::f32);
  WidenBlocks widen_q8_0_ = q8_0_widener();
};

extern template class AttentionTiles<float>;
extern template class AttentionTiles<double>;

void attention_forward(const Attention& attention, std::byte* statistics, std::byte* out);
void attention_backward(const Attention& attention, const Array& result, const std::byte* statistics,
                        const Array& gradient, const AttentionGradients& out);

}  // namespace kiln::detail::cpu
