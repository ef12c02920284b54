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
        grad_queries_(reinterpret_cast<T*>(out.queries)),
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
      const Workspace work(tiles_);
      const PanelMemory memory(tiles_);
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t key_head = task / splits_;
        const std::int64_t split = task % splits_;
        T* grad_keys = grad_keys_.cleared(key_head, split);
        T* grad_values = grad_values_.cleared(key_head, split);
        // Interleaving the panels among the splits balances the work of causal attention.
        for (std::int64_t index = split; index < tiles_.panels; index += splits_) {
          differentiate(tiles_.panel(key_head, index), work, memory, grad_keys, grad_values);
        }
      }
    });
    grad_keys_.add_up();
    grad_values_.add_up();
  }

 private:
  using Workspace = typename AttentionTiles<T>::Workspace;
  static constexpr std::int64_t width = panel_queries<T>;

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

  struct PanelMemory {
    explicit PanelMemory(const AttentionTiles<T>& tiles)
        : query_rows(tiles.round_to_vectors(tiles.keys.columns) * width),
          query_columns(tiles.keys.columns * width),
          gradient_rows(tiles.round_to_vectors(tiles.values.columns) * width),
          gradient_columns(tiles.values.columns * width),
          query_gradients(std::max(tiles.keys.columns, tiles.values.columns) * width),
          score_gradients(tile_keys * width) {}

    /// The scaled queries and the gradients of their outputs. Both are kept in two layouts, because each is the right
    /// operand of two products.
    Scratch<T> query_rows;
    Scratch<T> query_columns;
    Scratch<T> gradient_rows;
    Scratch<T> gradient_columns;
    Scratch<T> query_gradients;
    Scratch<T> score_gradients;
  };

  /// The per-query arguments of `online_softmax_backward`. They are zero in the lanes that have no query.
  struct PerQuery {
    T max_score[width] = {};
    T inverse_sum_exp[width] = {};
    T delta[width] = {};
  };

  std::int64_t splits_per_head(const AttentionGradients& out) const {
    const bool sums_over_queries = out.mask && out.mask->layout.shape[-2] == 1;
    if (sums_over_queries) return 1;
    return std::max<std::int64_t>(std::min(min_attention_tasks / 2 / tiles_.key_heads, tiles_.panels / 2), 1);
  }

  PerQuery prepare(const QueryPanel& panel, const PanelMemory& memory) const {
    tiles_.read_panel(tiles_.queries, panel, memory.query_rows.data());
    tiles_.loops.scale(memory.query_rows.data(), panel.count * tiles_.round_to_vectors(key_size_), tiles_.scale);
    tiles_.to_columns(panel, memory.query_rows.data(), key_size_, memory.query_columns.data());
    // Infinities and NaNs in the query rows become zeros. These rows are only multiplied by the gradients of their
    // scores, which for such a query are zero or NaN already.
    T* rows = memory.query_rows.data();
    if (const std::int64_t count = panel.count * tiles_.round_to_vectors(key_size_);
        !tiles_.are_finite({rows, 0}, 1, count)) {
      std::transform(rows, rows + count, rows, [](T x) { return std::isfinite(x) ? x : T{0}; });
    }
    // The forward outputs are only needed for `delta`, so they go through buffers that are not in use yet.
    tiles_.read_panel(result_, panel, memory.gradient_rows.data());
    tiles_.to_columns(panel, memory.gradient_rows.data(), value_size_, memory.query_gradients.data());
    tiles_.read_panel(gradient_, panel, memory.gradient_rows.data());
    tiles_.to_columns(panel, memory.gradient_rows.data(), value_size_, memory.gradient_columns.data());

    PerQuery each;
    tiles_.loops.dot_columns({memory.query_gradients.data(), value_size_, panel.columns},
                             memory.gradient_columns.data(), each.delta);
    for (std::int64_t query = 0; query < panel.count; ++query) {
      const T* statistics = statistics_ + 2 * tiles_.result_row(panel, query);
      each.max_score[query] = statistics[0];
      each.inverse_sum_exp[query] = statistics[1] == 0 ? 0 : 1 / statistics[1];
    }
    return each;
  }

  /// Zeroes the probability and the score's gradient of each pair that must add nothing.
  void clear_unused_pairs(const AttentionTile& tile, const Workspace& work, const PanelMemory& memory) const {
    for (std::int64_t query = 0; query < tile.panel.count; ++query) {
      const T* gradient = &memory.gradient_rows[query * tiles_.round_to_vectors(value_size_)];
      const bool is_used = std::any_of(gradient, gradient + value_size_, [](T x) { return x != 0; });
      for (std::int64_t i = 0; i < tile.count; ++i) {
        if (is_used && tiles_.sees(tile, query, i, work)) continue;
        work.scores[i * width + query] = 0;
        memory.score_gradients[i * width + query] = 0;
      }
    }
  }

  /// dV += P^T dO: adds the gradients of the panel's outputs, weighted by the probabilities, to those of the tile's
  /// values.
  void add_to_values(const AttentionTile& tile, bool is_finite, const Workspace& work, const PanelMemory& memory,
                     T* to) const {
    const std::int64_t queries = tile.panel.count;
    const StridedMatrix<T> probabilities = {work.scores.data(), width};
    const StridedMatrix<T> gradients = {memory.gradient_rows.data(), tiles_.round_to_vectors(value_size_)};
    const auto add = [&](const StridedMatrix<T>& rows) {
      tiles_.multiply(probabilities, rows, to, value_size_, tile.count, value_size_, queries, true, work);
    };
    if (is_finite || !tiles_.hides_some(tile)) return add(gradients);
    const FiniteRows<T> finite(tiles_, gradients, queries, value_size_);
    add(finite.matrix());
    finite.add_visible(probabilities.transposed(), tile.count, to, value_size_, 1,
                       [&](std::int64_t query, std::int64_t i) { return tiles_.sees(tile, query, i, work); });
  }

  /// dQ += dS K: adds the tile's `keys`, weighted by the gradients of the scores, to the gradients of the queries.
  /// Infinities and NaNs in the keys can be left out, because the weights of such a key are zero or NaN already.
  void add_to_queries(const AttentionTile& tile, const StridedMatrix<T>& keys, const Workspace& work,
                      const PanelMemory& memory) const {
    const auto add = [&](const StridedMatrix<T>& rows) {
      tiles_.multiply(rows.transposed(), {memory.score_gradients.data(), width}, memory.query_gradients.data(), width,
                      key_size_, tile.panel.columns, tile.count, true, work);
    };
    if (tiles_.are_finite(keys, tile.count, key_size_)) return add(keys);
    add(FiniteRows<T>(tiles_, keys, tile.count, key_size_).matrix());
  }

  void differentiate(const QueryPanel& panel, const Workspace& work, const PanelMemory& memory, T* grad_keys,
                     T* grad_values) const {
    const PerQuery each = prepare(panel, memory);
    T* grad_queries = memory.query_gradients.data();
    std::fill_n(grad_queries, key_size_ * width, T{0});
    const StridedMatrix<T> score_gradients = {memory.score_gradients.data(), width};

    for (std::int64_t key = 0; key < panel.end_key; key += tile_keys) {
      const std::int64_t count = std::min(tile_keys, panel.end_key - key);
      const auto keys = tiles_.read_keys(tiles_.keys, panel.key_head, key, count, false, work.keys.data());
      const AttentionTile tile = tiles_.score(panel, memory.query_columns.data(), keys, key, count, work);
      if (tile.visibility == TileVisibility::none) continue;
      const auto values = tiles_.read_keys(tiles_.values, panel.key_head, key, count, false, work.values.data());
      tiles_.multiply(values, {memory.gradient_columns.data(), width}, memory.score_gradients.data(), width, count,
                      panel.columns, value_size_, false, work);
      const bool is_finite = tiles_.loops.online_softmax_backward({work.scores.data(), count, panel.columns},
                                                                  memory.score_gradients.data(), each.max_score,
                                                                  each.inverse_sum_exp, each.delta);
      if (!is_finite) clear_unused_pairs(tile, work, memory);
      if (grad_values != nullptr) add_to_values(tile, is_finite, work, memory, grad_values + key * value_size_);
      if (grad_keys != nullptr) {
        tiles_.multiply(score_gradients, {memory.query_rows.data(), tiles_.round_to_vectors(key_size_)},
                        grad_keys + key * key_size_, key_size_, count, key_size_, panel.count, true, work);
      }
      if (grad_queries_ != nullptr) add_to_queries(tile, keys, work, memory);
      if (grad_mask_.memory != nullptr) add_to_mask(panel, key, count, score_gradients.first);
    }
    if (grad_queries_ == nullptr) return;
    tiles_.loops.scale(grad_queries, key_size_ * width, tiles_.scale);
    tiles_.write_panel(panel, grad_queries, key_size_, memory.query_rows.data(), grad_queries_);
  }

  void add_to_mask(const QueryPanel& panel, std::int64_t key, std::int64_t count, const T* score_gradients) const {
    const std::int64_t stride = grad_mask_.column_stride;
    T* first = reinterpret_cast<T*>(grad_mask_.memory) + position_of(grad_mask_.heads, panel.key_head * tiles_.group);
    for (std::int64_t query = 0; query < panel.count; ++query) {
      T* row = first + panel.heads[query] * grad_mask_.head_stride + panel.positions[query] * grad_mask_.row_stride;
      for (std::int64_t i = 0; i < count; ++i) row[(key + i) * stride] += score_gradients[i * width + query];
    }
  }

  AttentionTiles<T> tiles_;
  HeadArray result_;
  HeadArray gradient_;
  const T* statistics_;
  std::int64_t key_size_;
  std::int64_t value_size_;
  T* grad_queries_;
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
