// The forward pass of attention, with an online softmax. Each query keeps a running maximum of its scores, and a
// weighted sum of values that is rescaled whenever the maximum grows. Only one tile of scores exists at a time.
//
// If there are too few queries to occupy the threads, as in decoding, the keys are split as well, and the results of
// the splits are merged. The splits depend only on the shape.
//
// A task that ends with a sum that is not finite runs again with more `Care`, which changes no sum that was finite.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "backend/cpu/attention/attention_tiles.h"
#include "backend/cpu/attention/finite_rows.h"
#include "backend/cpu/attention/row_kernels.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/strided_view.h"

namespace kiln::detail::cpu {
namespace {

/// Each level includes those before it.
enum class Care : std::uint8_t {
  none,
  /// Infinities and NaNs among the values are kept from the queries that do not see them.
  hides_values,
  /// A weighted sum of huge values can overflow before it is divided by the sum of the weights. The weights of each
  /// query whose sum was still not finite are scaled down.
  downscales,
};

template <class T>
class AttentionForward {
 public:
  AttentionForward(const Attention& attention, std::byte* statistics, std::byte* out)
      : tiles_(attention),
        result_{reinterpret_cast<T*>(out), reinterpret_cast<T*>(statistics)},
        key_size_(tiles_.keys.columns),
        value_size_(tiles_.values.columns),
        padded_key_size_(tiles_.round_to_vectors(key_size_)),
        padded_value_size_(tiles_.round_to_vectors(value_size_)),
        rows_(tiles_.query_count * tiles_.group),
        first_key_(tiles_.reach(tiles_.panel(0, 0)).begin),
        // The backward pass must recompute the same scores bit for bit, and it only has the kernels for panels.
        by_rows_(statistics == nullptr && !attention.settings.dropout && rows_ <= max_row_queries) {}

  void run() const {
    const std::int64_t keys = tiles_.key_count - first_key_;
    const std::int64_t panels = tiles_.key_heads * tiles_.panels;
    const std::int64_t wanted = std::min(ceil_div(min_attention_tasks, panels), ceil_div(keys, min_split));
    const std::int64_t split_keys = round_up(ceil_div(keys, wanted), tiles_.tile_keys);
    const std::int64_t splits = ceil_div(keys, split_keys);
    const std::int64_t results = tiles_.key_heads * rows_;
    const Scratch<T> parts(splits > 1 ? splits * results * (value_size_ + 2) : 0);
    const auto part = [&](std::int64_t split) {
      T* first = &parts[split * results * (value_size_ + 2)];
      return Results{first, first + results * value_size_};
    };

    const std::int64_t task_panels =
        std::clamp<std::int64_t>(panels * splits / 4 / thread_count(), 1, std::min(max_task_panels, tiles_.panels));
    const std::int64_t split_tasks = ceil_div(tiles_.panels, task_panels);
    const std::int64_t grain = tiles_.grain_for(std::min(rows_, task_panels * width), std::min(split_keys, keys));
    const std::int64_t units = tiles_.key_heads * splits * split_tasks;
    const auto task_at = [&](std::int64_t unit) {
      const std::int64_t split = unit / split_tasks % splits;
      const std::int64_t first = unit % split_tasks * task_panels;
      const std::int64_t key = first_key_ + split * split_keys;
      return Task{.key_head = unit / split_tasks / splits,
                  .first_panel = first,
                  .panels = std::min(task_panels, tiles_.panels - first),
                  .keys = {key, std::min(key + split_keys, tiles_.key_count)},
                  .to = splits > 1 ? part(split) : result_};
    };
    parallel_ranges(units, grain, [&](std::int64_t begin, std::int64_t end) {
      const ForwardWorkspace work(*this, task_panels);
      Task task = task_at(begin);
      for (std::int64_t unit = begin; unit < end; ++unit) {
        const Task next = task_at(std::min(unit + 1, units - 1));
        for (const Care care : {Care::none, Care::hides_values, Care::downscales}) {
          if (by_rows_ ? attend_rows(task, next, work, care) : attend_panels(task, next, work, care)) break;
        }
        task = next;
      }
    });
    if (splits == 1) return;
    parallel_ranges(results, ceil_div(8192, splits * value_size_), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) merge(row, splits, part);
    });
  }

 private:
  static constexpr std::int64_t width = panel_queries<T>;
  static constexpr std::int64_t stride = panel_stride<T>;
  /// Up to this many queries for each key take `attend_rows`.
  static constexpr std::int64_t max_row_queries = 8;
  static constexpr std::int64_t min_split = 576;
  /// The most panels that a task computes during one pass over the keys. The number does not affect the result.
  static constexpr std::int64_t max_task_panels = 4;

  struct ForwardWorkspace : AttentionTiles<T>::Workspace {
    ForwardWorkspace(const AttentionForward& pass, std::int64_t panels)
        : AttentionTiles<T>::Workspace(pass.tiles_),
          states(panels * pass.state_size()),
          keys(std::min(pass.tiles_.tile_keys, pass.tiles_.key_count) * pass.padded_key_size_),
          values(std::min(pass.tiles_.tile_keys, pass.tiles_.key_count) * pass.padded_value_size_),
          key_pairs(pass.tiles_.room_for_pairs(pass.tiles_.tile_keys, pass.key_size_)),
          value_pairs(pass.tiles_.room_for_pairs(pass.tiles_.tile_keys, pass.padded_value_size_)),
          weight_pairs(pass.tiles_.room_for_pairs(pass.tiles_.tile_keys, stride)) {}

    Scratch<T> states;
    Scratch<T> keys;
    Scratch<T> values;
    Scratch<T> key_pairs;
    Scratch<T> value_pairs;
    Scratch<T> weight_pairs;
  };

  /// The row-major outputs, with one row for each query. `statistics` may be null.
  struct Results {
    void save_statistics(std::int64_t row, T max_score, T sum_exp) const {
      if (statistics == nullptr) return;
      statistics[2 * row] = max_score;
      statistics[2 * row + 1] = sum_exp;
    }

    T* out;
    T* statistics;
  };

  struct Task {
    std::int64_t key_head;
    std::int64_t first_panel;
    std::int64_t panels;
    KeyRange keys;
    Results to;
  };

  /// The state of the online softmax for one panel.
  struct State {
    /// The state of the queries from `query` on, if they are columns.
    State from(std::int64_t query) const {
      return {max_score + query, sum_exp + query, downscale + query, queries + query, sums + query};
    }

    T* max_score;
    T* sum_exp;
    /// The factor of each query's weights under `Care::downscales`. The run before that sets it.
    T* downscale;
    T* queries;
    T* sums;
  };

  /// The keys and values of a tile.
  struct TileOperands {
    KeyRange range;
    /// These two are paired for their products.
    StridedMatrix<T> keys;
    StridedMatrix<T> values;
    StridedMatrix<T> plain_values;
  };

  std::int64_t state_size() const { return (3 + padded_key_size_ + padded_value_size_) * stride; }

  /// Lays out a state in `memory`, with a softmax that has seen no key and with `sums` zeros as its sums. The sinks
  /// join it in the first split of the keys.
  State initial_state(const Task& task, const QueryPanel& panel, T* memory, std::int64_t sums) const {
    const State state = {memory, memory + stride, memory + 2 * stride, memory + 3 * stride,
                         memory + (3 + padded_key_size_) * stride};
    std::fill_n(state.max_score, panel.columns, std::numeric_limits<T>::lowest());
    std::fill_n(state.sum_exp, panel.columns, T{0});
    std::fill_n(state.sums, sums, T{0});
    if (tiles_.sinks.memory == nullptr || task.keys.begin != first_key_) return state;
    for (std::int64_t query = 0; query < panel.count; ++query) {
      const T sink = tiles_.sink(panel, query);
      state.max_score[query] = std::max(state.max_score[query], sink);
      state.sum_exp[query] = std::exp(sink - state.max_score[query]);
    }
    return state;
  }

  /// The normalizing factor. It is 0 for a query whose keys are all masked, so that its output is zeros.
  static T inverse(T sum_exp) { return sum_exp == 0 ? 0 : 1 / sum_exp; }

  /// Sets `state.downscale` from `sums`, which has a row for each query of the panel.
  void choose_downscale(const State& state, const QueryPanel& panel, const StridedMatrix<T>& sums) const {
    const T factor = 1 / static_cast<T>(std::bit_ceil(static_cast<std::uint64_t>(tiles_.key_count)));
    std::fill_n(state.downscale, width, T{1});
    for (std::int64_t query = 0; query < panel.count; ++query) {
      for (std::int64_t i = 0; i < value_size_; ++i) {
        if (!std::isfinite(sums.first[query * sums.row_stride + i * sums.column_stride]))
          state.downscale[query] = factor;
      }
    }
  }

  bool sums_are_finite(const T* sums, std::int64_t row_stride, std::int64_t rows, std::int64_t size) const {
    return tiles_.loops.are_below(sums, row_stride, rows, size, std::numeric_limits<T>::infinity());
  }

  /// The keys of `task` that any of its queries may see.
  KeyRange keys_in_reach(const Task& task) const {
    const QueryPanel first = tiles_.panel(task.key_head, task.first_panel);
    const QueryPanel last = tiles_.panel(task.key_head, task.first_panel + task.panels - 1);
    return task.keys.within({tiles_.reach(first).begin, tiles_.reach(last).end});
  }

  /// The tile of `task` that starts at `key`. Its end does not depend on which panels share the task.
  KeyRange tile_at(const Task& task, std::int64_t key, std::int64_t end) const {
    return {key, std::min(key + tiles_.tile_keys - (key - task.keys.begin) % tiles_.tile_keys, end)};
  }

  void prefetch_tile(const Task& task, const KeyRange& range, const ForwardWorkspace& work) const {
    if (range.count() <= 0) return;
    tiles_.prefetch_keys(0, tiles_.keys, task.key_head, range, work);
    tiles_.prefetch_keys(1, tiles_.values, task.key_head, range, work);
  }

  void prefetch_task(const Task& task, const ForwardWorkspace& work) const {
    const KeyRange keys = keys_in_reach(task);
    prefetch_tile(task, tile_at(task, keys.begin, keys.end), work);
    tiles_.prefetch_panel(2, tiles_.queries, tiles_.panel(task.key_head, task.first_panel), task.panels * width, work);
  }

  TileOperands read_tile(std::int64_t key_head, const KeyRange& range, const ForwardWorkspace& work) const {
    const bool paired = tiles_.pairs != nullptr;
    const auto keys = tiles_.read_keys(tiles_.keys, key_head, range, true, work.keys.data());
    const auto values = tiles_.read_keys(tiles_.values, key_head, range, paired, work.values.data());
    return {range, tiles_.paired_columns(keys, range.count(), key_size_, work.key_pairs.data(), pair_count(key_size_)),
            tiles_.paired_rows(values, range.count(), padded_value_size_, work.value_pairs.data(), padded_value_size_),
            values};
  }

  /// Updates the state of some queries with those of the `operands` that are in their reach.
  void attend_tile(const QueryPanel& panel, const State& state, const TileOperands& operands,
                   const ForwardWorkspace& work, Care care) const {
    const KeyRange range = operands.range.within(tiles_.reach(panel));
    if (range.count() <= 0) return;
    const std::int64_t skipped = range.begin - operands.range.begin;
    const AttentionTile tile = tiles_.score(panel, state.queries, operands.keys.from_row(skipped), range, work);
    if (tile.visibility == TileVisibility::none) return;

    const QueryColumns<T> scores = {work.scores.data(), tile.count, panel.columns};
    const bool drops = tiles_.settings.dropout.has_value();
    const bool pairs_at_once = tiles_.pairs != nullptr && care == Care::none && !drops;
    alignas(allocation_alignment) T factors[width];
    tiles_.loops.online_softmax_columns(scores, state.max_score, state.sum_exp, factors,
                                        pairs_at_once ? work.weight_pairs.data() : nullptr);
    if (drops) {
      tiles_.draw_dropout(tile, work);
      tiles_.loops.multiply_elements(scores, work.dropout_factors.data());
    }
    if (care == Care::downscales) tiles_.loops.scale_columns(scores, state.downscale);
    const StridedMatrix<T> plain_weights = {scores.first, stride};
    const StridedMatrix<T> weights =
        pairs_at_once ? StridedMatrix<T>{work.weight_pairs.data(), stride}
                      : tiles_.paired_rows(plain_weights, tile.count, panel.columns, work.weight_pairs.data(), stride);
    const auto add = [&](const StridedMatrix<T>& values) {
      tiles_.multiply(values.transposed(), weights, state.sums, stride, value_size_, panel.columns, tile.count, true,
                      work, factors);
    };

    const StridedMatrix<T> plain_values = operands.plain_values.from_row(skipped);
    if (care == Care::none || !tiles_.hides_some(tile) || tiles_.are_finite(plain_values, tile.count, value_size_)) {
      return add(operands.values.from_row(tiles_.steps(skipped)));
    }
    const FiniteRows<T> finite(tiles_, plain_values, tile.count, value_size_);
    add(finite.paired_rows());
    finite.add_visible(plain_weights, panel.count, state.sums, 1, stride,
                       [&](std::int64_t i, std::int64_t query) { return tiles_.sees(tile, query, i, work); });
  }

  /// Runs one task. If a sum is not finite and more care could help, it writes no result and returns false.
  bool attend_panels(const Task& task, const Task& next, const ForwardWorkspace& work, Care care) const {
    QueryPanel panels[max_task_panels];
    State states[max_task_panels];
    for (std::int64_t i = 0; i < task.panels; ++i) {
      panels[i] = tiles_.panel(task.key_head, task.first_panel + i);
      states[i] = initial_state(task, panels[i], &work.states[i * state_size()], value_size_ * stride);
      tiles_.read_queries(panels[i], states[i].queries, work);
    }

    const KeyRange keys = keys_in_reach(task);
    for (KeyRange range = tile_at(task, keys.begin, keys.end); range.count() > 0;) {
      const TileOperands operands = read_tile(task.key_head, range, work);
      range = tile_at(task, range.end, keys.end);
      range.count() > 0 ? prefetch_tile(task, range, work) : prefetch_task(next, work);
      for (std::int64_t i = 0; i < task.panels; ++i) {
        // Where GEMM goes strip by strip anyway, so does the softmax, while the scores are still in L1.
        const AttentionTile whole = {panels[i], operands.range.begin, operands.range.count(), TileVisibility::all};
        const std::int64_t step =
            tiles_.gemm.panel_width <= tiles_.strip || tiles_.hides_some(whole) ? tiles_.strip : width;
        for (std::int64_t query = 0; query < panels[i].count; query += step) {
          attend_tile(tiles_.part_of(panels[i], query, step), states[i].from(query), operands, work, care);
        }
      }
    }

    bool is_final = true;
    for (std::int64_t i = 0; i < task.panels && care != Care::downscales; ++i) {
      is_final = is_final && sums_are_finite(states[i].sums, stride, value_size_, panels[i].count);
    }
    if (!is_final) {
      for (std::int64_t i = 0; i < task.panels; ++i)
        choose_downscale(states[i], panels[i], {states[i].sums, 1, stride});
      return false;
    }

    for (std::int64_t i = 0; i < task.panels; ++i) {
      const State& state = states[i];
      for (std::int64_t query = 0; query < panels[i].count; ++query) {
        task.to.save_statistics(tiles_.result_row(panels[i], query), state.max_score[query], state.sum_exp[query]);
        if (care == Care::downscales) state.sum_exp[query] *= state.downscale[query];
      }
      std::transform(state.sum_exp, state.sum_exp + panels[i].columns, state.sum_exp, inverse);
      tiles_.loops.scale_columns({state.sums, value_size_, panels[i].columns}, state.sum_exp);
      tiles_.write_panel(panels[i], state.sums, value_size_, task.to.out, work);
    }
    return true;
  }

  static StoredRows stored_rows(const HeadArray& array, std::int64_t key_head, std::int64_t key) {
    return {array.row(key_head, key), array.bytes_for(array.row_stride), array.bytes_for(array.columns), array.dtype};
  }

  static StoredRows stored_rows(const StridedMatrix<T>& rows) {
    return {reinterpret_cast<const std::byte*>(rows.first), rows.row_stride * std::int64_t{sizeof(T)}, 0, dtype_of<T>};
  }

  /// The tile's keys or values for a `RowProduct`. They are copied to `buffer` unless its kernels can read them.
  StoredRows readable_rows(const HeadArray& array, const AttentionTile& tile, T* buffer) const {
    const std::int64_t key_head = tile.panel.key_head;
    const bool in_whole_vectors = array.column_stride == 1 && array.columns == tiles_.round_to_vectors(array.columns);
    if (in_whole_vectors && row_kernels<T>(array.dtype).score != nullptr) return stored_rows(array, key_head, tile.key);
    return stored_rows(tiles_.read_keys(array, key_head, {tile.key, tile.key + tile.count}, true, buffer));
  }

  /// Caps and masks the row of scores of one query.
  void finish_row(const AttentionTile& tile, std::int64_t query, T* scores, const ForwardWorkspace& work) const {
    const QueryColumns<T> row = {scores, 1, tiles_.round_to_vectors(tile.count)};
    std::fill(scores + tile.count, scores + row.columns, T{0});
    if (tiles_.settings.soft_cap) tiles_.loops.cap_scores(row, static_cast<T>(*tiles_.settings.soft_cap), nullptr);
    if (tile.visibility == TileVisibility::some) {
      T* bias = tiles_.bias_row(query, work);
      std::fill(bias + tile.count, bias + row.columns, T{0});
      tiles_.loops.add_bias(row, bias);
    }
    const KeyRange shown = tiles_.reach(tile.panel, query);
    const auto at = [&](std::int64_t key) { return scores + std::clamp<std::int64_t>(key - tile.key, 0, tile.count); };
    std::fill(scores, at(shown.begin), -std::numeric_limits<T>::infinity());
    std::fill(at(shown.end), scores + tile.count, -std::numeric_limits<T>::infinity());
  }

  /// Rescales each query's row of `sums` by `factors`, and adds the tile's values, weighted by its row of
  /// `work.scores`.
  void weigh_values(const AttentionTile& tile, T* sums, const T* factors, const StoredRows& next,
                    const ForwardWorkspace& work, Care care) const {
    const auto add = [&](const StoredRows& rows) {
      row_kernels<T>(rows.dtype)
          .weigh({rows, tile.count, padded_value_size_, tile.panel.count, sums, work.scores.data(), tiles_.tile_keys,
                  next},
                 factors);
    };
    if (care == Care::none || !tiles_.hides_some(tile))
      return add(readable_rows(tiles_.values, tile, work.values.data()));
    const auto values = tiles_.read_keys(tiles_.values, tile.panel.key_head, {tile.key, tile.key + tile.count}, true,
                                         work.values.data());
    const FiniteRows<T> finite(tiles_, values, tile.count, value_size_);
    add(stored_rows(finite.matrix()));
    finite.add_visible({work.scores.data(), 1, tiles_.tile_keys}, tile.panel.count, sums, padded_value_size_, 1,
                       [&](std::int64_t i, std::int64_t query) { return tiles_.sees(tile, query, i, work); });
  }

  /// The counterpart of `attend_panels` for so few queries that a panel would leave lanes empty. Each query has a row
  /// of scores.
  bool attend_rows(const Task& task, const Task& next, const ForwardWorkspace& work, Care care) const {
    const QueryPanel panel = tiles_.panel(task.key_head, 0);
    const State state = initial_state(task, panel, work.states.data(), panel.count * padded_value_size_);
    tiles_.read_panel(tiles_.queries, panel, state.queries);
    tiles_.loops.scale(state.queries, panel.count * padded_key_size_, tiles_.scale);
    T factors[width];
    for (std::int64_t key = task.keys.begin; key < task.keys.end; key += tiles_.tile_keys) {
      const KeyRange range = tile_at(task, key, task.keys.end);
      const AttentionTile tile = tiles_.read_mask(panel, range, work);
      if (tile.visibility == TileVisibility::none) continue;
      const StoredRows keys = readable_rows(tiles_.keys, tile, work.keys.data());
      row_kernels<T>(keys.dtype)
          .score({keys, tile.count, padded_key_size_, panel.count, state.queries, work.scores.data(), tiles_.tile_keys,
                  stored_rows(tiles_.values, task.key_head, key)});
      for (std::int64_t query = 0; query < panel.count; ++query) {
        T* scores = &work.scores[query * tiles_.tile_keys];
        finish_row(tile, query, scores, work);
        factors[query] =
            tiles_.loops.online_softmax_row(scores, tile.count, state.max_score + query, state.sum_exp + query);
        if (care == Care::downscales) tiles_.loops.scale(scores, tile.count, state.downscale[query]);
      }
      const StoredRows next_keys = range.end < task.keys.end ? stored_rows(tiles_.keys, task.key_head, range.end)
                                                             : stored_rows(tiles_.keys, next.key_head, next.keys.begin);
      weigh_values(tile, state.sums, factors, next_keys, work, care);
    }
    if (care != Care::downscales && !sums_are_finite(state.sums, padded_value_size_, panel.count, value_size_)) {
      choose_downscale(state, panel, {state.sums, padded_value_size_});
      return false;
    }
    for (std::int64_t query = 0; query < panel.count; ++query) {
      const std::int64_t row = tiles_.result_row(panel, query);
      T* sums = state.sums + query * padded_value_size_;
      const T downscale = care == Care::downscales ? state.downscale[query] : 1;
      tiles_.loops.scale(sums, value_size_, inverse(state.sum_exp[query] * downscale));
      std::copy_n(sums, value_size_, task.to.out + row * value_size_);
      task.to.save_statistics(row, state.max_score[query], state.sum_exp[query]);
    }
    return true;
  }

  /// Merges the outputs of the splits for one query. Each is weighted by its share of the softmax's denominator.
  /// `part(split)` gives the results of a split.
  template <class Part>
  void merge(std::int64_t row, std::int64_t splits, const Part& part) const {
    T max_score = std::numeric_limits<T>::lowest();
    for (std::int64_t split = 0; split < splits; ++split)
      max_score = std::max(max_score, part(split).statistics[2 * row]);
    T weights[min_attention_tasks];
    T sum_exp = 0;
    for (std::int64_t split = 0; split < splits; ++split) {
      const T* statistics = part(split).statistics + 2 * row;
      weights[split] = statistics[1] * std::exp(statistics[0] - max_score);
      sum_exp += weights[split];
    }
    T* out = result_.out + row * value_size_;
    std::fill_n(out, value_size_, T{0});
    for (std::int64_t split = 0; split < splits; ++split) {
      const T share = weights[split] * inverse(sum_exp);
      const T* from = part(split).out + row * value_size_;
      for (std::int64_t i = 0; i < value_size_; ++i) out[i] += share * from[i];
    }
    result_.save_statistics(row, max_score, sum_exp);
  }

  AttentionTiles<T> tiles_;
  Results result_;
  std::int64_t key_size_;
  std::int64_t value_size_;
  /// The same, rounded up to whole vectors.
  std::int64_t padded_key_size_;
  std::int64_t padded_value_size_;
  /// The number of queries for each key-value head.
  std::int64_t rows_;
  /// The window hides all keys before this one from every query.
  std::int64_t first_key_;
  bool by_rows_;
};

}  // namespace

void attention_forward(const Attention& attention, std::byte* statistics, std::byte* out) {
  if (attention.settings.dtype == DType::f32) {
    AttentionForward<float>(attention, statistics, out).run();
  } else {
    AttentionForward<double>(attention, statistics, out).run();
  }
}

}  // namespace kiln::detail::cpu
