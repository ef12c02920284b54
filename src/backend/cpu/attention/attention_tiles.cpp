// Reads panels of queries, tiles of keys and masks, and computes the scores of a tile.
#include "backend/cpu/attention/attention_tiles.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "backend/cpu/strided/strided_view.h"
#include "backend/rounding.h"

namespace kiln::detail::cpu {

HeadArray::HeadArray(const Array& array)
    : memory(array.memory),
      dtype(array.dtype),
      heads(permuted(array.layout, all_axes(array.layout.rank() - 2))),
      head_stride(heads.rank() > 0 ? heads.strides.back() : 0),
      row_stride(array.layout.strides[-2]),
      column_stride(array.layout.strides.back()),
      columns(array.layout.shape.back()) {}

template <class T>
AttentionTiles<T>::Workspace::Workspace(const AttentionTiles& tiles)
    : scores(tile_keys * width),
      bias_rows(tiles.mask.memory != nullptr ? tile_keys * width : 0),
      bias(tiles.mask.memory != nullptr ? tile_keys * width : 0),
      keys(std::min(tile_keys, tiles.key_count) * tiles.round_to_vectors(tiles.keys.columns)),
      values(std::min(tile_keys, tiles.key_count) * tiles.round_to_vectors(tiles.values.columns)) {}

template <class T>
AttentionTiles<T>::AttentionTiles(const Attention& attention)
    : queries(attention.operands[0]),
      keys(attention.operands[1]),
      values(attention.operands[2]),
      mask(attention.operands[3].memory != nullptr ? HeadArray(attention.operands[3]) : HeadArray()),
      scale(static_cast<T>(attention.settings.scale)),
      causal(attention.settings.causal),
      query_count(attention.settings.queries),
      key_count(attention.settings.keys),
      key_heads(keys.heads.count()),
      group(queries.heads.count() / key_heads),
      panels(ceil_div(query_count * group, width)) {}

template <class T>
std::int64_t AttentionTiles<T>::round_to_vectors(std::int64_t count) const {
  return (count + gemm.lanes - 1) & -gemm.lanes;
}

template <class T>
std::int64_t AttentionTiles<T>::grain_for(std::int64_t rows, std::int64_t count) const {
  // Even a single query must load every key, and each head has a fixed overhead.
  constexpr double multiply_adds = 1 << 18;
  const double each = static_cast<double>(std::max<std::int64_t>(rows, 8)) * static_cast<double>(count + 16) *
                      static_cast<double>(keys.columns + values.columns);
  return static_cast<std::int64_t>(multiply_adds / each) + 1;
}

template <class T>
QueryPanel AttentionTiles<T>::panel(std::int64_t key_head, std::int64_t index) const {
  QueryPanel result;
  result.key_head = key_head;
  result.count = std::min(width, query_count * group - index * width);
  result.columns = round_to_vectors(result.count);
  std::int64_t position = index * width / group;
  std::int64_t head = index * width % group;
  for (std::int64_t query = 0; query < result.count; ++query) {
    result.heads[query] = head;
    result.positions[query] = position;
    if (++head == group) {
      head = 0;
      ++position;
    }
  }
  result.end_key = end_key(result, result.count - 1);
  return result;
}

template <class T>
void AttentionTiles<T>::read_row(const HeadArray& array, std::int64_t position, std::int64_t count, T* to) const {
  const std::int64_t stride = array.column_stride;
  if (array.dtype == dtype_of<T>) {
    const T* from = reinterpret_cast<const T*>(array.memory) + position;
    if (stride == 1) {
      std::copy_n(from, count, to);
    } else {
      for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
    }
  } else if (array.dtype == DType::boolean) {
    const bool* from = reinterpret_cast<const bool*>(array.memory) + position;
    if (stride == 1) {
      loops.bias_of_mask(from, count, to);
    } else {
      for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * stride] ? 0 : -std::numeric_limits<T>::infinity();
    }
  } else if (array.dtype == DType::qfloat) {
    const auto* block = reinterpret_cast<const std::uint8_t*>(array.memory + array.bytes_for(position));
    for (std::int64_t i = 0; i < count; i += 32, block += 34) {
      const T factor = block_formats::half_at(block);
      for (int j = 0; j < 32; ++j) to[i + j] = factor * static_cast<T>(static_cast<std::int8_t>(block[2 + j]));
    }
  } else {
    const BlockKernel widen = array.dtype == DType::f16 ? widen_f16_ : widen_bf16_;
    widen(to, array.memory + position * element_size(DType::f16), nullptr, nullptr, count);
  }
}

template <class T>
void AttentionTiles<T>::read_panel(const HeadArray& array, const QueryPanel& panel, T* to) const {
  const std::int64_t start = position_of(array.heads, panel.key_head * group);
  if (group == 1 && array.dtype == dtype_of<T> && array.column_stride == 1) {
    const T* first = reinterpret_cast<const T*>(array.memory) + start + panel.positions[0] * array.row_stride;
    return loops.copy_rows(first, array.row_stride, panel.count, array.columns, to);
  }
  const std::int64_t stride = round_to_vectors(array.columns);
  for (std::int64_t query = 0; query < panel.count; ++query, to += stride) {
    read_row(array, start + panel.heads[query] * array.head_stride + panel.positions[query] * array.row_stride,
             array.columns, to);
    std::fill(to + array.columns, to + stride, T{0});
  }
}

template <class T>
void AttentionTiles<T>::to_columns(const QueryPanel& panel, const T* rows, std::int64_t size, T* columns) const {
  if (panel.count < panel.columns) std::fill_n(columns, size * width, T{0});
  transpose_(rows, round_to_vectors(size), columns, width, panel.count, size);
}

template <class T>
void AttentionTiles<T>::write_panel(const QueryPanel& panel, const T* columns, std::int64_t size, T* rows,
                                    T* out) const {
  if (group == 1) return transpose_(columns, width, out + result_row(panel, 0) * size, size, size, panel.count);
  transpose_(columns, width, rows, size, size, panel.count);
  for (std::int64_t query = 0; query < panel.count; ++query) {
    std::copy_n(rows + query * size, size, out + result_row(panel, query) * size);
  }
}

// Rows with gaps between them are copied if they are read more than once. They tend to map to a few sets of L1, where a
// product would keep evicting them.
template <class T>
StridedMatrix<T> AttentionTiles<T>::read_keys(const HeadArray& array, std::int64_t key_head, std::int64_t key,
                                              std::int64_t count, bool read_once, T* buffer) const {
  const std::int64_t start = position_of(array.heads, key_head) + key * array.row_stride;
  const std::int64_t stride = round_to_vectors(array.columns);
  const bool in_whole_vectors = array.column_stride == 1 && array.columns == stride;
  if (in_whole_vectors && array.dtype == dtype_of<T> && (read_once || array.row_stride == stride)) {
    return {reinterpret_cast<const T*>(array.memory) + start, array.row_stride};
  }
  if (array.dtype == dtype_of<T> && array.column_stride == 1) {
    loops.copy_rows(reinterpret_cast<const T*>(array.memory) + start, array.row_stride, count, array.columns, buffer);
    return {buffer, stride};
  }
  if (in_whole_vectors && array.row_stride == stride) {
    read_row(array, start, count * stride, buffer);
    return {buffer, stride};
  }
  for (std::int64_t i = 0; i < count; ++i) {
    read_row(array, start + i * array.row_stride, array.columns, buffer + i * stride);
    std::fill(buffer + i * stride + array.columns, buffer + (i + 1) * stride, T{0});
  }
  return {buffer, stride};
}

template <class T>
TileVisibility AttentionTiles<T>::visibility(const QueryPanel& panel, std::int64_t start, std::int64_t count) const {
  if (mask.dtype != DType::boolean || mask.column_stride != 1) return TileVisibility::some;
  const bool rows_are_alike = mask.row_stride == 0 && (group == 1 || mask.head_stride == 0);
  bool shows = false;
  bool hides = false;
  for (std::int64_t query = 0; query < (rows_are_alike ? 1 : panel.count); ++query) {
    const std::byte* row =
        mask.memory + start + panel.heads[query] * mask.head_stride + panel.positions[query] * mask.row_stride;
    shows = shows || std::memchr(row, 1, static_cast<std::size_t>(count)) != nullptr;
    hides = hides || std::memchr(row, 0, static_cast<std::size_t>(count)) != nullptr;
    if (shows && hides) return TileVisibility::some;
  }
  return shows ? TileVisibility::all : TileVisibility::none;
}

template <class T>
AttentionTile AttentionTiles<T>::read_mask(const QueryPanel& panel, std::int64_t key, std::int64_t count,
                                           const Workspace& work) const {
  if (mask.memory == nullptr) return {panel, key, count, TileVisibility::all};
  const std::int64_t start = position_of(mask.heads, panel.key_head * group) + key * mask.column_stride;
  const AttentionTile tile = {panel, key, count, visibility(panel, start, count)};
  if (tile.visibility != TileVisibility::some) return tile;
  for (std::int64_t query = 0; query < panel.count; ++query) {
    read_row(mask, start + panel.heads[query] * mask.head_stride + panel.positions[query] * mask.row_stride, count,
             &work.bias_rows[query * tile_keys]);
  }
  return tile;
}

template <class T>
AttentionTile AttentionTiles<T>::score(const QueryPanel& panel, const T* query_columns,
                                       const StridedMatrix<T>& key_rows, std::int64_t key, std::int64_t count,
                                       const Workspace& work) const {
  const AttentionTile tile = read_mask(panel, key, count, work);
  if (tile.visibility == TileVisibility::none) return tile;
  T* scores = work.scores.data();
  multiply(key_rows, {query_columns, width}, scores, width, count, panel.columns, keys.columns, false, work);
  if (tile.visibility == TileVisibility::some) {
    if (panel.count < panel.columns) std::fill_n(work.bias.data(), count * width, T{0});
    transpose_(work.bias_rows.data(), tile_keys, work.bias.data(), width, panel.count, count);
    loops.add_bias({scores, count, panel.columns}, work.bias.data());
  }
  // The causal mask. Queries are ordered by position, so those that must not see a key come first.
  std::int64_t hidden = 0;
  for (std::int64_t i = std::max(end_key(panel, 0) - key, std::int64_t{0}); i < count; ++i) {
    while (hidden < panel.count && end_key(panel, hidden) <= key + i) ++hidden;
    std::fill_n(scores + i * width, hidden, -std::numeric_limits<T>::infinity());
  }
  return tile;
}

template <class T>
void AttentionTiles<T>::multiply(const StridedMatrix<T>& a, const StridedMatrix<T>& b, T* c, std::int64_t c_stride,
                                 std::int64_t rows, std::int64_t columns, std::int64_t depth, bool accumulate,
                                 const Workspace& work, const T* factors) const {
  gemm.multiply({a.first, a.row_stride, a.column_stride, b.first, b.row_stride, gemm.panel_width, c, c_stride, rows,
                 columns, depth, accumulate, factors, &work.prefetcher});
}

template class AttentionTiles<float>;
template class AttentionTiles<double>;

}  // namespace kiln::detail::cpu
