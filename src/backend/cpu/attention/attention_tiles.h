// Scaled dot-product attention in the manner of FlashAttention: the matrix of scores is computed one tile at a time and
// is never stored. This file has what the two passes share: the division into tiles, and the scores of one tile.
//
// A *panel* is a block of queries, and a *tile* is a panel against a block of keys. Tiles are stored transposed, with a
// row for each key and a column for each query. The softmax then needs no sums across lanes, and the keys and values
// are the left operands of their products, which GEMM reads in place. In grouped-query attention, the heads that share
// keys count as one head with more queries, so the keys are read once for the group.
//
// attention_forward.cpp and attention_backward.cpp are the two passes. Their vector loops are in attention_kernels.cpp,
// and their matrix products use the kernels of matmul/.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "backend/attention.h"
#include "backend/cpu/attention/attention_kernels.h"
#include "backend/cpu/interpreter/block_kernels.h"
#include "backend/cpu/matmul/gemm_kernels.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/strided/transpose_kernels.h"
#include "core/quantization/block_formats.h"

namespace kiln::detail::cpu {

/// The number of keys in a tile. It is a multiple of GEMM's `tile_rows` and of any vector, and a tile fits in L1.
inline constexpr std::int64_t tile_keys = 96;

/// A problem is divided into at least this many tasks if its shape allows, whatever the number of threads.
inline constexpr std::int64_t min_attention_tasks = 32;

/// A block of queries of the heads that share one key-value head. They are ordered by position, and then by head.
struct QueryPanel {
  std::int64_t key_head;
  std::int64_t count;
  /// `count`, rounded up to whole vectors.
  std::int64_t columns;
  /// All keys from this one on are masked for every query of the panel.
  std::int64_t end_key;
  /// For each query, its head within the group and its position in the sequence.
  std::int64_t heads[panel_queries<float>];
  std::int64_t positions[panel_queries<float>];
};

template <class T>
struct StridedMatrix {
  StridedMatrix transposed() const { return {first, column_stride, row_stride}; }

  const T* first;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;
};

/// A problem, and its operands after broadcasting.
struct Attention {
  const AttentionSettings& settings;
  AttentionArrays operands;
};

/// An array [..., heads, rows, columns], whose leading axes are flattened into one index of heads.
struct HeadArray {
  HeadArray() = default;
  explicit HeadArray(const Array& array);

  /// The bytes that `count` elements take. If the dtype is qfloat, they are whole blocks of Q8_0.
  std::int64_t bytes_for(std::int64_t count) const {
    using Block = block_formats::Q8_0;
    return dtype == DType::qfloat ? count / Block::values * Block::bytes : count * element_size(dtype);
  }

  std::byte* memory = nullptr;
  DType dtype = DType::f32;
  Layout heads;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  std::int64_t columns = 0;
};

/// How many of a tile's scores the mask leaves visible.
enum class TileVisibility : std::uint8_t { none, some, all };

/// The scores of a panel of queries against `count` keys, starting at `key`.
struct AttentionTile {
  const QueryPanel& panel;
  std::int64_t key;
  std::int64_t count;
  TileVisibility visibility;
};

/// The operands of one attention call, and the steps on panels and tiles that both passes take.
template <class T>
class AttentionTiles {
 public:
  static constexpr std::int64_t width = panel_queries<T>;

  /// One thread's buffers for a tile.
  struct Workspace {
    explicit Workspace(const AttentionTiles& tiles);

    Scratch<T> scores;
    /// The tile's additive mask: `bias_rows` has a row for each query, and `bias` is its transpose.
    Scratch<T> bias_rows;
    Scratch<T> bias;
    Scratch<T> keys;
    Scratch<T> values;
    /// The GEMM kernels advance it.
    mutable Prefetcher prefetcher;
  };

  explicit AttentionTiles(const Attention& attention);

  std::int64_t round_to_vectors(std::int64_t count) const;
  /// The grain size for `parallel_ranges`, if each task has `rows` queries and `count` keys.
  std::int64_t grain_for(std::int64_t rows, std::int64_t count) const;

  QueryPanel panel(std::int64_t key_head, std::int64_t index) const;
  /// The row of the output that belongs to a query of a panel.
  std::int64_t result_row(const QueryPanel& panel, std::int64_t query) const {
    return (panel.key_head * group + panel.heads[query]) * query_count + panel.positions[query];
  }
  /// The first key that the causal mask hides from a query. It may lie outside the range of the keys.
  std::int64_t end_key(const QueryPanel& panel, std::int64_t query) const {
    return causal ? panel.positions[query] + 1 + key_count - query_count : key_count;
  }

  /// Copies the panel's rows of `array` to rows that are padded with zeros to whole vectors.
  void read_panel(const HeadArray& array, const QueryPanel& panel, T* to) const;
  /// Transposes such rows, of `size` elements each, into the layout of `QueryColumns`, padded with zeros.
  void to_columns(const QueryPanel& panel, const T* rows, std::int64_t size, T* columns) const;
  /// Transposes `QueryColumns` back into the panel's rows of a row-major output. It uses `rows` as a buffer.
  void write_panel(const QueryPanel& panel, const T* columns, std::int64_t size, T* rows, T* out) const;

  /// Returns `count` contiguous rows of keys or values, starting at `key` and padded to whole vectors. They are read in
  /// place if they are of type `T`, need no padding, and either have no gaps between them or are `read_once`. Otherwise
  /// they are copied to `buffer`.
  StridedMatrix<T> read_keys(const HeadArray& array, std::int64_t key_head, std::int64_t key, std::int64_t count,
                             bool read_once, T* buffer) const;

  /// Reads the mask of a tile. If the visibility is `some`, it leaves the mask in `work.bias_rows`, with row stride
  /// `tile_keys`.
  AttentionTile read_mask(const QueryPanel& panel, std::int64_t key, std::int64_t count, const Workspace& work) const;

  /// Whether the mask or causality may hide any key of the tile from any of its queries.
  bool hides_some(const AttentionTile& tile) const {
    return tile.visibility != TileVisibility::all || end_key(tile.panel, 0) < tile.key + tile.count;
  }
  /// Whether a query may attend to key `i` of the tile. That must be the tile whose mask was read last.
  bool sees(const AttentionTile& tile, std::int64_t query, std::int64_t i, const Workspace& work) const {
    return tile.key + i < end_key(tile.panel, query) &&
           (tile.visibility == TileVisibility::all ||
            work.bias_rows[query * tile_keys + i] != -std::numeric_limits<T>::infinity());
  }

  /// Reads the mask and, unless it hides the whole tile, computes `work.scores` from the scaled `query_columns`.
  AttentionTile score(const QueryPanel& panel, const T* query_columns, const StridedMatrix<T>& key_rows,
                      std::int64_t key, std::int64_t count, const Workspace& work) const;

  /// Whether `count` rows of `size` contiguous elements hold no infinity and no NaN.
  bool are_finite(const StridedMatrix<T>& rows, std::int64_t count, std::int64_t size) const {
    return loops.are_finite(rows.first, rows.row_stride, count, size);
  }

  /// Computes `c = a b`, or `c += a b` if `accumulate`, in which case `factors` may first scale the columns of `c`. The
  /// rows of `b` must be contiguous, and readable up to a whole vector.
  void multiply(const StridedMatrix<T>& a, const StridedMatrix<T>& b, T* c, std::int64_t c_stride, std::int64_t rows,
                std::int64_t columns, std::int64_t depth, bool accumulate, const Workspace& work,
                const T* factors = nullptr) const;

  const AttentionLoops<T>& loops = attention_loops<T>();
  const GemmKernels<T>& gemm = gemm_kernels<T>();
  HeadArray queries;
  HeadArray keys;
  HeadArray values;
  /// `mask.memory` is null if there is no mask.
  HeadArray mask;
  T scale;
  bool causal;
  std::int64_t query_count;
  std::int64_t key_count;
  std::int64_t key_heads;
  /// The number of query heads for each key-value head.
  std::int64_t group;
  /// The number of panels for each key-value head.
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
