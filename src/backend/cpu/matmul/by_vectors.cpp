// GEMV: the product of up to four vectors with a matrix, for a result with few rows or few columns.
//
// The matrix is read too few times for packing to pay, so it is read once, in memory order. If its depth axis is
// contiguous, each output is a dot product. If its other axis is, scaled rows are added to the outputs (axpy).
#include <algorithm>

#include "backend/cpu/matmul/gemv_kernels.h"
#include "backend/cpu/matmul/multiplication.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

constexpr std::int64_t most_vectors = 4;

/// The contiguous axis of the matrix must be this long. A shorter one does not pay for the sum across lanes of a dot
/// product, or for the loads and stores of axpy.
constexpr std::int64_t shortest_run = 32;

/// Treats the smaller operand as vectors of shape [count, depth], and the other as a matrix of shape [outputs, depth].
template <class T>
class ByVectors {
 public:
  explicit ByVectors(const Multiplication<T>& product)
      : product_(product),
        few_rows_(product.rows <= product.columns),
        count_(std::min(product.rows, product.columns)),
        lines_(std::max(product.rows, product.columns)),
        along_(matrix(0).column_stride == 1 && product.depth >= shortest_run),
        // The sums restart after each block, and the blocks are added in f64. That limits the rounding error.
        block_depth_(std::min<std::int64_t>(product.depth, along_ ? 4096 : 256)) {}

  bool suits() const {
    return count_ <= most_vectors && (along_ || (matrix(0).row_stride == 1 && lines_ >= shortest_run));
  }

  void run() const {
    const std::int64_t band = band_lines();
    const std::int64_t bands = ceil_div(lines_, band);
    const std::int64_t grain = ceil_div(product_grain / 4, std::min(lines_, band) * product_.depth);
    parallel_ranges(product_.a.size() * bands, grain, [&](std::int64_t begin, std::int64_t end) {
      const Workspace work(*this, band);
      product_.with_epilogue([&](Runner* runner) {
        for (std::int64_t unit = begin; unit < end; ++unit) {
          const std::int64_t first = unit % bands * band;
          const Region region = {unit / bands, 0, count_, first, std::min(band, lines_ - first)};
          multiply(region, work);
          product_.finish(few_rows_ ? region : region.transposed(), runner);
        }
      });
    });
  }

 private:
  using Kernel = typename VectorKernels<T>::Kernel;

  struct Workspace {
    Workspace(const ByVectors& method, std::int64_t lines)
        : band(lines),
          direct(method.kernel_for(method.matrix(0).array->dtype)),
          sums(method.count_ * band),
          totals(method.block_depth_ < method.product_.depth ? method.count_ * band : 0),
          vectors(method.vectors(0).has_plain_rows() ? 0 : method.count_ * method.block_depth_),
          widened(direct != nullptr ? 0 : rows_side_by_side * (method.along_ ? method.block_depth_ : band)) {}

    std::int64_t band;
    /// The kernel that reads the matrix in its own dtype, or null if the matrix has to be widened first.
    Kernel direct;
    Scratch<T> sums;
    Scratch<double> totals;
    Scratch<T> vectors;
    Scratch<T> widened;
  };

  Factor<T> vectors(std::int64_t i) const { return few_rows_ ? product_.a[i] : product_.b[i].transposed(); }
  Factor<T> matrix(std::int64_t i) const { return few_rows_ ? product_.b[i].transposed() : product_.a[i]; }

  Kernel kernel_for(DType dtype) const {
    const VectorKernels<T> kernels = vector_kernels<T>(dtype);
    return along_ ? kernels.along_lines : kernels.across_lines;
  }

  /// The number of outputs that one task computes. For axpy it is as large as the number of threads allows, as long as
  /// the sums fit in half of L1.
  std::int64_t band_lines() const {
    constexpr std::int64_t unit = 64;
    if (along_) return unit;
    const std::int64_t fewest = ceil_div(lines_ * count_ * std::int64_t{sizeof(T)}, 16384);
    return round_up(ceil_div(lines_, round_up(fewest, ceil_div(thread_count(), product_.a.size()))), unit);
  }

  void multiply(const Region& region, const Workspace& work) const {
    const std::int64_t size = count_ * work.band;
    const bool in_one_block = block_depth_ == product_.depth;
    if (!in_one_block) std::fill_n(work.totals.data(), size, 0.0);
    for (std::int64_t k = 0; k < product_.depth; k += block_depth_) {
      std::fill_n(work.sums.data(), size, T{0});
      add_block(region, k, work);
      if (in_one_block) return write(work.sums.data(), work.band, region);
      for (std::int64_t i = 0; i < size; ++i) work.totals[i] += static_cast<double>(work.sums[i]);
    }
    write(work.totals.data(), work.band, region);
  }

  void add_block(const Region& region, std::int64_t k, const Workspace& work) const {
    const Factor<T> few = vectors(region.matrix).from(0, k);
    const Factor<T> many = matrix(region.matrix).from(region.column, k);
    const Factor<T> stored = along_ ? many : many.transposed();
    const std::int64_t depth = std::min(block_depth_, product_.depth - k);
    VectorProducts<T> job = {.vectors = few.has_plain_rows() ? few.data() : work.vectors.data(),
                             .vector_stride = few.has_plain_rows() ? few.row_stride : depth,
                             .count = count_,
                             .matrix = work.widened.data(),
                             .matrix_stride = stored.row_stride,
                             .lines = region.columns,
                             .depth = depth,
                             .sums = work.sums.data(),
                             .sum_stride = work.band};
    if (!few.has_plain_rows()) few.copy(count_, depth, work.vectors.data(), depth);
    if (work.direct != nullptr) {
      job.matrix = stored.array->memory + stored.first * element_size(stored.array->dtype);
      return work.direct(job);
    }
    const Kernel kernel = kernel_for(dtype_of<T>);
    const std::int64_t rows = along_ ? region.columns : depth;
    job.matrix_stride = along_ ? depth : region.columns;
    for (std::int64_t row = 0; row < rows; row += rows_side_by_side) {
      const std::int64_t part = std::min<std::int64_t>(rows_side_by_side, rows - row);
      stored.from(row, 0).copy(part, job.matrix_stride, work.widened.data(), job.matrix_stride);
      (along_ ? job.lines : job.depth) = part;
      kernel(job);
      if (along_) {
        job.sums += part;
      } else {
        job.vectors += part;
      }
    }
  }

  template <class Sum>
  void write(const Sum* sums, std::int64_t stride, const Region& region) const {
    T* c = product_.corner_of(few_rows_ ? region : region.transposed());
    for (std::int64_t v = 0; v < count_; ++v, sums += stride) {
      if (few_rows_) {
        for (std::int64_t i = 0; i < region.columns; ++i) c[v * lines_ + i] = static_cast<T>(sums[i]);
      } else {
        for (std::int64_t i = 0; i < region.columns; ++i) c[i * count_ + v] = static_cast<T>(sums[i]);
      }
    }
  }

  const Multiplication<T>& product_;
  bool few_rows_;
  std::int64_t count_;
  std::int64_t lines_;
  bool along_;
  std::int64_t block_depth_;
};

}  // namespace

template <class T>
bool multiply_by_vectors(const Multiplication<T>& product) {
  const ByVectors<T> method(product);
  if (!method.suits()) return false;
  method.run();
  return true;
}

template bool multiply_by_vectors(const Multiplication<float>& product);
template bool multiply_by_vectors(const Multiplication<double>& product);

}  // namespace kiln::detail::cpu
