// What the two passes of attention share: how the scores are cut into tiles, and how one tile is computed.
//
// A tile is transposed: it has a row for each key, and a column for each query of a panel. A softmax then needs no sums
// over lanes, and keys and values are the left operands of their products, which are read where they lie. The heads
// that share keys count as one head with more queries, so a group reads its keys once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "backend/attention.h"
#include "backend/cpu/attention/attention_kernels.h"
#include "backend/cpu/elementwise/block_kernels.h"
#include "backend/cpu/matmul/tile_kernels.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/strided/transpose_kernels.h"

namespace kiln::detail::cpu {

/// Whole strips and whole vectors, and few enough that a tile stays in L1.
inline constexpr std::int64_t tile_keys = 96;

/// The tasks that a problem is cut into if its shape allows, whatever the number of threads.
inline constexpr std::int64_t min_attention_tasks = 32;

/// Some queries of the heads that share one head of keys. They are ordered by position, and then by head.
struct QueryPanel {
  std::int64_t key_head;
  std::int64_t count;
  /// `count` in whole vectors.
  std::int64_t columns;
  /// No query sees a key from here on.
  std::int64_t end_key;
  /// For each query, its head within the group, and its position.
  std::int64_t members[panel_queries<float>];
  std::int64_t positions[panel_queries<float>];
};

template <class T>
struct StridedMatrix {
  StridedMatrix transposed() const { return {first, column_stride, row_stride}; }

  const T* first;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;
};

/// An array of [..., heads, rows, columns], whose leading axes count as one.
struct HeadArray {
  HeadArray() = default;
  explicit HeadArray(const Array& array);

  std::byte* memory = nullptr;
  DType dtype = DType::f32;
  Layout heads;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  std::int64_t columns = 0;
};

/// What a mask leaves of a tile.
enum class TileVisibility : std::uint8_t { none, some, all };

/// `count` keys from `key` on, against the queries of a panel.
struct AttentionTile {
  const QueryPanel& panel;
  std::int64_t key;
  std::int64_t count;
  TileVisibility visibility;
};

template <class T>
class AttentionTiles {
 public:
  static constexpr std::int64_t width = panel_queries<T>;

  /// One thread's memory for a tile.
  struct Workspace {
    explicit Workspace(const AttentionTiles& tiles);

    Scratch<T> scores;
    /// The mask, with a row for each query, and transposed.
    Scratch<T> bias_rows;
    Scratch<T> bias;
    Scratch<T> keys;
    Scratch<T> values;
    /// The products advance it.
    mutable Lookahead lookahead;
  };

  explicit AttentionTiles(const Attention& attention);

  std::int64_t in_vectors(std::int64_t count) const;
  /// How many units of work make a grain, if each has `rows` queries and `count` keys.
  std::int64_t grain_for(std::int64_t rows, std::int64_t count) const;

  QueryPanel panel(std::int64_t key_head, std::int64_t index) const;
  /// The index of a panel's query among the rows of a result.
  std::int64_t result_row(const QueryPanel& panel, std::int64_t query) const {
    return (panel.key_head * group + panel.members[query]) * query_count + panel.positions[query];
  }
  /// The first key that causality hides from a query. It may lie outside the keys.
  std::int64_t end_key(const QueryPanel& panel, std::int64_t query) const {
    return causal ? panel.positions[query] + 1 + key_count - query_count : key_count;
  }

  /// Copies the panel's rows of `array` to rows of whole vectors, padded with zeros.
  void read_panel(const HeadArray& array, const QueryPanel& panel, T* to) const;
  /// Transposes such rows of `size` elements into `QueryColumns`, padded with zeros.
  void to_columns(const QueryPanel& panel, const T* rows, std::int64_t size, T* columns) const;
  /// Writes `QueryColumns` to their rows of a row-major result, by way of `rows`.
  void write_panel(const QueryPanel& panel, const T* columns, std::int64_t size, T* rows, T* out) const;

  /// `count` rows of keys or values from `key` on, with adjacent elements: in place if they are of `T` and have no
  /// gaps or `read_once`, else in `buffer` and padded to whole vectors.
  StridedMatrix<T> read_keys(const HeadArray& array, std::int64_t key_head, std::int64_t key, std::int64_t count,
                             bool read_once, T* buffer) const;

  /// If the mask leaves some of the tile, its rows are now in `work.bias_rows`, `tile_keys` apart.
  AttentionTile read_mask(const QueryPanel& panel, std::int64_t key, std::int64_t count, const Workspace& work) const;

  /// Whether the mask or causality may hide a key of the tile from one of its queries.
  bool hides_some(const AttentionTile& tile) const {
    return tile.visibility != TileVisibility::all || end_key(tile.panel, 0) < tile.key + tile.count;
  }
  /// Whether a query sees key `i` of the tile whose mask was read last.
  bool sees(const AttentionTile& tile, std::int64_t query, std::int64_t i, const Workspace& work) const {
    return tile.key + i < end_key(tile.panel, query) &&
           (tile.visibility == TileVisibility::all ||
            work.bias_rows[query * tile_keys + i] != -std::numeric_limits<T>::infinity());
  }

  /// Reads the mask, and unless that hides the whole tile, computes `work.scores` from scaled `query_columns`.
  AttentionTile score(const QueryPanel& panel, const T* query_columns, const StridedMatrix<T>& key_rows,
                      std::int64_t key, std::int64_t count, const Workspace& work) const;

  /// For rows of `size` adjacent elements.
  bool are_finite(const StridedMatrix<T>& rows, std::int64_t count, std::int64_t size) const {
    return loops.are_finite(rows.first, rows.row_stride, count, size);
  }

  /// `c = a b`, or `c += a b`, where `factors` may first scale the columns of `c`. The rows of `b` have adjacent
  /// elements, and are readable up to a whole vector.
  void multiply(const StridedMatrix<T>& a, const StridedMatrix<T>& b, T* c, std::int64_t c_stride, std::int64_t rows,
                std::int64_t columns, std::int64_t depth, bool accumulate, const Workspace& work,
                const T* factors = nullptr) const;

  const AttentionLoops<T>& loops = attention_loops<T>();
  const TileKernels<T>& products = tile_kernels<T>();
  HeadArray queries;
  HeadArray keys;
  HeadArray values;
  /// Its memory is null if there is none.
  HeadArray mask;
  T scale;
  bool causal;
  std::int64_t query_count;
  std::int64_t key_count;
  std::int64_t key_heads;
  /// Query heads for each head of keys.
  std::int64_t group;
  /// For each head of keys.
  std::int64_t panels;

 private:
  void read_row(const HeadArray& array, std::int64_t position, std::int64_t count, T* to) const;
  TileVisibility visibility(const QueryPanel& panel, std::int64_t start, std::int64_t count) const;

  TransposeKernel transpose_ = transpose_kernel(sizeof(T));
  BlockKernel widen_f16_ = cast_kernel(DType::f16, DType::f32);
  BlockKernel widen_bf16_ = cast_kernel(DType::bf16, DType::f32);
};

extern template class AttentionTiles<float>;
extern template class AttentionTiles<double>;

void attention_forward(const Attention& attention, std::byte* statistics, std::byte* out);
void attention_backward(const Attention& attention, const Array& result, const std::byte* statistics,
                        const Array& gradient, const AttentionGradients& out);

}  // namespace kiln::detail::cpu
