// Reads panels of queries, tiles of keys and masks, and computes the scores of a tile.
#include "backend/cpu/attention/attention_tiles.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

#include "backend/cpu/strided/strided_view.h"
#include "backend/rounding.h"

namespace kiln::detail::cpu {
namespace {

Bf16Dot attention_dot(const AttentionSettings& settings) {
  // With fewer queries for each key, rounding the keys and values would take longer than the dot product saves.
  constexpr std::int64_t min_queries = 32;
  const std::int64_t queries = settings.queries * (count_of(settings.heads) / count_of(settings.key_heads));
  return settings.dtype == DType::f32 && queries >= min_queries ? bf16_dot_for(settings.precision) : Bf16Dot::none;
}

KeyRange reach_of_first_query(const AttentionSettings& settings) {
  const std::int64_t own = settings.keys - settings.queries;
  const std::int64_t window = settings.window.value_or(std::max(settings.queries, settings.keys));
  return {own + 1 - window, own + (settings.causal ? 1 : window)};
}

HeadArray optional_heads(const Array& array) { return array.memory != nullptr ? HeadArray(array) : HeadArray(); }

}  // namespace

template <class T>
AttentionTiles<T>::Workspace::Workspace(const AttentionTiles& tiles)
    : scores(tiles.tile_keys * stride),
      bias_rows(tiles.mask.memory != nullptr ? tiles.tile_keys * width : 0),
      bias(tiles.mask.memory != nullptr ? tiles.tile_keys * stride : 0),
      dropout_factors(tiles.settings.dropout ? tiles.tile_keys * stride : 0),
      rows(tiles.round_to_vectors(std::max(tiles.keys.columns, tiles.values.columns)) * width),
      columns(tiles.pairs != nullptr ? std::max(tiles.keys.columns, tiles.values.columns) * stride : 0) {}

template <class T>
AttentionTiles<T>::AttentionTiles(const Attention& attention)
    : AttentionTiles(attention, attention_dot(attention.settings)) {}

template <class T>
AttentionTiles<T>::AttentionTiles(const Attention& attention, Bf16Dot dot)
    : settings(attention.settings),
      queries(attention.operands[0]),
      keys(attention.operands[1]),
      values(attention.operands[2]),
      mask(optional_heads(attention.operands[3])),
      sinks(optional_heads(attention.operands[4])),
      scale(static_cast<T>(settings.scale)),
      query_count(settings.queries),
      key_count(settings.keys),
      key_heads(keys.heads.count()),
      group(queries.heads.count() / key_heads),
      panels(ceil_div(query_count * group, width)),
      gemm(gemm_kernels<T>(dot)),
      pairs(dot != Bf16Dot::none ? &pair_kernels(DType::f32) : nullptr),
      // From halfway between the largest bf16 and 2^128 on, a number is rounded to infinity.
      overflow(pairs != nullptr ? T{0x1.FFp127} : std::numeric_limits<T>::infinity()),
      reach_(reach_of_first_query(settings)),
      masks_are_alike_((mask.row_stride == 0 || query_count == 1) && (group == 1 || mask.head_stride == 0)),
      scales_scores_(pairs != nullptr && queries.dtype == DType::bf16),
      order_(group + width) {
  QueryPanel::Query next = {0, 0};
  for (std::int64_t i = 0; i < std::min(group + width, query_count * group); ++i) {
    order_[i] = next;
    if (++next.head == group) next = {0, next.position + 1};
  }
}

template <class T>
std::int64_t AttentionTiles<T>::grain_for(std::int64_t rows, std::int64_t count) const {
  // Even a single query must load every key, which in decoding is rarely in cache. Each head has a fixed overhead too.
  constexpr double multiply_adds = 1 << 18;
  const double each = static_cast<double>(std::max<std::int64_t>(rows, 16)) *
                      static_cast<double>(std::min(count, reach_.count()) + 16) *
                      static_cast<double>(keys.columns + values.columns);
  return static_cast<std::int64_t>(multiply_adds / each) + 1;
}

template <class T>
QueryPanel AttentionTiles<T>::panel(std::int64_t key_head, std::int64_t index) const {
  const std::int64_t first = index * width;
  const std::int64_t count = std::min(width, query_count * group - first);
  return {key_head, count, round_to_vectors(count), first / group, &order_[first % group]};
}

template <class T>
T AttentionTiles<T>::sink(const QueryPanel& panel, std::int64_t query) const {
  return *reinterpret_cast<const T*>(sinks.row(panel.key_head * group + panel.head(query), 0));
}

template <class T>
KeyRange AttentionTiles<T>::reach(const QueryPanel& panel) const {
  constexpr std::int64_t block = AttentionDropout::keys_per_block;
  const std::int64_t begin = std::max<std::int64_t>(reach(panel, 0).begin, 0);
  const std::int64_t end = std::max<std::int64_t>(reach(panel, panel.count - 1).end, 0);
  return {begin / block * block, std::min(round_up(end, block), key_count)};
}

template <class T>
void AttentionTiles<T>::read_row(const HeadArray& array, std::int64_t position, std::int64_t count, T* to) const {
  const std::int64_t step = array.column_stride;
  if (array.dtype == dtype_of<T>) {
    const T* from = reinterpret_cast<const T*>(array.memory) + position;
    if (step == 1) {
      std::copy_n(from, count, to);
    } else {
      for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * step];
    }
  } else if (array.dtype == DType::boolean) {
    const bool* from = reinterpret_cast<const bool*>(array.memory) + position;
    if (step == 1) {
      loops.bias_of_mask(from, count, to);
    } else {
      for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * step] ? 0 : -std::numeric_limits<T>::infinity();
    }
  } else if constexpr (std::is_same_v<T, float>) {
    const std::byte* from = array.memory + array.bytes_for(position);
    if (array.dtype == DType::qfloat) return widen_q8_0_(from, count, to);
    (array.dtype == DType::f16 ? widen_f16_ : widen_bf16_)(to, from, nullptr, nullptr, count);
  }
}

template <class T>
void AttentionTiles<T>::read_panel(const HeadArray& array, const QueryPanel& panel, T* to) const {
  const std::int64_t start = position_of(array.heads, panel.key_head * group);
  if (group == 1 && array.dtype == dtype_of<T> && array.column_stride == 1) {
    const T* first = reinterpret_cast<const T*>(array.memory) + start + panel.position(0) * array.row_stride;
    return loops.copy_rows(first, array.row_stride, panel.count, array.columns, to);
  }
  const std::int64_t padded = round_to_vectors(array.columns);
  for (std::int64_t query = 0; query < panel.count; ++query, to += padded) {
    read_row(array, start + panel.head(query) * array.head_stride + panel.position(query) * array.row_stride,
             array.columns, to);
    std::fill(to + array.columns, to + padded, T{0});
  }
}

template <class T>
void AttentionTiles<T>::to_columns(const QueryPanel& panel, const StridedMatrix<T>& rows, std::int64_t size,
                                   T* to) const {
  if (panel.count < panel.columns) std::fill_n(to, size * stride, T{0});
  transpose_(rows.first, rows.row_stride, to, stride, panel.count, size);
}

template <class T>
void AttentionTiles<T>::read_columns(const HeadArray& array, const QueryPanel& panel, T* to,
                                     const Workspace& work) const {
  if (group == 1 && array.dtype == dtype_of<T> && array.column_stride == 1) {
    const auto* first = reinterpret_cast<const T*>(array.row(panel.key_head, panel.position(0)));
    return to_columns(panel, {first, array.row_stride}, array.columns, to);
  }
  read_panel(array, panel, work.rows.data());
  to_columns(panel, {work.rows.data(), round_to_vectors(array.columns)}, array.columns, to);
}

template <class T>
void AttentionTiles<T>::read_queries(const QueryPanel& panel, T* to, const Workspace& work) const {
  T* columns = pairs != nullptr ? work.columns.data() : to;
  read_columns(queries, panel, columns, work);
  if (!scales_scores_) loops.scale_matrix({columns, keys.columns, panel.columns}, scale);
  paired_rows({columns, stride}, keys.columns, panel.columns, to, stride);
}

template <class T>
void AttentionTiles<T>::write_panel(const QueryPanel& panel, const T* columns, std::int64_t size, T* out,
                                    const Workspace& work) const {
  if (group == 1) return transpose_(columns, stride, out + result_row(panel, 0) * size, size, size, panel.count);
  transpose_(columns, stride, work.rows.data(), size, size, panel.count);
  for (std::int64_t query = 0; query < panel.count; ++query) {
    std::copy_n(&work.rows[query * size], size, out + result_row(panel, query) * size);
  }
}

template <class T>
void AttentionTiles<T>::prefetch_panel(int slot, const HeadArray& array, const QueryPanel& panel, std::int64_t count,
                                       const Workspace& work) const {
  const std::int64_t first = panel.position(0);
  if (group == 1) prefetch_keys(slot, array, panel.key_head, {first, std::min(first + count, query_count)}, work);
}

// Rows with gaps between them are copied if they are read more than once. They tend to map to a few sets of L1, where a
// product would keep evicting them.
template <class T>
StridedMatrix<T> AttentionTiles<T>::read_keys(const HeadArray& array, std::int64_t key_head, const KeyRange& range,
                                              bool read_once, T* buffer) const {
  const std::int64_t start = position_of(array.heads, key_head) + range.begin * array.row_stride;
  const std::int64_t count = range.count();
  const std::int64_t padded = round_to_vectors(array.columns);
  const bool in_whole_vectors = array.column_stride == 1 && array.columns == padded;
  if (in_whole_vectors && array.dtype == dtype_of<T> && (read_once || array.row_stride == padded)) {
    return {reinterpret_cast<const T*>(array.memory) + start, array.row_stride};
  }
  if (array.dtype == dtype_of<T> && array.column_stride == 1) {
    loops.copy_rows(reinterpret_cast<const T*>(array.memory) + start, array.row_stride, count, array.columns, buffer);
    return {buffer, padded};
  }
  if (in_whole_vectors && array.row_stride == padded) {
    read_row(array, start, count * padded, buffer);
    return {buffer, padded};
  }
  for (std::int64_t i = 0; i < count; ++i) {
    read_row(array, start + i * array.row_stride, array.columns, buffer + i * padded);
    std::fill(buffer + i * padded + array.columns, buffer + (i + 1) * padded, T{0});
  }
  return {buffer, padded};
}

template <class T>
void AttentionTiles<T>::prefetch_keys(int slot, const HeadArray& array, std::int64_t key_head, const KeyRange& range,
                                      const Workspace& work) const {
  if (array.column_stride != 1) return;
  work.prefetcher.set(slot, array.row(key_head, range.begin), array.bytes_for(array.row_stride), range.count(),
                      array.bytes_for(array.columns));
}

template <class T>
TileVisibility AttentionTiles<T>::visibility(const QueryPanel& panel, std::int64_t start, std::int64_t count) const {
  if (mask.dtype != DType::boolean || mask.column_stride != 1) return TileVisibility::some;
  bool shows = false;
  bool hides = false;
  for (std::int64_t query = 0; query < (masks_are_alike_ ? 1 : panel.count); ++query) {
    const std::byte* row =
        mask.memory + start + panel.head(query) * mask.head_stride + panel.position(query) * mask.row_stride;
    shows = shows || std::memchr(row, 1, static_cast<std::size_t>(count)) != nullptr;
    hides = hides || std::memchr(row, 0, static_cast<std::size_t>(count)) != nullptr;
    if (shows && hides) return TileVisibility::some;
  }
  return shows ? TileVisibility::all : TileVisibility::none;
}

// Such a mask usually hides the padding at the end of a sequence.
template <class T>
AttentionTile AttentionTiles<T>::read_common_mask(AttentionTile tile, std::int64_t start, const Workspace& work) const {
  T* bias = work.bias_rows.data();
  read_row(mask, start, tile.count, bias);
  std::int64_t shown = tile.count;
  while (shown > 0 && bias[shown - 1] == -std::numeric_limits<T>::infinity()) --shown;
  if (shown == 0) tile.visibility = TileVisibility::none;
  tile.count = std::min(round_up(shown, AttentionDropout::keys_per_block), tile.count);
  return tile;
}

template <class T>
AttentionTile AttentionTiles<T>::read_mask(const QueryPanel& panel, const KeyRange& range,
                                           const Workspace& work) const {
  if (mask.memory == nullptr) return {panel, range.begin, range.count(), TileVisibility::all};
  const std::int64_t start = position_of(mask.heads, panel.key_head * group) + range.begin * mask.column_stride;
  const AttentionTile tile = {panel, range.begin, range.count(), visibility(panel, start, range.count())};
  if (tile.visibility != TileVisibility::some) return tile;
  if (masks_are_alike_) return read_common_mask(tile, start, work);
  for (std::int64_t query = 0; query < panel.count; ++query) {
    read_row(mask, start + panel.head(query) * mask.head_stride + panel.position(query) * mask.row_stride, tile.count,
             bias_row(query, work));
  }
  return tile;
}

// Queries are ordered by position, so a key is hidden from some of the first ones, and from some of the last.
template <class T>
void AttentionTiles<T>::hide_beyond_reach(const AttentionTile& tile, T* scores) const {
  const QueryPanel& panel = tile.panel;
  constexpr T hidden = -std::numeric_limits<T>::infinity();
  std::int64_t early = 0;
  for (std::int64_t i = std::max<std::int64_t>(reach(panel, 0).end - tile.key, 0); i < tile.count; ++i) {
    while (early < panel.count && reach(panel, early).end <= tile.key + i) ++early;
    std::fill_n(scores + i * stride, early, hidden);
  }
  std::int64_t late = 0;
  for (std::int64_t i = 0; i < std::min(reach(panel, panel.count - 1).begin - tile.key, tile.count); ++i) {
    while (reach(panel, late).begin <= tile.key + i) ++late;
    std::fill(scores + i * stride + late, scores + i * stride + panel.count, hidden);
  }
}

template <class T>
AttentionTile AttentionTiles<T>::score(const QueryPanel& panel, const T* query_columns,
                                       const StridedMatrix<T>& key_rows, const KeyRange& range, const Workspace& work,
                                       T* slopes) const {
  const AttentionTile tile = read_mask(panel, range, work);
  if (tile.visibility == TileVisibility::none) return tile;
  const QueryColumns<T> scores = {work.scores.data(), tile.count, panel.columns};
  multiply(key_rows, {query_columns, stride}, scores.first, stride, tile.count, panel.columns, keys.columns, false,
           work);
  if (scales_scores_) loops.scale_matrix(scores, scale);
  if (settings.soft_cap) loops.cap_scores(scores, static_cast<T>(*settings.soft_cap), slopes);
  if (tile.visibility == TileVisibility::some && masks_are_alike_) {
    loops.add_bias_of_keys(scores, work.bias_rows.data());
  } else if (tile.visibility == TileVisibility::some) {
    if (panel.count < panel.columns) std::fill_n(work.bias.data(), tile.count * stride, T{0});
    transpose_(work.bias_rows.data(), tile_keys, work.bias.data(), stride, panel.count, tile.count);
    loops.add_bias(scores, work.bias.data());
  }
  hide_beyond_reach(tile, scores.first);
  return tile;
}

template <class T>
void AttentionTiles<T>::draw_dropout(const AttentionTile& tile, const Workspace& work) const {
  const std::int64_t row_blocks = AttentionDropout::blocks_for(key_count);
  std::uint64_t blocks[width] = {};
  for (std::int64_t query = 0; query < tile.panel.count; ++query) {
    blocks[query] =
        static_cast<std::uint64_t>(result_row(tile.panel, query) * row_blocks + AttentionDropout::blocks_for(tile.key));
  }
  loops.draw_dropout({work.dropout_factors.data(), tile.count, tile.panel.columns}, *settings.dropout, blocks);
}

template <class T>
StridedMatrix<T> AttentionTiles<T>::paired_columns(const StridedMatrix<T>& matrix, std::int64_t rows,
                                                   std::int64_t columns, T* to, std::int64_t to_stride) const {
  if (pairs == nullptr) return matrix;
  pairs->pair_columns(matrix.first, matrix.row_stride, rows, columns, reinterpret_cast<float*>(to), to_stride);
  return {to, to_stride};
}

template <class T>
StridedMatrix<T> AttentionTiles<T>::paired_rows(const StridedMatrix<T>& matrix, std::int64_t rows, std::int64_t columns,
                                                T* to, std::int64_t to_stride) const {
  if (pairs == nullptr) return matrix;
  pairs->pair_rows(matrix.first, matrix.row_stride, rows, columns, reinterpret_cast<float*>(to), to_stride);
  return {to, to_stride};
}

template <class T>
void AttentionTiles<T>::multiply(const StridedMatrix<T>& a, const StridedMatrix<T>& b, T* c, std::int64_t c_stride,
                                 std::int64_t rows, std::int64_t columns, std::int64_t depth, bool accumulate,
                                 const Workspace& work, const T* factors) const {
  const auto multiply_rows = [&](std::int64_t first, std::int64_t count) {
    gemm.multiply({a.from_row(first).first, a.row_stride, a.column_stride, b.first, b.row_stride, gemm.panel_width,
                   c + first * c_stride, c_stride, count, columns, steps(depth), accumulate, factors,
                   &work.prefetcher});
  };
  // GEMM's last tile would wait for the latency of its few sums if it had only one or two rows.
  const std::int64_t rest = rows % tile_rows;
  const std::int64_t last = rows > tile_rows && rest > 0 && rest <= 2 ? 4 : 0;
  multiply_rows(0, rows - last);
  if (last > 0) multiply_rows(rows - last, last);
}

template class AttentionTiles<float>;
template class AttentionTiles<double>;

}  // namespace kiln::detail::cpu
