// Reductions, with the program that feeds them fused in.
//
// A long axis is folded in groups of a fixed length, and the groups' results are folded again in the same way. That
// tree keeps the rounding error logarithmic, and depends on the shape alone, never on how threads share the groups.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/runner.h"
#include "backend/cpu/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// Along the last axis a group is spread over the lanes of several vectors; along another it is one chain.
constexpr std::int64_t row_group = max_read;
constexpr std::int64_t column_group = 32;

constexpr std::int64_t grain = 2 * elementwise_grain;

/// [outer, length] to [outer, groups].
void fold_rows(const FoldKernels& kernels, const Plan& plan, const Folding& folding, std::byte* out) {
  const std::int64_t length = folding.length;
  const std::int64_t groups = ceil_div(length, row_group);
  const std::int64_t rows_per_read = std::max<std::int64_t>(max_read / length, 1);
  parallel_ranges(folding.outer * groups, grain / std::min(length, row_group),
                  [&](std::int64_t begin, std::int64_t end) {
                    Runner runner(plan);
                    for (std::int64_t unit = begin; unit < end; unit += rows_per_read) {
                      const std::int64_t start = unit % groups * row_group;
                      const std::int64_t rows = std::min(rows_per_read, end - unit);
                      const std::int64_t columns = std::min(row_group, length - start);
                      const std::byte* values = runner.read(unit / groups * length + start, rows * columns);
                      kernels.each_row(values, rows, columns, out + unit * plan.result_size);
                    }
                  });
}

/// [outer, length, inner] to [outer, groups, inner].
void fold_columns(const FoldKernels& kernels, const Plan& plan, const Folding& folding, std::byte* out) {
  const std::int64_t length = folding.length;
  const std::int64_t inner = folding.inner;
  const std::int64_t size = plan.result_size;
  const std::int64_t groups = ceil_div(length, column_group);
  const std::int64_t bands = ceil_div(inner, max_read);
  const std::int64_t rows_per_read = std::max<std::int64_t>(max_read / inner, 1);
  const std::int64_t unit_elements = std::min(length, column_group) * std::min(inner, max_read);
  parallel_ranges(folding.outer * groups * bands, ceil_div(grain, unit_elements),
                  [&](std::int64_t begin, std::int64_t end) {
                    Runner runner(plan);
                    for (std::int64_t unit = begin; unit < end; ++unit) {
                      const std::int64_t group = unit / bands;
                      const std::int64_t column = unit % bands * max_read;
                      const std::int64_t width = std::min(max_read, inner - column);
                      const std::int64_t first_row = group % groups * column_group;
                      const std::int64_t rows = std::min(column_group, length - first_row);
                      const std::int64_t start = (group / groups * length + first_row) * inner + column;
                      std::byte* results = out + (group * inner + column) * size;
                      for (std::int64_t row = 0; row < rows; row += rows_per_read) {
                        const std::int64_t count = std::min(rows_per_read, rows - row);
                        const std::byte* values = runner.read(start + row * inner, count * width);
                        const std::int64_t copied = row == 0 ? 1 : 0;
                        std::memcpy(results, values, static_cast<std::size_t>(copied * width * size));
                        kernels.into_row(values + copied * width * size, count - copied, width, results);
                      }
                    }
                  });
}

template <class T>
bool is_nan(T value) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
  return false;
}

/// Whether `value` replaces `best`, which came earlier.
template <class T>
bool beats(bool largest, T value, T best) {
  return !is_nan(best) && (is_nan(value) || (largest ? value > best : value < best));
}

/// Finds the best value of each read with the vector kernel, and searches for it only where it is the best so far.
template <class T>
void locate_in_rows(bool largest, const Plan& plan, const Folding& folding, std::int64_t* out) {
  const FoldKernels kernels = fold_kernels(largest ? Fold::max : Fold::min, dtype_of<T>);
  const std::int64_t length = folding.length;
  const std::int64_t rows_per_read = std::max<std::int64_t>(max_read / length, 1);
  parallel_ranges(folding.outer, ceil_div(grain, length), [&](std::int64_t begin, std::int64_t end) {
    Runner runner(plan);
    T bests[max_read];
    for (std::int64_t row = begin; row < end; row += rows_per_read) {
      const std::int64_t rows = std::min(rows_per_read, end - row);
      T best{};
      for (std::int64_t start = 0; start < length; start += max_read) {
        const std::int64_t columns = std::min(max_read, length - start);
        const auto* values = reinterpret_cast<const T*>(runner.read(row * length + start, rows * columns));
        kernels.each_row(values, rows, columns, bests);
        for (std::int64_t r = 0; r < rows; ++r, values += columns) {
          if (start > 0 && !beats(largest, bests[r], best)) continue;
          best = bests[r];
          const T* found = is_nan(best) ? std::find_if(values, values + columns, is_nan<T>)
                                        : std::find(values, values + columns, best);
          out[row + r] = start + (found - values);
        }
      }
    }
  });
}

template <class T>
void locate_in_columns(bool largest, const Plan& plan, const Folding& folding, std::int64_t* out) {
  const std::int64_t length = folding.length;
  const std::int64_t inner = folding.inner;
  const std::int64_t bands = ceil_div(inner, max_read);
  const std::int64_t rows_per_read = std::max<std::int64_t>(max_read / inner, 1);
  const std::int64_t unit_elements = length * std::min(inner, max_read);
  parallel_ranges(folding.outer * bands, ceil_div(grain, unit_elements), [&](std::int64_t begin, std::int64_t end) {
    Runner runner(plan);
    T bests[max_read];
    for (std::int64_t unit = begin; unit < end; ++unit) {
      const std::int64_t column = unit % bands * max_read;
      const std::int64_t width = std::min(max_read, inner - column);
      std::int64_t* results = out + unit / bands * inner + column;
      for (std::int64_t row = 0; row < length;) {
        const std::int64_t rows = std::min(rows_per_read, length - row);
        const std::int64_t start = (unit / bands * length + row) * inner + column;
        const auto* values = reinterpret_cast<const T*>(runner.read(start, rows * width));
        for (const std::int64_t stop = row + rows; row < stop; ++row, values += width) {
          for (std::int64_t i = 0; i < width; ++i) {
            if (row > 0 && !beats(largest, values[i], bests[i])) continue;
            bests[i] = values[i];
            results[i] = row;
          }
        }
      }
    }
  });
}

template <class T>
void locate_as(bool largest, const Plan& plan, const Folding& folding, std::byte* out) {
  const auto locate = folding.inner == 1 ? locate_in_rows<T> : locate_in_columns<T>;
  locate(largest, plan, folding, reinterpret_cast<std::int64_t*>(out));
}

void locate(bool largest, DType dtype, const Plan& plan, const Folding& folding, std::byte* out) {
  switch (dtype) {
    case DType::f32:
      return locate_as<float>(largest, plan, folding, out);
    case DType::f64:
      return locate_as<double>(largest, plan, folding, out);
    case DType::i64:
      return locate_as<std::int64_t>(largest, plan, folding, out);
    case DType::u64:
      return locate_as<std::uint64_t>(largest, plan, folding, out);
    default:
      return locate_as<std::uint8_t>(largest, plan, folding, out);
  }
}

}  // namespace

void CpuBackend::reduce(Fold fold, const Program& program, const Folding& folding, std::byte* out) {
  const Plan plan(program);
  const DType dtype = program.dtype();
  if (fold == Fold::argmax || fold == Fold::argmin) {
    locate(fold == Fold::argmax, dtype, plan, folding, out);
    return;
  }
  const auto fold_groups = folding.inner == 1 ? fold_rows : fold_columns;
  const std::int64_t groups = ceil_div(folding.length, folding.inner == 1 ? row_group : column_group);
  if (groups == 1) {
    fold_groups(fold_kernels(fold, dtype), plan, folding, out);
    return;
  }
  const Shape shape = {folding.outer * groups * folding.inner};
  const Memory partial = allocate(shape[0] * plan.result_size);
  fold_groups(fold_kernels(fold, dtype), plan, folding, partial.data());
  const Program next = {shape, {{partial.data(), row_major(shape), dtype}}, {{Op::load, dtype}}};
  reduce(fold, next, {folding.outer, groups, folding.inner}, out);
}

}  // namespace kiln::detail::cpu
