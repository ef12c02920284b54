// The forward pass of attention, with an online softmax. Each query keeps a running maximum of its scores, and a
// weighted sum of values that is rescaled whenever the maximum grows. Only one tile of scores exists at a time.
//
// If there are too few queries to occupy the threads, as in decoding, the keys are split as well, and the results of
// the splits are merged. The splits depend only on the shape.
//
// A weighted sum of huge values can overflow before it is divided by the sum of the weights. A task that finds a sum
// that is not finite therefore runs a second time, with the weights of that query scaled down.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "backend/cpu/attention/attention_tiles.h"
#include "backend/cpu/attention/finite_rows.h"
#include "backend/cpu/matmul/gemv_kernels.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/strided_view.h"

namespace kiln::detail::cpu {
namespace {

template <class T>
class AttentionForward {
 public:
  AttentionForward(const Attention& attention, std::byte* statistics, std::byte* out)
      : tiles_(attention),
        result_{reinterpret_cast<T*>(out), reinterpret_cast<T*>(statistics)},
        key_size_(tiles_.keys.columns),
        value_size_(tiles_.values.columns),
        rows_(tiles_.query_count * tiles_.group),
        // The backward pass must recompute the same scores bit for bit, and it only has the kernels for panels.
        by_rows_(statistics == nullptr && rows_ <= tiles_.gemm.lanes / 2) {}

  void run() const {
    const std::int64_t panels = tiles_.key_heads * tiles_.panels;
    const std::int64_t wanted = std::min(ceil_div(min_attention_tasks, panels), ceil_div(tiles_.key_count, min_split));
    const std::int64_t split_keys = round_up(ceil_div(tiles_.key_count, wanted), tile_keys);
    const std::int64_t splits = ceil_div(tiles_.key_count, split_keys);
    const std::int64_t results = tiles_.key_heads * rows_;
    const Scratch<T> parts(splits > 1 ? splits * results * (value_size_ + 2) : 0);
    const auto part = [&](std::int64_t split) {
      T* first = &parts[split * results * (value_size_ + 2)];
      return Results{first, first + results * value_size_};
    };

    const std::int64_t task_panels =
        std::clamp<std::int64_t>(panels * splits / 4 / thread_count(), 1, std::min(max_task_panels, tiles_.panels));
    const std::int64_t split_tasks = ceil_div(tiles_.panels, task_panels);
    const std::int64_t grain =
        tiles_.grain_for(std::min(rows_, task_panels * width), std::min(split_keys, tiles_.key_count));
    const std::int64_t units = tiles_.key_heads * splits * split_tasks;
    const auto task_at = [&](std::int64_t unit) {
      const std::int64_t split = unit / split_tasks % splits;
      const std::int64_t first = unit % split_tasks * task_panels;
      return Task{.key_head = unit / split_tasks / splits,
                  .first_panel = first,
                  .panels = std::min(task_panels, tiles_.panels - first),
                  .begin_key = split * split_keys,
                  .end_key = std::min((split + 1) * split_keys, tiles_.key_count),
                  .to = splits > 1 ? part(split) : result_};
    };
    parallel_ranges(units, grain, [&](std::int64_t begin, std::int64_t end) {
      const Workspace work(tiles_);
      const Scratch<T> memory((task_panels + 1) * state_size());
      Task task = task_at(begin);
      for (std::int64_t unit = begin; unit < end; ++unit) {
        const Task next = task_at(std::min(unit + 1, units - 1));
        const auto attend = [&](bool downscales) {
          return by_rows_ ? attend_rows(task, work, memory.data(), downscales)
                          : attend_panels(task, next, work, memory.data(), downscales);
        };
        if (!attend(false)) attend(true);
        task = next;
      }
    });
    if (splits == 1) return;
    parallel_ranges(results, ceil_div(8192, splits * value_size_), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) merge(row, splits, part);
    });
  }

 private:
  using Workspace = typename AttentionTiles<T>::Workspace;
  static constexpr std::int64_t width = panel_queries<T>;
  static constexpr std::int64_t min_split = 6 * tile_keys;
  /// The most panels that a task computes during one pass over the keys. The number does not affect the result.
  static constexpr std::int64_t max_task_panels = 4;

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
    std::int64_t begin_key;
    std::int64_t end_key;
    Results to;
  };

  /// The state of the online softmax for one panel.
  struct State {
    T* max_score;
    T* sum_exp;
    /// The factor by which a second run scales each query's weights. The first run sets it.
    T* downscale;
    T* queries;
    T* sums;
  };

  std::int64_t state_size() const {
    return (3 + tiles_.round_to_vectors(key_size_) + tiles_.round_to_vectors(value_size_)) * width;
  }

  /// Lays out a state in `memory`, with a softmax that has seen no key and with `sums` zeros as its sums.
  State initial_state(T* memory, std::int64_t sums) const {
    const State state = {memory, memory + width, memory + 2 * width, memory + 3 * width,
                         memory + (3 + tiles_.round_to_vectors(key_size_)) * width};
    std::fill_n(state.max_score, width, std::numeric_limits<T>::lowest());
    std::fill_n(state.sum_exp, width, T{0});
    std::fill_n(state.sums, sums, T{0});
    return state;
  }

  void read_queries(const QueryPanel& panel, T* rows) const {
    tiles_.read_panel(tiles_.queries, panel, rows);
    tiles_.loops.scale(rows, panel.count * tiles_.round_to_vectors(key_size_), tiles_.scale);
  }

  /// The normalizing factor. It is 0 for a query whose keys are all masked, so that its output is zeros.
  static T inverse(T sum_exp) { return sum_exp == 0 ? 0 : 1 / sum_exp; }

  /// Sets `state.downscale` for the second run, from `sums`, which has a row for each query of the panel.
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

  /// Schedules the prefetch of the tile of keys and values at `key`. For the first tile of `task`, it adds the queries.
  void schedule_prefetch(const Task& task, std::int64_t key, Prefetcher& prefetcher) const {
    const auto rows_of = [&](int index, const HeadArray& array, std::int64_t row, std::int64_t count) {
      if (array.column_stride != 1) return;
      const std::int64_t first = position_of(array.heads, task.key_head) + row * array.row_stride;
      prefetcher.set(index, array.memory + array.bytes_for(first), array.bytes_for(array.row_stride), count,
                     array.bytes_for(array.columns));
    };
    rows_of(0, tiles_.keys, key, std::min(tile_keys, task.end_key - key));
    rows_of(1, tiles_.values, key, std::min(tile_keys, task.end_key - key));
    if (key > task.begin_key || tiles_.group > 1) return;
    const std::int64_t query = task.first_panel * width;
    rows_of(2, tiles_.queries, query, std::min(task.panels * width, rows_ - query));
  }

  /// Rescales a panel's `sums` by `factors`, and adds the tile's `values`, weighted by `work.scores`.
  void add_values(const AttentionTile& tile, const StridedMatrix<T>& values, const T* factors, const Workspace& work,
                  T* sums) const {
    const StridedMatrix<T> weights = {work.scores.data(), width};
    const auto add = [&](const StridedMatrix<T>& rows) {
      tiles_.multiply(rows.transposed(), weights, sums, width, value_size_, tile.panel.columns, tile.count, true, work,
                      factors);
    };
    if (!tiles_.hides_some(tile) || tiles_.are_finite(values, tile.count, value_size_)) return add(values);
    const FiniteRows<T> finite(tiles_, values, tile.count, value_size_);
    add(finite.matrix());
    finite.add_visible(weights, tile.panel.count, sums, 1, width,
                       [&](std::int64_t i, std::int64_t query) { return tiles_.sees(tile, query, i, work); });
  }

  /// Runs one task. If a sum is not finite, it writes no result and returns false, and must run again with
  /// `downscales`.
  bool attend_panels(const Task& task, const Task& next, const Workspace& work, T* memory, bool downscales) const {
    QueryPanel panels[max_task_panels];
    State states[max_task_panels];
    T* rows = memory + task.panels * state_size();
    std::int64_t end_key = 0;
    for (std::int64_t i = 0; i < task.panels; ++i) {
      panels[i] = tiles_.panel(task.key_head, task.first_panel + i);
      states[i] = initial_state(memory + i * state_size(), value_size_ * width);
      read_queries(panels[i], rows);
      tiles_.to_columns(panels[i], rows, key_size_, states[i].queries);
      end_key = std::min(task.end_key, panels[i].end_key);
    }

    for (std::int64_t key = task.begin_key; key < end_key; key += tile_keys) {
      const std::int64_t available = std::min(tile_keys, end_key - key);
      const bool is_last = key + available == end_key;
      schedule_prefetch(is_last ? next : task, is_last ? next.begin_key : key + available, work.prefetcher);
      const auto keys = tiles_.read_keys(tiles_.keys, task.key_head, key, available, true, work.keys.data());
      const auto values = tiles_.read_keys(tiles_.values, task.key_head, key, available, false, work.values.data());
      for (std::int64_t i = 0; i < task.panels; ++i) {
        const State& state = states[i];
        const std::int64_t count = std::min(available, panels[i].end_key - key);
        if (count <= 0) continue;
        const AttentionTile tile = tiles_.score(panels[i], state.queries, keys, key, count, work);
        if (tile.visibility == TileVisibility::none) continue;
        const QueryColumns<T> scores = {work.scores.data(), count, panels[i].columns};
        alignas(allocation_alignment) T factors[width];
        tiles_.loops.online_softmax_columns(scores, state.max_score, state.sum_exp, factors);
        if (downscales) tiles_.loops.scale_columns(scores, state.downscale);
        add_values(tile, values, factors, work, state.sums);
      }
    }

    bool is_final = true;
    for (std::int64_t i = 0; i < task.panels && !downscales; ++i) {
      is_final = is_final && tiles_.are_finite({states[i].sums, width}, value_size_, panels[i].count);
    }
    if (!is_final) {
      for (std::int64_t i = 0; i < task.panels; ++i) choose_downscale(states[i], panels[i], {states[i].sums, 1, width});
      return false;
    }

    for (std::int64_t i = 0; i < task.panels; ++i) {
      const State& state = states[i];
      for (std::int64_t query = 0; query < panels[i].count; ++query) {
        task.to.save_statistics(tiles_.result_row(panels[i], query), state.max_score[query], state.sum_exp[query]);
        if (downscales) state.sum_exp[query] *= state.downscale[query];
      }
      std::transform(state.sum_exp, state.sum_exp + panels[i].columns, state.sum_exp, inverse);
      tiles_.loops.scale_columns({state.sums, value_size_, panels[i].columns}, state.sum_exp);
      tiles_.write_panel(panels[i], state.sums, value_size_, rows, task.to.out);
    }
    return true;
  }

  /// Runs a GEMV with the keys if `by_keys`, and else with the values, starting at `key`. Their number is
  /// `args.outputs` for keys and `args.depth` for values. It reads f16 and bf16 in place too, where the target can.
  void multiply_rows(GemvArgs<T> args, bool by_keys, std::int64_t key_head, std::int64_t key, T* buffer) const {
    const HeadArray& array = by_keys ? tiles_.keys : tiles_.values;
    GemvKernels<T> kernels = gemv_kernels<T>(array.dtype);
    if (kernels.dot != nullptr && array.column_stride == 1) {
      args.matrix =
          array.memory + (position_of(array.heads, key_head) + key * array.row_stride) * element_size(array.dtype);
      args.matrix_stride = array.row_stride;
    } else {
      const auto rows = tiles_.read_keys(array, key_head, key, by_keys ? args.outputs : args.depth, true, buffer);
      args.matrix = rows.first;
      args.matrix_stride = rows.row_stride;
      kernels = gemv_kernels<T>(dtype_of<T>);
    }
    std::fill_n(args.sums, args.count * args.sum_stride, T{0});
    (by_keys ? kernels.dot : kernels.axpy)(args);
  }

  /// Writes to `out`, for each query, the sum of the tile's values weighted by that query's row of `work.scores`.
  void weigh_values(const AttentionTile& tile, const Workspace& work, T* out, std::int64_t stride) const {
    const QueryPanel& panel = tile.panel;
    GemvArgs<T> args = {work.scores.data(), tile_keys, panel.count, nullptr, 0, value_size_, tile.count, out, stride};
    multiply_rows(args, false, panel.key_head, tile.key, work.values.data());
    // Checking the sums instead of the values avoids reading the values a second time.
    if (!tiles_.hides_some(tile) || tiles_.are_finite({out, stride}, panel.count, value_size_)) return;
    const auto values = tiles_.read_keys(tiles_.values, panel.key_head, tile.key, tile.count, true, work.values.data());
    const FiniteRows<T> finite(tiles_, values, tile.count, value_size_);
    args.matrix = finite.matrix().first;
    args.matrix_stride = finite.matrix().row_stride;
    std::fill_n(out, panel.count * stride, T{0});
    gemv_kernels<T>(dtype_of<T>).axpy(args);
    finite.add_visible({work.scores.data(), 1, tile_keys}, panel.count, out, stride, 1,
                       [&](std::int64_t i, std::int64_t query) { return tiles_.sees(tile, query, i, work); });
  }

  /// The counterpart of `attend_panels` for so few queries that a panel would leave most lanes empty. Each query has a
  /// row of scores, which GEMV computes.
  bool attend_rows(const Task& task, const Workspace& work, T* memory, bool downscales) const {
    const QueryPanel panel = tiles_.panel(task.key_head, 0);
    const State state = initial_state(memory, panel.count * value_size_);
    read_queries(panel, state.queries);
    T* added = memory + state_size();
    const std::int64_t added_stride = tiles_.round_to_vectors(value_size_);
    T factors[width];
    for (std::int64_t key = task.begin_key; key < task.end_key; key += tile_keys) {
      const std::int64_t count = std::min(tile_keys, task.end_key - key);
      const AttentionTile tile = tiles_.read_mask(panel, key, count, work);
      if (tile.visibility == TileVisibility::none) continue;
      multiply_rows({state.queries, tiles_.round_to_vectors(key_size_), panel.count, nullptr, 0, count, key_size_,
                     work.scores.data(), tile_keys},
                    true, task.key_head, key, work.keys.data());
      for (std::int64_t query = 0; query < panel.count; ++query) {
        T* scores = &work.scores[query * tile_keys];
        if (tile.visibility == TileVisibility::some) {
          T* bias = &work.bias_rows[query * tile_keys];
          const std::int64_t padded = tiles_.round_to_vectors(count);
          std::fill(bias + count, bias + padded, T{0});
          tiles_.loops.add_bias({scores, 1, padded}, bias);
        }
        const std::int64_t seen = std::clamp<std::int64_t>(tiles_.end_key(panel, query) - key, 0, count);
        std::fill(scores + seen, scores + count, -std::numeric_limits<T>::infinity());
        factors[query] = tiles_.loops.online_softmax_row(scores, count, state.max_score + query, state.sum_exp + query);
        if (downscales) tiles_.loops.scale(scores, count, state.downscale[query]);
      }
      weigh_values(tile, work, added, added_stride);
      for (std::int64_t query = 0; query < panel.count; ++query) {
        T* sums = state.sums + query * value_size_;
        const T factor = factors[query];
        for (std::int64_t i = 0; i < value_size_; ++i) sums[i] = sums[i] * factor + added[query * added_stride + i];
      }
    }
    if (!downscales && !tiles_.are_finite({state.sums, value_size_}, panel.count, value_size_)) {
      choose_downscale(state, panel, {state.sums, value_size_});
      return false;
    }
    for (std::int64_t query = 0; query < panel.count; ++query) {
      const std::int64_t row = tiles_.result_row(panel, query);
      T* sums = state.sums + query * value_size_;
      tiles_.loops.scale(sums, value_size_, inverse(state.sum_exp[query] * (downscales ? state.downscale[query] : 1)));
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
  /// The number of queries for each key-value head.
  std::int64_t rows_;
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
