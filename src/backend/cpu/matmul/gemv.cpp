// GEMV: the product of up to sixteen vectors with a matrix, for a result with few rows or few columns.
//
// The matrix is read too few times for packing to pay, so it is read once, in memory order. If its depth axis is
// contiguous, each output is a dot product. If its other axis is, scaled rows are added to the outputs (axpy).
#include <algorithm>
#include <type_traits>
#include <utility>

#include "backend/cpu/matmul/blocking.h"
#include "backend/cpu/matmul/gemm_kernels.h"
#include "backend/cpu/matmul/gemv_kernels.h"
#include "backend/cpu/matmul/matmul.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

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
        in_pairs_(problem.dot != Bf16Dot::none && uses_dot_ && matrix(0).array->dtype == DType::bf16 &&
                  problem.depth % 2 == 0 && matrix(0).row_stride % 2 == 0),
        sums_like_gemm_(!uses_dot_ && count_ > 2),
        block_depth_(sums_like_gemm_ ? block_depth_for<T>(problem.depth, Bf16Dot::none)
                                     : std::min<std::int64_t>(problem.depth, uses_dot_ ? 4096 : 256)) {}

  bool suits() const {
    if (!uses_dot_ && (matrix(0).row_stride != 1 || outputs_ < min_run)) return false;
    if (count_ <= 4) return true;
    // Many vectors gain more from the bf16 dot product than GEMM loses by packing the matrix for it.
    if (count_ > (problem_.dot != Bf16Dot::none && !in_pairs_ ? max_gemv_vectors / 2 : max_gemv_vectors)) return false;
    if (!uses_dot_) return outputs_ >= 128 && problem_.depth >= min_run;
    // GEMM can read the matrix in place too, and is the faster if the vectors nearly fill one of its panels.
    const bool fills_panel = 4 * count_ > 3 * gemm_kernels<T>().panel_width;
    return problem_.depth >= 128 && (in_pairs_ || !fills_panel);
  }

  void run() const {
    if (sums_like_gemm_ && problem_.dot == Bf16Dot::none && try_gemm_with_kept_panels(problem_)) return;
    if (divides_depth()) return run_blocks_of_depth();
    const std::int64_t band = band_outputs(problem_.threads);
    const std::int64_t bands = ceil_div(outputs_, band);
    const std::int64_t grain = problem_.threads == 1 ? problem_.a.size() * bands
                                                     : ceil_div(matmul_grain / std::max<std::int64_t>(count_, 4),
                                                                std::min(outputs_, band) * problem_.depth);
    parallel_ranges(problem_.a.size() * bands, grain, [&](std::int64_t begin, std::int64_t end) {
      Workspace work(*this, band);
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
        : band(outputs + padding),
          direct(method.kernel_for(method.matrix(0).array->dtype)),
          sums(method.count_ * band),
          totals(method.block_depth_ < method.problem_.depth ? method.count_ * band : 0),
          vector_stride(round_up(method.block_depth_, 2 * padding) + padding),
          vectors(method.reads_vectors_in_place() ? 0 : method.count_ * vector_stride),
          widened(direct != nullptr
                      ? 0
                      : (method.uses_dot_ ? rows_side_by_side * method.block_depth_ : axpy_rows_at_once * band)) {}

    /// It keeps the rows of a buffer from falling into the same sets of the cache.
    static constexpr std::int64_t padding = 16;

    std::int64_t band;
    /// The kernel that reads the matrix in its own dtype, or null if the matrix has to be widened first.
    Kernel direct;
    Scratch<T> sums;
    Scratch<double> totals;
    std::int64_t vector_stride;
    Scratch<T> vectors;
    Scratch<T> widened;
    /// The position and the length of the vectors that have been copied.
    std::pair<std::int64_t, std::int64_t> copied = {0, 0};
  };

  MatmulOperand<T> vectors(std::int64_t i) const { return few_rows_ ? problem_.a[i] : problem_.b[i].transposed(); }
  MatmulOperand<T> matrix(std::int64_t i) const { return few_rows_ ? problem_.b[i].transposed() : problem_.a[i]; }

  bool reads_vectors_in_place() const { return !in_pairs_ && vectors(0).has_plain_rows(); }

  Kernel kernel_for(DType dtype) const {
    const GemvKernels<T> kernels = gemv_kernels<T>(dtype, in_pairs_ ? problem_.dot : Bf16Dot::none);
    return uses_dot_ ? kernels.dot : kernels.axpy;
  }

  /// The number of outputs that one task computes. For axpy it is as large as the number of threads allows, as long as
  /// the sums of a few vectors fit in half of L1, or those of more in a part of L2.
  std::int64_t band_outputs(std::int64_t threads) const {
    constexpr std::int64_t unit = 64;
    const std::int64_t parts = ceil_div(threads, problem_.a.size());
    if (uses_dot_) {
      const std::int64_t for_long_runs = std::min<std::int64_t>((std::int64_t{1} << 20) / block_depth_, 16 * unit);
      return round_up(std::min(for_long_runs, ceil_div(outputs_, 2 * parts - 1)), unit);
    }
    const std::int64_t fewest =
        ceil_div(outputs_ * count_ * std::int64_t{sizeof(T)}, count_ <= 2 ? 16384 : count_ * 6144);
    return round_up(ceil_div(outputs_, round_up(fewest, parts)), unit);
  }

  /// Whether the threads take whole rows of a matrix that is stored as [depth, outputs], and so read long runs.
  bool divides_depth() const {
    return !uses_dot_ && !sums_like_gemm_ && problem_.threads > 1 && problem_.a.size() == 1 &&
           problem_.depth >= 2 * problem_.threads * block_depth_ && outputs_ * problem_.depth >= 2 * matmul_grain;
  }

  /// The sums of each block are kept, and are then added in the order in which one thread would add them.
  void run_blocks_of_depth() const {
    const std::int64_t band = band_outputs(1);
    const std::int64_t blocks = ceil_div(problem_.depth, block_depth_);
    Workspace own(*this, band);
    const std::int64_t size = count_ * own.band;
    const Scratch<T> sums(blocks * size);
    for (std::int64_t first = 0; first < outputs_; first += band) {
      const Region region = {0, 0, count_, first, std::min(band, outputs_ - first)};
      parallel_ranges(blocks, 1, [&](std::int64_t begin, std::int64_t end) {
        Workspace work(*this, band);
        for (std::int64_t i = begin; i < end; ++i) sum_block(region, i * block_depth_, work, &sums[i * size]);
      });
      for (std::int64_t i = 0; i < blocks; ++i) add_to_totals(&sums[i * size], i == 0, own);
      write(own.totals.data(), own, region);
    }
    problem_.with_epilogue(
        [&](Runner* runner) { problem_.apply_epilogue({0, 0, problem_.rows, 0, problem_.columns}, runner); });
  }

  void multiply(const Region& region, Workspace& work) const {
    for (std::int64_t k = 0; k < problem_.depth; k += block_depth_) {
      sum_block(region, k, work, work.sums.data());
      if (block_depth_ == problem_.depth) return write(work.sums.data(), work, region);
      add_to_totals(work.sums.data(), k == 0, work);
    }
    write(work.totals.data(), work, region);
  }

  void add_to_totals(const T* sums, bool is_first, Workspace& work) const {
    const std::int64_t size = count_ * work.band;
    double* totals = work.totals.data();
    if (is_first) {
      std::copy_n(sums, size, totals);
    } else if (sums_like_gemm_) {
      for (std::int64_t i = 0; i < size; ++i) totals[i] = static_cast<double>(static_cast<T>(totals[i]) + sums[i]);
    } else {
      for (std::int64_t i = 0; i < size; ++i) totals[i] += static_cast<double>(sums[i]);
    }
  }

  void sum_block(const Region& region, std::int64_t k, Workspace& work, T* sums) const {
    std::fill_n(sums, count_ * work.band, T{0});
    const MatmulOperand<T> small = vectors(region.matrix).submatrix(0, k);
    const MatmulOperand<T> large = matrix(region.matrix).submatrix(region.column, k);
    const MatmulOperand<T> stored = uses_dot_ ? large : large.transposed();
    const std::int64_t depth = std::min(block_depth_, problem_.depth - k);
    GemvArgs<T> args = {.vectors = reads_vectors_in_place() ? small.data() : work.vectors.data(),
                        .vector_stride = reads_vectors_in_place() ? small.row_stride : work.vector_stride,
                        .count = count_,
                        .matrix = work.widened.data(),
                        .matrix_stride = stored.row_stride,
                        .outputs = region.columns,
                        .depth = depth,
                        .sums = sums,
                        .sum_stride = work.band};
    if (in_pairs_) {
      args.depth /= 2;
      args.matrix_stride /= 2;
    }
    if (!reads_vectors_in_place()) copy_vectors(small, depth, work);
    if (work.direct == nullptr)
      return uses_dot_ ? widen_for_dot(stored, args, work) : widen_for_axpy(stored, args, work);
    args.matrix = stored.address();
    work.direct(args);
  }

  /// Copies `rows` rows of `stored` to `work.widened`. They are `gap` apart, from `first` on.
  static void widen(MatmulOperand<T> stored, std::int64_t first, std::int64_t gap, std::int64_t rows,
                    std::int64_t length, Workspace& work) {
    for (std::int64_t i = 0; i < rows; ++i) {
      stored.submatrix(first + i * gap, 0).copy(1, length, &work.widened[i * length], length);
    }
  }

  /// These two call the kernel on a few widened rows at a time, in the order in which it would have read them.
  void widen_for_dot(const MatmulOperand<T>& stored, GemvArgs<T> args, Workspace& work) const {
    const Kernel kernel = kernel_for(dtype_of<T>);
    const std::int64_t outputs = args.outputs;
    const std::int64_t quarter = gemv_quarter(outputs);
    args.matrix_stride = args.depth;
    for (std::int64_t row = 0; row < quarter; ++row, args.sums += rows_side_by_side) {
      args.outputs = ceil_div(outputs - row, quarter);
      widen(stored, row, quarter, args.outputs, args.depth, work);
      kernel(args);
    }
  }

  void widen_for_axpy(const MatmulOperand<T>& stored, const GemvArgs<T>& whole, Workspace& work) const {
    const Kernel kernel = kernel_for(dtype_of<T>);
    T factors[max_gemv_vectors][axpy_rows_at_once];
    GemvArgs<T> args = whole;
    args.vectors = factors[0];
    args.vector_stride = axpy_rows_at_once;
    args.matrix_stride = args.outputs;
    const auto add_rows = [&](std::int64_t first, std::int64_t gap, std::int64_t rows) {
      widen(stored, first, gap, rows, args.outputs, work);
      for (std::int64_t v = 0; v < count_; ++v) {
        for (std::int64_t i = 0; i < rows; ++i)
          factors[v][i] = whole.vectors[v * whole.vector_stride + first + i * gap];
      }
      args.depth = rows;
      kernel(args);
    };
    const std::int64_t quarter = sums_like_gemm_ ? 0 : whole.depth / rows_side_by_side;
    for (std::int64_t row = 0; row < quarter; ++row) add_rows(row, quarter, rows_side_by_side);
    for (std::int64_t row = quarter * rows_side_by_side; row < whole.depth; row += axpy_rows_at_once) {
      add_rows(row, 1, std::min<std::int64_t>(axpy_rows_at_once, whole.depth - row));
    }
  }

  /// Successive bands often share their vectors, which are then copied once.
  void copy_vectors(const MatmulOperand<T>& from, std::int64_t depth, Workspace& work) const {
    if (std::exchange(work.copied, std::pair(from.first, depth)) == std::pair(from.first, depth)) return;
    if (!in_pairs_) return from.copy(count_, depth, work.vectors.data(), work.vector_stride);
    if constexpr (std::is_same_v<T, float>) {
      copy_pairs(from, Pairs::in_rows, count_, depth, work.vectors.data(), work.vector_stride);
    }
  }

  template <class Sum>
  void write(const Sum* sums, const Workspace& work, const Region& region) const {
    T* const c = problem_.c_at(few_rows_ ? region : region.transposed());
    const std::int64_t c_step = few_rows_ ? 1 : count_;
    // The dot form interleaves the sums of the quarters.
    const std::int64_t step = uses_dot_ ? rows_side_by_side : 1;
    const std::int64_t run = uses_dot_ ? gemv_quarter(region.columns) : region.columns;
    for (std::int64_t v = 0; v < count_; ++v) {
      for (std::int64_t part = 0; part * run < region.columns; ++part) {
        const Sum* from = sums + v * work.band + part;
        T* to = c + v * (few_rows_ ? outputs_ : 1) + part * run * c_step;
        const std::int64_t length = std::min(run, region.columns - part * run);
        for (std::int64_t i = 0; i < length; ++i) to[i * c_step] = static_cast<T>(from[i * step]);
      }
    }
  }

  const MatmulProblem<T>& problem_;
  bool few_rows_;
  std::int64_t count_;
  std::int64_t outputs_;
  bool uses_dot_;
  /// Whether the vectors are rounded to bf16, and are multiplied by the pairs that the matrix already holds.
  bool in_pairs_;
  /// Whether the results have the bits that GEMM would give.
  bool sums_like_gemm_;
  /// The sums restart after each block, which limits the rounding error. The blocks are added in f64, unless like GEMM.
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
