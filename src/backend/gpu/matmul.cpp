// Matrix products. Those of floats go to the driver's library, or to a kernel of Kiln's where that library cannot take
// them. Integers, a few long sums, and a few vectors times a matrix that is quantized or narrow, are a reduction into
// which the multiplications and the decoding are fused.
#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include "backend/gpu/array_reader.h"
#include "backend/gpu/dialect.h"
#include "backend/gpu/gpu_backend.h"

namespace kiln::detail::gpu {
namespace {

/// With more vectors than this, decoding the matrix once costs less than decoding it for each.
constexpr std::int64_t most_fused_vectors = 8;

/// A library would give each of a few results to one thread, whose long chain of additions is slow and drifts.
constexpr std::int64_t most_deep_results = 1024;
constexpr std::int64_t least_deep_depth = 4096;

/// CUDA's limit on a grid's last axis, which libraries use for the batch.
constexpr std::int64_t largest_batch = 65535;

/// With fewer multiplications than this in each matrix, a call of the library for each would cost more than its work.
constexpr double least_work_for_a_call = 1 << 24;

/// The libraries count elements in 32 bits.
constexpr std::int64_t most_library_elements = std::numeric_limits<std::int32_t>::max();

// Each thread sums a block of results. Its rows and columns lie far apart, so adjacent threads have adjacent columns.
constexpr std::string_view product_kernel = R"(
  if (THREAD_ID >= count) return;
  const i64 matrix = THREAD_ID / column_step / row_step;
  const i64 row = THREAD_ID / column_step % row_step, column = THREAD_ID % column_step;
#define EACH(i) UNROLLED for (int i = 0; i < BLOCK; ++i)
  i64 a_starts[BLOCK], b_starts[BLOCK];
  T sums[BLOCK][BLOCK];
  EACH(i) {
    a_starts[i] = matrix * a_strides[0] + MIN(row + i * row_step, rows - 1) * a_strides[1];
    b_starts[i] = matrix * b_strides[0] + MIN(column + i * column_step, columns - 1) * b_strides[2];
    EACH(j) sums[i][j] = 0;
  }
  for (i64 k = 0; k < depth; ++k) {
    T left[BLOCK], right[BLOCK];
    EACH(i) { left[i] = a[a_starts[i] + k * a_strides[2]]; right[i] = b[b_starts[i] + k * b_strides[1]]; }
    EACH(i) EACH(j) sums[i][j] = fma(left[i], right[j], sums[i][j]);
  }
  EACH(i) EACH(j) if (row + i * row_step < rows && column + j * column_step < columns) {
    out[(matrix * rows + row + i * row_step) * columns + column + j * column_step] = sums[i][j];
  }
)";

Layout batch_of(const Array& x) { return permuted(x.layout, all_axes(x.layout.rank() - 2)); }

/// Appends a load of `x`, and a cast if that is needed to give `dtype`.
ValueId load_as(BoundProgram& program, const Array& x, DType dtype) {
  const ValueId loaded = program.load(x, plain_dtype(x.dtype));
  return program.dtype() == dtype ? loaded : program.emit({Op::cast, dtype, {loaded}});
}

/// An operand whose matrices lie evenly apart. If it is not of `dtype`, or has to suit the library and does not, that
/// takes a copy.
class EvenOperand {
 public:
  EvenOperand(GpuBackend& backend, const Array& x, DType dtype, bool for_library) : array_(x) {
    if (coalesced(batch_of(x)).rank() > 1 || (for_library && (x.dtype != dtype || !for_gemm()))) {
      BoundProgram copy(x.layout.shape);
      load_as(copy, x, dtype);
      memory_ = backend.allocate(x.layout.count() * element_size(dtype));
      array_ = {memory_.data(), row_major(x.layout.shape), dtype};
      backend.run(copy, array_);
    }
  }

  Extent extent() const { return Extent(array_); }
  std::int64_t matrix_stride() const {
    const Layout batch = coalesced(batch_of(array_));
    return batch.shape[0] == 1 ? 0 : batch.strides[0];
  }
  std::int64_t stride(int axis) const { return array_.layout.strides[axis]; }
  Array viewed(const Shape& shape, const Strides& strides) const {
    return {array_.memory, {shape, strides, array_.layout.offset}, array_.dtype, array_.quantization};
  }

  std::optional<Gemm::Operand> for_gemm() const {
    for (const bool transposed : {false, true}) {
      const int along = transposed ? -2 : -1;
      const int across = transposed ? -1 : -2;
      const std::int64_t length = array_.layout.shape[along];
      const std::int64_t line_stride = array_.layout.shape[across] == 1 ? length : stride(across);
      if ((length == 1 || stride(along) == 1) && line_stride >= length && matrix_stride() >= 0) {
        return Gemm::Operand{first_element(array_), transposed, line_stride, matrix_stride()};
      }
    }
    return std::nullopt;
  }

 private:
  Array array_;
  Memory memory_;
};

void multiply_by_reduction(GpuBackend& backend, const EvenOperand& a, const EvenOperand& b, const Gemm& sizes) {
  // Adjacent threads should read adjacent elements of the larger operand.
  const bool runs_along_depth = sizes.rows <= sizes.columns ? b.stride(-2) == 1 : a.stride(-1) == 1;
  const Shape shape = {sizes.batch, sizes.rows, sizes.depth, sizes.columns};
  std::array factors = {a.viewed(shape, {a.matrix_stride(), a.stride(-2), a.stride(-1), 0}),
                        b.viewed(shape, {b.matrix_stride(), 0, b.stride(-2), b.stride(-1)})};
  ReductionDims dims = {sizes.batch * sizes.rows, sizes.depth, sizes.columns};
  if (runs_along_depth) {
    for (Array& factor : factors) factor.layout = permuted(factor.layout, {0, 1, 3, 2});
    dims = {dims.outer * dims.inner, dims.length, 1};
  }
  BoundProgram program(factors[0].layout.shape);
  const ValueId left = load_as(program, factors[0], sizes.dtype);
  const ValueId right = load_as(program, factors[1], sizes.dtype);
  program.emit({Op::multiply, sizes.dtype, {left, right}});
  backend.reduce(ReduceOp::sum, program, dims, sizes.out);
}

void multiply_by_kernel(GpuBackend& backend, const Gemm& gemm) {
  constexpr std::int64_t block = 4;
  const auto strides_of = [](const Gemm::Operand& x) {
    return std::array{x.matrix_stride, x.transposed ? 1 : x.line_stride, x.transposed ? x.line_stride : 1};
  };
  const std::int64_t row_step = ceil_div(gemm.rows, block);
  const std::int64_t column_step = ceil_div(gemm.columns, block);
  const std::int64_t count = gemm.batch * row_step * column_step;
  Launch launch(backend);
  launch.define("T", type_name(gemm.dtype)).define("BLOCK", block).pointer("T", "out", gemm.out);
  launch.pointer("T", "a", gemm.a.first).integers("a_strides", strides_of(gemm.a));
  launch.pointer("T", "b", gemm.b.first).integers("b_strides", strides_of(gemm.b));
  launch.integer("rows", gemm.rows).integer("columns", gemm.columns).integer("depth", gemm.depth);
  launch.integer("row_step", row_step).integer("column_step", column_step);
  launch.integer("count", count).run(count, product_kernel);
}

bool suits_library(Driver& driver, const Gemm& gemm, std::initializer_list<Extent> operands) {
  const double work = static_cast<double>(gemm.rows * gemm.columns) * static_cast<double>(gemm.depth);
  if (gemm.batch > 1 && !driver.multiplies_batches() && work < least_work_for_a_call) return false;
  // A small view may still lie far into its buffer, or be spread over it.
  return std::ranges::all_of(operands, [&](const Extent& x) {
    return (driver.buffer_of(x.begin).offset + (x.end - x.begin)) / element_size(gemm.dtype) <= most_library_elements;
  });
}

void multiply_by_library(Driver& driver, Gemm gemm) {
  const std::int64_t size = element_size(gemm.dtype);
  for (std::int64_t left = gemm.batch; left > 0; left -= gemm.batch) {
    gemm.batch = std::min(left, driver.multiplies_batches() ? largest_batch : 1);
    driver.multiply(gemm);
    for (Gemm::Operand* x : {&gemm.a, &gemm.b}) x->first += gemm.batch * x->matrix_stride * size;
    gemm.out += gemm.batch * gemm.rows * gemm.columns * size;
  }
}

}  // namespace

void GpuBackend::matmul(const Array& a, const Array& b, Precision precision, const BoundProgram* epilogue,
                        std::byte* out) {
  Gemm gemm = {.dtype = arithmetic_dtype(a.dtype),
               .precision = precision,
               .batch = batch_of(a).count(),
               .rows = a.layout.shape[-2],
               .columns = b.layout.shape.back(),
               .depth = a.layout.shape.back(),
               .a = {},
               .b = {},
               .out = out};
  const std::int64_t results = gemm.batch * gemm.rows * gemm.columns;
  const bool is_huge =
      std::max({a.layout.distinct_count(), b.layout.distinct_count(), results}) > most_library_elements;
  const bool is_deep = gemm.depth >= least_deep_depth && gemm.rows * gemm.columns <= most_deep_results;
  const bool is_fused = kind_of(gemm.dtype) == Int || is_huge || is_deep ||
                        (b.dtype != gemm.dtype && gemm.rows <= most_fused_vectors) ||
                        (a.dtype != gemm.dtype && gemm.columns <= most_fused_vectors);
  const EvenOperand left(*this, a, gemm.dtype, !is_fused);
  const EvenOperand right(*this, b, gemm.dtype, !is_fused);
  if (is_fused) {
    multiply_by_reduction(*this, left, right, gemm);
  } else {
    gemm.a = left.for_gemm().value_or(gemm.a);
    gemm.b = right.for_gemm().value_or(gemm.b);
    const Extent product(out, results, gemm.dtype);
    if (suits_library(driver(), gemm, {left.extent(), right.extent(), product})) {
      multiply_by_library(driver(), gemm);
    } else {
      multiply_by_kernel(*this, gemm);
    }
    index_checks_.propagate({left.extent(), right.extent()}, product);
  }
  run_epilogue(epilogue, out);
}

}  // namespace kiln::detail::gpu
