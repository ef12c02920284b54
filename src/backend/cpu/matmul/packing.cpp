#include "backend/cpu/matmul/packing.h"

#include <algorithm>
#include <type_traits>

#include "backend/cpu/matmul/packed_weight.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// With more rows of A than this, copying B takes under a fiftieth of the time, which is not worth the memory.
/// Rounding or transposing it takes longer.
constexpr std::int64_t max_rows_to_keep_panels_for = 512;

/// The limit on a packed copy of A that lasts for one call.
constexpr std::int64_t max_copied_bytes = std::int64_t{64} << 20;

/// Whole cache lines, and an odd number of them, so that the rows of a strip fall into different sets of the cache.
template <class T>
std::int64_t packed_row_stride(std::int64_t steps) {
  constexpr std::int64_t line = allocation_alignment / sizeof(T);
  return (ceil_div(steps, line) | 1) * line;
}

}  // namespace

template <class T>
GemmPacking<T>::GemmPacking(const MatmulProblem<T>& problem, const Blocking& blocking, const GemmKernels<T>& kernels)
    : problem_(problem),
      blocking_(blocking),
      kernels_(kernels),
      row_stride_(packed_row_stride<T>(blocking.block_steps)) {
  hold_panels();
}

template <class T>
MatmulOperand<T> GemmPacking<T>::a(std::int64_t matrix) const {
  return blocking_.swapped ? problem_.b[matrix].transposed() : problem_.a[matrix];
}

template <class T>
MatmulOperand<T> GemmPacking<T>::b(std::int64_t matrix) const {
  return blocking_.swapped ? problem_.a[matrix].transposed() : problem_.b[matrix];
}

template <class T>
void GemmPacking<T>::pack_rows(const MatmulOperand<T>& block, std::int64_t rows, std::int64_t depth, T* to) const {
  if constexpr (std::is_same_v<T, float>) {
    if (rounds()) return copy_pairs(block, Pairs::in_rows, rows, depth, to, row_stride_);
  }
  block.copy(rows, depth, to, row_stride_);
}

template <class T>
void GemmPacking<T>::pack_panels(const MatmulOperand<T>& block, std::int64_t depth, std::int64_t columns, T* to) const {
  const std::int64_t width = kernels_.panel_width;
  const std::int64_t panel_size = steps(depth) * width;
  if (block.has_plain_rows() && !rounds())
    return kernels_.pack_panels(block.data(), block.row_stride, depth, columns, to, panel_size);
  if (block.column_stride == 1 && !rounds()) {
    // Rows are widened in long runs. A panel's width at a time would decode each quantized block several times.
    constexpr std::int64_t run = 1024 / sizeof(T);
    constexpr std::int64_t rows_at_once = 8;
    alignas(allocation_alignment) T widened[rows_at_once * run];
    for (std::int64_t row = 0; row < depth; row += rows_at_once) {
      const std::int64_t rows = std::min(rows_at_once, depth - row);
      for (std::int64_t column = 0; column < columns; column += run) {
        const std::int64_t part = std::min(run, columns - column);
        block.submatrix(row, column).copy(rows, part, widened, run);
        kernels_.pack_panels(widened, run, rows, part, to + column * depth + row * width, panel_size);
      }
    }
    return;
  }
  for (std::int64_t column = 0; column < columns; column += width, to += panel_size) {
    const std::int64_t part = std::min(width, columns - column);
    if ((part & (kernels_.lanes - 1)) != 0) std::fill_n(to, panel_size, T{0});
    if (!rounds()) {
      block.submatrix(0, column).copy(depth, part, to, width);
    } else if constexpr (std::is_same_v<T, float>) {
      copy_pairs(block.submatrix(0, column), Pairs::in_columns, depth, part, to, width);
    }
  }
}

template <class T>
const T* GemmPacking<T>::held_rows(const Region& region, std::int64_t start) const {
  if (rows_ == nullptr) return nullptr;
  return rows_ + region.matrix * matrix_stride_ +
         (start / blocking_.block_depth * blocking_.rows + region.row) * row_stride_;
}

template <class T>
const T* GemmPacking<T>::held_panels(const Region& region, std::int64_t start) const {
  if (panels_ == nullptr) return nullptr;
  const std::int64_t depth = std::min(blocking_.block_depth, problem_.depth - start);
  return panels_ + steps(start) * padded_columns() + steps(depth) * region.column;
}

template <class T>
std::int64_t GemmPacking<T>::blocks() const {
  return ceil_div(problem_.depth, blocking_.block_depth);
}

template <class T>
std::int64_t GemmPacking<T>::padded_columns() const {
  return (blocking_.columns + kernels_.panel_width - 1) & -kernels_.panel_width;
}

template <class T>
void GemmPacking<T>::hold_rows() {
  const BatchedOperand<T>& operand = blocking_.swapped ? problem_.b : problem_.a;
  const MatmulOperand<T> first = blocking_.swapped ? operand.first().transposed() : operand.first();
  const bool is_in_place = first.has_plain_rows() && !rounds();
  // Rows that are a multiple of 2 KiB apart evict each other from the caches.
  if (is_in_place && (first.row_stride * std::int64_t{sizeof(T)} % 2048 != 0 || blocking_.columns < 768)) return;
  const std::int64_t matrices = operand.is_shared() ? 1 : operand.size();
  const std::int64_t matrix_size = blocks() * blocking_.rows * row_stride_;
  const std::int64_t bytes = matrices * matrix_size * std::int64_t{sizeof(T)};
  const auto pack = [&](std::byte* memory) {
    const std::int64_t bands = ceil_div(blocking_.rows, packed_rows);
    const std::int64_t count = matrices * blocks() * bands;
    parallel_ranges(count, ceil_div(count, 4 * blocking_.threads - 3), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t index = begin; index < end; ++index) {
        const std::int64_t row = index % bands * packed_rows;
        const std::int64_t start = index / bands % blocks() * blocking_.block_depth;
        pack_rows(a(index / bands / blocks()).submatrix(row, start), std::min(packed_rows, blocking_.rows - row),
                  std::min(blocking_.block_depth, problem_.depth - start),
                  reinterpret_cast<T*>(memory) + (index / bands * blocking_.rows + row) * row_stride_);
      }
    });
  };
  // Rounded rows are half the size. Other rows would be copied only for their order, which is not worth the memory.
  if (rounds() && matrices == 1 && first.array->dtype == DType::f32) {
    kept_rows_ =
        kept_packing(*first.array, Packing::gemm_rows, {blocking_.swapped, blocking_.block_depth}, bytes, pack);
    rows_ = reinterpret_cast<const T*>(kept_rows_.get());
  }
  const std::int64_t packings = blocking_.column_parts * (operand.size() / matrices);
  if (rows_ == nullptr && packings >= 3 && bytes <= max_copied_bytes && first.array->dtype != DType::qfloat) {
    own_rows_ = allocate_host(bytes);
    pack(own_rows_.data());
    rows_ = reinterpret_cast<const T*>(own_rows_.data());
  }
  matrix_stride_ = matrices == 1 ? 0 : matrix_size;
}

template <class T>
void GemmPacking<T>::hold_panels() {
  const BatchedOperand<T>& operand = blocking_.swapped ? problem_.a : problem_.b;
  const Array& array = *operand.first().array;
  const std::int64_t effort = (rounds() ? 2 : 1) * (b(0).column_stride == 1 ? 1 : 4);
  if (array.packings == nullptr || blocking_.rows > max_rows_to_keep_panels_for * effort) return;
  // A widened copy would be twice the size, and reading it from memory would cost more than widening does.
  if (!operand.is_shared() || (!operand.first().is_plain() && !rounds())) return;
  const std::int64_t bytes = steps(problem_.depth) * padded_columns() * std::int64_t{sizeof(T)};
  kept_panels_ = kept_packing(
      array, Packing::gemm_panels, {blocking_.swapped, blocking_.block_depth, kernels_.panel_width, rounds()}, bytes,
      [&](std::byte* memory) {
        parallel_for(blocks(), [&](std::int64_t block) {
          const std::int64_t start = block * blocking_.block_depth;
          pack_panels(b(0).submatrix(start, 0), std::min(blocking_.block_depth, problem_.depth - start),
                      blocking_.columns, reinterpret_cast<T*>(memory) + steps(start) * padded_columns());
        });
      });
  panels_ = reinterpret_cast<const T*>(kept_panels_.get());
}

template class GemmPacking<float>;
template class GemmPacking<double>;

}  // namespace kiln::detail::cpu
