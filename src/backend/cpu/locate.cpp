#include "backend/cpu/locate.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "backend/cpu/runner.h"
#include "backend/cpu/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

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
  parallel_ranges(folding.outer, ceil_div(reduction_grain, length), [&](std::int64_t begin, std::int64_t end) {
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
  parallel_ranges(folding.outer * bands, ceil_div(reduction_grain, unit_elements),
                  [&](std::int64_t begin, std::int64_t end) {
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

}  // namespace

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

}  // namespace kiln::detail::cpu
