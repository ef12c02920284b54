// The backward pass of attention. Each tile of probabilities is recomputed from the softmax statistics that the forward
// pass saved.
//
// A task owns the gradients of one key-value head. If there are few heads, the query panels of a head are split among
// several tasks. All but the first of those add to private copies, which are then summed in order. The number of splits
// depends only on the shape.
//
// A pair of a query and a key must add nothing to any gradient if the key is masked, or if the gradient of the query's
// output is all zeros. With finite numbers that follows from the arithmetic. Tiles with an infinity or a NaN take a
// slower path that enforces it.
#include <algorithm>
#include <cmath>
#include <optional>
#include <type_traits>

#include "backend/cpu/attention/attention_tiles.h"
#include "backend/cpu/attention/finite_rows.h"
#include "backend/cpu/parallel/split_sums.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/strided_view.h"

namespace kiln::detail::cpu {
namespace {

template <class T>
class AttentionBackward {
 public:
  AttentionBackward(const Attention& attention, const Array& result, const std::byte* statistics, const Array& gradient,
                    const AttentionGradients& out)
      : tiles_(attention),
        result_(result),
        gradient_(gradient),
        statistics_(reinterpret_cast<const T*>(statistics)),
        key_size_(tiles_.keys.columns),
        value_size_(tiles_.values.columns),
        padded_key_size_(tiles_.round_to_vectors(key_size_)),
        padded_value_size_(tiles_.round_to_vectors(value_size_)),
        grad_queries_(reinterpret_cast<T*>(out.queries)),
        grad_sinks_(reinterpret_cast<T*>(out.sinks)),
        splits_(splits_per_head(out)),
        grad_keys_(out.keys, tiles_.key_heads, tiles_.key_count * key_size_, splits_),
        grad_values_(out.values, tiles_.key_heads, tiles_.key_count * value_size_, splits_) {
    if (!out.mask) return;
    grad_mask_ = HeadArray(*out.mask);
    if (out.mask->layout.shape[-2] == 1) grad_mask_.row_stride = 0;
    if (grad_mask_.columns == 1) grad_mask_.column_stride = 0;
    std::fill_n(reinterpret_cast<T*>(grad_mask_.memory), out.mask->layout.count(), T{0});
  }

  void run() const {
    const std::int64_t grain = tiles_.grain_for(2 * tiles_.query_count * tiles_.group / splits_, tiles_.key_count);
    parallel_ranges(tiles_.key_heads * splits_, grain, [&](std::int64_t begin, std::int64_t end) {
      const BackwardWorkspace work(*this);
      for (std::int64_t task = begin; task < end; ++task) run_task(task, work);
    });
    grad_keys_.add_up();
    grad_values_.add_up();
  }

 private:
  static constexpr std::int64_t width = panel_queries<T>;
  static constexpr std::int64_t stride = panel_stride<T>;
  /// How many of the next task's keys and values are prefetched. More might push this task's out of L2.
  static constexpr std::int64_t prefetched_keys = 256;

  /// The gradient of the keys or of the values, with a private copy for each split. `out` is null if it is not needed.
  class SplitGradient {
   public:
    SplitGradient(std::byte* out, std::int64_t heads, std::int64_t head_size, std::int64_t splits)
        : is_wanted_(out != nullptr),
          head_size_(head_size),
          sums_(reinterpret_cast<T*>(out), heads * head_size, is_wanted_ ? splits : 1) {}

    T* cleared(std::int64_t head, std::int64_t split) const {
      if (!is_wanted_) return nullptr;
      T* first = sums_.of(split) + head * head_size_;
      std::fill_n(first, head_size_, T{0});
      return first;
    }

    void add_up() const { sums_.add_up(); }

   private:
    bool is_wanted_;
    std::int64_t head_size_;
    SplitSums<T> sums_;
  };

  /// The buffers whose names end in `pairs` are empty except on the bf16 dot product.
  struct BackwardWorkspace : AttentionTiles<T>::Workspace {
    explicit BackwardWorkspace(const AttentionBackward& pass)
        : BackwardWorkspace(pass.tiles_, pass.padded_key_size_, pass.padded_value_size_) {}

    BackwardWorkspace(const AttentionTiles<T>& tiles, std::int64_t key_size, std::int64_t value_size)
        : AttentionTiles<T>::Workspace(tiles),
          keys(tiles.key_count * key_size),
          values(tiles.key_count * value_size),
          key_pairs(tiles.room_for_pairs(tiles.key_count, key_size)),
          key_row_pairs(tiles.room_for_pairs(tiles.key_count, key_size)),
          value_pairs(tiles.room_for_pairs(tiles.key_count, value_size)),
          query_rows(key_size * width),
          query_columns(key_size * stride),
          gradient_rows(value_size * width),
          gradient_columns(value_size * stride),
          query_gradients(std::max(key_size, value_size) * stride),
          query_row_pairs(tiles.room_for_pairs(width, key_size)),
          gradient_row_pairs(tiles.room_for_pairs(width, value_size)),
          score_gradients(tiles.tile_keys * stride),
          slopes(tiles.settings.soft_cap ? tiles.tile_keys * stride : 0),
          tile_pairs(tiles.pairs != nullptr ? 2 * tiles.tile_keys * stride : 0) {}

    // For a head.
    Scratch<T> keys;
    Scratch<T> values;
    Scratch<T> key_pairs;
    Scratch<T> key_row_pairs;
    Scratch<T> value_pairs;
    // For a panel.
    Scratch<T> query_rows;
    Scratch<T> query_columns;
    Scratch<T> gradient_rows;
    Scratch<T> gradient_columns;
    Scratch<T> query_gradients;
    Scratch<T> query_row_pairs;
    Scratch<T> gradient_row_pairs;
    // For a tile.
    Scratch<T> score_gradients;
    Scratch<T> slopes;
    Scratch<T> tile_pairs;
  };

  /// A key-value head, as the operands of its three products, and its gradients. Those may be null.
  struct Head {
    StridedMatrix<T> keys;
    StridedMatrix<T> values;
    /// The keys, for the product that sums over them. Their infinities and NaNs are zeros, because the gradients of
    /// such a key's scores are zero or NaN already.
    StridedMatrix<T> summed_keys;
    T* grad_keys;
    T* grad_values;
  };

  /// The scaled queries of a panel and the gradients of their outputs, as the operands of the products that sum over
  /// the queries, and the numbers of `QueryStatistics`. Those are zero in the lanes that have no query.
  struct PanelOperands {
    StridedMatrix<T> queries;
    StridedMatrix<T> gradients;
    alignas(allocation_alignment) T max_score[width] = {};
    T inverse_sum_exp[width] = {};
    T delta[width] = {};
  };

  /// The probabilities of a tile and the gradients of its scores, as the operands of the products that sum over the
  /// axis that each name ends with.
  struct TileOperands {
    StridedMatrix<T> probabilities_by_queries;
    StridedMatrix<T> gradients_by_queries;
    StridedMatrix<T> gradients_by_keys;
    bool is_finite;
  };

  std::int64_t splits_per_head(const AttentionGradients& out) const {
    const bool sums_over_queries = out.mask && out.mask->layout.shape[-2] == 1;
    if (sums_over_queries) return 1;
    return std::max<std::int64_t>(std::min(min_attention_tasks / 2 / tiles_.key_heads, tiles_.panels / 2), 1);
  }

  void run_task(std::int64_t task, const BackwardWorkspace& work) const {
    const std::int64_t key_head = task / splits_;
    const std::int64_t split = task % splits_;
    const KeyRange all = {0, tiles_.key_count};
    const bool paired = tiles_.pairs != nullptr;
    const auto keys = tiles_.read_keys(tiles_.keys, key_head, all, paired, work.keys.data());
    const auto values = tiles_.read_keys(tiles_.values, key_head, all, paired, work.values.data());
    std::optional<FiniteRows<T>> finite_keys;
    if (!tiles_.are_finite(keys, all.end, key_size_)) finite_keys.emplace(tiles_, keys, all.end, key_size_);
    const Head head = {
        .keys = tiles_.paired_columns(keys, all.end, key_size_, work.key_pairs.data(), pair_count(key_size_)),
        .values = tiles_.paired_columns(values, all.end, value_size_, work.value_pairs.data(), pair_count(value_size_)),
        .summed_keys = tiles_.paired_rows(finite_keys ? finite_keys->matrix() : keys, all.end, padded_key_size_,
                                          work.key_row_pairs.data(), padded_key_size_),
        .grad_keys = grad_keys_.cleared(key_head, split),
        .grad_values = grad_values_.cleared(key_head, split)};

    // Interleaving the panels among the splits balances the work of causal attention.
    const std::int64_t next_head = std::min((task + 1) / splits_, tiles_.key_heads - 1);
    for (std::int64_t index = split; index < tiles_.panels; index += splits_) {
      const QueryPanel next = index + splits_ < tiles_.panels ? tiles_.panel(key_head, index + splits_)
                                                              : tiles_.panel(next_head, (task + 1) % splits_);
      differentiate_panel(tiles_.panel(key_head, index), next, head, work);
    }
  }

  /// Whether the gradient of a query's output is not all zeros.
  bool is_used(std::int64_t query, const BackwardWorkspace& work) const {
    const T* gradient = &work.gradient_rows[query * padded_value_size_];
    return std::any_of(gradient, gradient + value_size_, [](T x) { return x != 0; });
  }

  /// Also fills `work.query_columns` and `work.gradient_columns`, for the products that sum along a row.
  PanelOperands prepare(const QueryPanel& panel, const BackwardWorkspace& work) const {
    tiles_.read_queries(panel, work.query_columns.data(), work);
    T* rows = work.query_rows.data();
    const std::int64_t count = panel.count * padded_key_size_;
    tiles_.read_panel(tiles_.queries, panel, rows);
    tiles_.loops.scale(rows, count, tiles_.scale);
    // Infinities and NaNs in the query rows become zeros. These rows are only multiplied by the gradients of their
    // scores, which for such a query are zero or NaN already.
    if (!tiles_.are_finite({rows, 0}, 1, count)) {
      std::transform(rows, rows + count, rows, [&](T x) { return std::abs(x) < tiles_.overflow ? x : T{0}; });
    }
    tiles_.read_panel(gradient_, panel, work.gradient_rows.data());
    PanelOperands each = {tiles_.paired_rows({rows, padded_key_size_}, panel.count, padded_key_size_,
                                             work.query_row_pairs.data(), padded_key_size_),
                          tiles_.paired_rows({work.gradient_rows.data(), padded_value_size_}, panel.count,
                                             padded_value_size_, work.gradient_row_pairs.data(), padded_value_size_)};

    const bool paired = tiles_.pairs != nullptr;
    T* gradients = paired ? work.columns.data() : work.gradient_columns.data();
    tiles_.to_columns(panel, {work.gradient_rows.data(), padded_value_size_}, value_size_, gradients);
    tiles_.paired_rows({gradients, stride}, value_size_, panel.columns, work.gradient_columns.data(), stride);
    // The forward outputs are only needed for `delta`, so they go through a buffer that is not in use yet.
    tiles_.read_columns(result_, panel, work.query_gradients.data(), work);
    tiles_.loops.dot_columns({work.query_gradients.data(), value_size_, panel.columns}, gradients, paired, each.delta);

    for (std::int64_t query = 0; query < panel.count; ++query) {
      const std::int64_t row = tiles_.result_row(panel, query);
      const T* statistics = statistics_ + 2 * row;
      each.max_score[query] = statistics[0];
      each.inverse_sum_exp[query] = statistics[1] == 0 ? 0 : 1 / statistics[1];
      if (grad_sinks_ == nullptr) continue;
      const T probability = std::exp(tiles_.sink(panel, query) - statistics[0]) * each.inverse_sum_exp[query];
      grad_sinks_[row] = is_used(query, work) ? -probability * each.delta[query] : 0;
    }
    return each;
  }

  /// Zeroes the probability and the score's gradient of each pair that must add nothing. The tile starts at query
  /// `first` of its panel, as in the functions below.
  void clear_unused_pairs(const AttentionTile& tile, std::int64_t first, const BackwardWorkspace& work) const {
    for (std::int64_t query = 0; query < tile.panel.count; ++query) {
      const bool counts = is_used(first + query, work);
      for (std::int64_t i = 0; i < tile.count; ++i) {
        if (counts && tiles_.sees(tile, query, i, work)) continue;
        work.scores[i * stride + query] = 0;
        work.score_gradients[i * stride + query] = 0;
      }
    }
  }

  /// Takes the tile's scores and the gradients of its weights through dropout, the softmax, the mask and the soft cap.
  TileOperands differentiate_weights(const AttentionTile& tile, std::int64_t first, const PanelOperands& panel,
                                     const BackwardWorkspace& work) const {
    const AttentionSettings& settings = tiles_.settings;
    const QueryColumns<T> scores = {work.scores.data(), tile.count, tile.panel.columns};
    const QueryColumns<T> gradients = {work.score_gradients.data(), tile.count, tile.panel.columns};
    const QueryStatistics<T> each = {panel.max_score + first, panel.inverse_sum_exp + first, panel.delta + first};
    // The three matrices of pairs each take half of the columns or half of the rows of a tile.
    const auto pairs = [&](std::int64_t offset) {
      return tiles_.pairs != nullptr ? &work.tile_pairs[offset] : nullptr;
    };
    T* const to[] = {pairs(0), pairs(width / 2), pairs(tiles_.tile_keys * stride)};
    if constexpr (std::is_same_v<T, float>) {
      const bool pairs_at_once =
          tiles_.pairs != nullptr && !settings.dropout && !settings.soft_cap && grad_mask_.memory == nullptr;
      if (pairs_at_once &&
          tiles_.loops.online_softmax_backward_to_pairs(scores, gradients.first, each, {to[0], to[1], to[2]})) {
        return {{to[0], stride}, {to[1], stride}, {to[2], stride}, true};
      }
    }

    if (settings.dropout) {
      tiles_.draw_dropout(tile, work);
      tiles_.loops.multiply_elements(gradients, work.dropout_factors.data());
    }
    const bool is_finite = tiles_.loops.online_softmax_backward(scores, gradients.first, each);
    if (!is_finite) clear_unused_pairs(tile, first, work);
    if (settings.dropout) tiles_.loops.multiply_elements(scores, work.dropout_factors.data());
    if (grad_mask_.memory != nullptr) add_to_mask(tile, gradients.first);
    if (settings.soft_cap) tiles_.loops.multiply_elements(gradients, work.slopes.data());
    return {tiles_.paired_columns({scores.first, stride}, tile.count, tile.panel.count, to[0], stride),
            tiles_.paired_columns({gradients.first, stride}, tile.count, tile.panel.count, to[1], stride),
            tiles_.paired_rows({gradients.first, stride}, tile.count, tile.panel.columns, to[2], stride), is_finite};
  }

  /// dV += P^T dO: adds the gradients of the outputs, weighted by the probabilities, to those of the tile's values.
  void add_to_values(const AttentionTile& tile, std::int64_t first, const PanelOperands& panel,
                     const TileOperands& operands, const BackwardWorkspace& work, T* to) const {
    const std::int64_t queries = tile.panel.count;
    const auto add = [&](const StridedMatrix<T>& rows) {
      tiles_.multiply(operands.probabilities_by_queries, rows, to, value_size_, tile.count, value_size_, queries, true,
                      work);
    };
    if (operands.is_finite || !tiles_.hides_some(tile)) return add(panel.gradients.from_row(tiles_.steps(first)));
    const FiniteRows<T> finite(tiles_, {&work.gradient_rows[first * padded_value_size_], padded_value_size_}, queries,
                               value_size_);
    add(finite.paired_rows());
    finite.add_visible({work.scores.data(), 1, stride}, tile.count, to, value_size_, 1,
                       [&](std::int64_t query, std::int64_t i) { return tiles_.sees(tile, query, i, work); });
  }

  /// Adds what the `queries` of a panel, which start at its query `first`, owe to the keys in `range`, and the reverse.
  void differentiate_tile(const QueryPanel& queries, std::int64_t first, const KeyRange& range,
                          const PanelOperands& panel, const Head& head, const BackwardWorkspace& work) const {
    const std::int64_t key = range.begin;
    const AttentionTile tile =
        tiles_.score(queries, &work.query_columns[first], head.keys.from_row(key), range, work, work.slopes.data());
    if (tile.visibility == TileVisibility::none) return;
    tiles_.multiply(head.values.from_row(key), {&work.gradient_columns[first], stride}, work.score_gradients.data(),
                    stride, tile.count, queries.columns, value_size_, false, work);
    const TileOperands operands = differentiate_weights(tile, first, panel, work);
    if (head.grad_values != nullptr)
      add_to_values(tile, first, panel, operands, work, head.grad_values + key * value_size_);
    if (head.grad_keys != nullptr) {
      tiles_.multiply(operands.gradients_by_queries, panel.queries.from_row(tiles_.steps(first)),
                      head.grad_keys + key * key_size_, key_size_, tile.count, key_size_, queries.count, true, work);
    }
    if (grad_queries_ != nullptr) {
      tiles_.multiply(head.summed_keys.from_row(tiles_.steps(key)).transposed(), operands.gradients_by_keys,
                      &work.query_gradients[first], stride, key_size_, queries.columns, tile.count, true, work);
    }
  }

  void differentiate_panel(const QueryPanel& panel, const QueryPanel& next, const Head& head,
                           const BackwardWorkspace& work) const {
    const PanelOperands operands = prepare(panel, work);
    T* grad_queries = work.query_gradients.data();
    std::fill_n(grad_queries, key_size_ * stride, T{0});
    tiles_.prefetch_panel(0, tiles_.queries, next, width, work);
    tiles_.prefetch_panel(1, gradient_, next, width, work);
    tiles_.prefetch_panel(2, result_, next, width, work);

    // A tile has the strips from `first` to `last`, and ends where one of them loses sight of the keys or another
    // gains it.
    const auto reach_of_strip = [&](std::int64_t query) {
      return tiles_.reach(tiles_.part_of(panel, query, tiles_.strip));
    };
    const KeyRange all = tiles_.reach(panel);
    std::int64_t first = 0;
    std::int64_t last = 0;
    for (std::int64_t key = all.begin; key < all.end;) {
      while (reach_of_strip(first).end <= key) first += tiles_.strip;
      while (last < panel.count && reach_of_strip(last).begin <= key) last += tiles_.strip;
      KeyRange range = {key, std::min(key + tiles_.tile_keys, reach_of_strip(first).end)};
      if (last < panel.count) range.end = std::min(range.end, reach_of_strip(last).begin);
      differentiate_tile(tiles_.part_of(panel, first, last - first), first, range, operands, head, work);
      if (key == all.begin && next.key_head != panel.key_head) {
        const KeyRange early = {0, std::min(prefetched_keys, tiles_.key_count)};
        tiles_.prefetch_keys(0, tiles_.keys, next.key_head, early, work);
        tiles_.prefetch_keys(1, tiles_.values, next.key_head, early, work);
      }
      key = range.end;
    }
    if (grad_queries_ == nullptr) return;
    tiles_.loops.scale_matrix({grad_queries, key_size_, panel.columns}, tiles_.scale);
    tiles_.write_panel(panel, grad_queries, key_size_, grad_queries_, work);
  }

  void add_to_mask(const AttentionTile& tile, const T* score_gradients) const {
    const QueryPanel& panel = tile.panel;
    const std::int64_t step = grad_mask_.column_stride;
    T* first = reinterpret_cast<T*>(grad_mask_.row(panel.key_head * tiles_.group, 0));
    for (std::int64_t query = 0; query < panel.count; ++query) {
      T* row = first + panel.head(query) * grad_mask_.head_stride + panel.position(query) * grad_mask_.row_stride;
      for (std::int64_t i = 0; i < tile.count; ++i) row[(tile.key + i) * step] += score_gradients[i * stride + query];
    }
  }

  AttentionTiles<T> tiles_;
  HeadArray result_;
  HeadArray gradient_;
  const T* statistics_;
  std::int64_t key_size_;
  std::int64_t value_size_;
  /// The same, rounded up to whole vectors.
  std::int64_t padded_key_size_;
  std::int64_t padded_value_size_;
  T* grad_queries_;
  T* grad_sinks_;
  std::int64_t splits_;
  SplitGradient grad_keys_;
  SplitGradient grad_values_;
  HeadArray grad_mask_;
};

}  // namespace

void attention_backward(const Attention& attention, const Array& result, const std::byte* statistics,
                        const Array& gradient, const AttentionGradients& out) {
  if (attention.settings.dtype == DType::f32) {
    AttentionBackward<float>(attention, result, statistics, gradient, out).run();
  } else {
    AttentionBackward<double>(attention, result, statistics, gradient, out).run();
  }
}

}  // namespace kiln::detail::cpu
