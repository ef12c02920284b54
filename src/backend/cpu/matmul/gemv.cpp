// GEMV: the product of up to four vectors with a matrix, for a result with few rows or few columns.
//
// The matrix is read too few times for packing to pay, so it is read once, in memory order. If its depth axis is
// contiguous, each output is a dot product. If its other axis is, scaled rows are added to the outputs (axpy).
#include <algorithm>

#include "backend/cpu/matmul/gemv_kernels.h"
#include "backend/cpu/matmul/matmul.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

constexpr std::int64_t max_vectors = 4;

/// The contiguous axis of the matrix must be this long. A shorter one does not pay for the sum across lanes of a dot
/// product, or for the loads and stores of axpy.
constexpr std::int64_t min_run = 32;

/// Treats the smaller operand as vectors of shape [count, depth], and the other as a matrix of shape [outputs, depth].
template <class T>
class Gemv {
 public:
  explicit Gemv(const MatmulProblem<T>& problem)
      : problem_(problem),
        few_rows_(problem.rows <= problem.columns),
        count_(std::min(problem.rows, problem.columns)),
        outputs_(std::max(problem.rows, problem.columns)),
        uses_dot_(matrix(0).column_stride == 1 && problem.depth >= min_run),
        // The sums restart after each block, and the blocks are added in f64. That limits the rounding error.
        block_depth_(std::min<std::int64_t>(problem.depth, uses_dot_ ? 4096 : 256)) {}

  bool suits() const {
    return count_ <= max_vectors && (uses_dot_ || (matrix(0).row_stride == 1 && outputs_ >= min_run));
  }

  void run() const {
    const std::int64_t band = band_outputs();
    const std::int64_t bands = ceil_div(outputs_, band);
    const std::int64_t grain = ceil_div(matmul_grain / 4, std::min(outputs_, band) * problem_.depth);
    parallel_ranges(problem_.a.size() * bands, grain, [&](std::int64_t begin, std::int64_t end) {
      const Workspace work(*this, band);
      problem_.with_epilogue([&](Runner* runner) {
        for (std::int64_t unit = begin; unit < end; ++unit) {
          const std::int64_t first = unit % bands * band;
          const Region region = {unit / bands, 0, count_, first, std::min(band, outputs_ - first)};
          multiply(region, work);
          problem_.apply_epilogue(few_rows_ ? region : region.transposed(), runner);
        }
      });
    });
  }

 private:
  using Kernel = typename GemvKernels<T>::Kernel;

  struct Workspace {
    Workspace(const Gemv& method, std::int64_t outputs)
        : band(outputs),
          direct(method.kernel_for(method.matrix(0).array->dtype)),
          sums(method.count_ * band),
          totals(method.block_depth_ < method.problem_.depth ? method.count_ * band : 0),
          vectors(method.vectors(0).has_plain_rows() ? 0 : method.count_ * method.block_depth_),
          widened(direct != nullptr ? 0 : rows_side_by_side * (method.uses_dot_ ? method.block_depth_ : band)) {}

    std::int64_t band;
    /// The kernel that reads the matrix in its own dtype, or null if the matrix has to be widened first.
    Kernel direct;
    Scratch<T> sums;
    Scratch<double> totals;
    Scratch<T> vectors;
    Scratch<T> widened;
  };

  MatmulOperand<T> vectors(std::int64_t i) const { return few_rows_ ? problem_.a[i] : problem_.b[i].transposed(); }
  MatmulOperand<T> matrix(std::int64_t i) const { return few_rows_ ? problem_.b[i].transposed() : problem_.a[i]; }

  Kernel kernel_for(DType dtype) const {
    const GemvKernels<T> kernels = gemv_kernels<T>(dtype);
    return uses_dot_ ? kernels.dot : kernels.axpy;
  }

  /// The number of outputs that one task computes. For axpy it is as large as the number of threads allows, as long as
  /// the sums fit in half of L1.
  std::int64_t band_outputs() const {
    constexpr std::int64_t unit = 64;
    if (uses_dot_) return unit;
    const std::int64_t fewest = ceil_div(outputs_ * count_ * std::int64_t{sizeof(T)}, 16384);
    return round_up(ceil_div(outputs_, round_up(fewest, ceil_div(thread_count(), problem_.a.size()))), unit);
  }

  void multiply(const Region& region, const Workspace& work) const {
    const std::int64_t size = count_ * work.band;
    const bool in_one_block = block_depth_ == problem_.depth;
    if (!in_one_block) std::fill_n(work.totals.data(), size, 0.0);
    for (std::int64_t k = 0; k < problem_.depth; k += block_depth_) {
      std::fill_n(work.sums.data(), size, T{0});
      add_block(region, k, work);
      if (in_one_block) return write(work.sums.data(), work.band, region);
      for (std::int64_t i = 0; i < size; ++i) work.totals[i] += static_cast<double>(work.sums[i]);
    }
    write(work.totals.data(), work.band, region);
  }

  void add_block(const Region& region, std::int64_t k, const Workspace& work) const {
    const MatmulOperand<T> small = vectors(region.matrix).submatrix(0, k);
    const MatmulOperand<T> large = matrix(region.matrix).submatrix(region.column, k);
    const MatmulOperand<T> stored = uses_dot_ ? large : large.transposed();
    const std::int64_t depth = std::min(block_depth_, problem_.depth - k);
    GemvArgs<T> args = {.vectors = small.has_plain_rows() ? small.data() : work.vectors.data(),
                        .vector_stride = small.has_plain_rows() ? small.row_stride : depth,
                        .count = count_,
                        .matrix = work.widened.data(),
                        .matrix_stride = stored.row_stride,
                        .outputs = region.columns,
                        .depth = depth,
                        .sums = work.sums.data(),
                        .sum_stride = work.band};
    if (!small.has_plain_rows()) small.copy(count_, depth, work.vectors.data(), depth);
    if (work.direct != nullptr) {
      args.matrix = stored.array->memory + stored.first * element_size(stored.array->dtype);
      return work.direct(args);
    }
    const Kernel kernel = kernel_for(dtype_of<T>);
    const std::int64_t rows = uses_dot_ ? region.columns : depth;
    args.matrix_stride = uses_dot_ ? depth : region.columns;
    for (std::int64_t row = 0; row < rows; row += rows_side_by_side) {
      const std::int64_t part = std::min<std::int64_t>(rows_side_by_side, rows - row);
      stored.submatrix(row, 0).copy(part, args.matrix_stride, work.widened.data(), args.matrix_stride);
      (uses_dot_ ? args.outputs : args.depth) = part;
      kernel(args);
      if (uses_dot_) {
        args.sums += part;
      } else {
        args.vectors += part;
      }
    }
  }

  template <class Sum>
  void write(const Sum* sums, std::int64_t stride, const Region& region) const {
    T* c = problem_.c_at(few_rows_ ? region : region.transposed());
    for (std::int64_t v = 0; v < count_; ++v, sums += stride) {
      if (few_rows_) {
        for (std::int64_t i = 0; i < region.columns; ++i) c[v * outputs_ + i] = static_cast<T>(sums[i]);
      } else {
        for (std::int64_t i = 0; i < region.columns; ++i) c[i * count_ + v] = static_cast<T>(sums[i]);
      }
    }
  }

  const MatmulProblem<T>& problem_;
  bool few_rows_;
  std::int64_t count_;
  std::int64_t outputs_;
  bool uses_dot_;
  std::int64_t block_depth_;
};

}  // namespace

template <class T>
bool try_gemv(const MatmulProblem<T>& problem) {
  const Gemv<T> method(problem);
  if (!method.suits()) return false;
  method.run();
  return true;
}

template bool try_gemv(const MatmulProblem<float>& problem);
template bool try_gemv(const MatmulProblem<double>& problem);

}  // namespace kiln::detail::cpu
