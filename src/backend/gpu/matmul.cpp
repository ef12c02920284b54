// Matrix products. Those of floats go to the driver's library. Integers, a few long sums, and a few vectors times a
// matrix that is quantized or narrow, are a reduction into which the multiplications and the decoding are fused.
#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include "backend/gpu/array_reader.h"
#include "backend/gpu/gpu_backend.h"

namespace kiln::detail::gpu {
namespace {

/// With more, decoding the matrix once costs less than decoding it for each.
constexpr std::int64_t most_fused_vectors = 8;

/// A library would give each of a few results to one thread, whose long chain of additions is slow and drifts.
constexpr std::int64_t most_deep_results = 1024;
constexpr std::int64_t least_deep_depth = 4096;

/// CUDA's limit on a grid's last axis, which libraries use for the batch.
constexpr std::int64_t largest_batch = 65535;

Layout batch_of(const Array& x) { return permuted(x.layout, all_axes(x.layout.rank() - 2)); }

/// Adds a load of `x` as `dtype`, and returns the index of that value.
std::uint16_t load_as(Program& program, const Array& x, DType dtype) {
  program.code.push_back({Op::load, plain_dtype(x.dtype), {static_cast<std::uint16_t>(program.inputs.size())}});
  program.inputs.push_back(x);
  const auto last = [&] { return static_cast<std::uint16_t>(program.code.size() - 1); };
  if (program.dtype() != dtype) program.code.push_back({Op::cast, dtype, {last()}});
  return last();
}

/// An operand whose matrices lie evenly apart. If it is not of `dtype`, or has to suit the library and does not, that
/// takes a copy.
class EvenOperand {
 public:
  EvenOperand(GpuBackend& backend, const Array& x, DType dtype, bool for_library) : array_(x) {
    if (coalesced(batch_of(x)).rank() > 1 || (for_library && (x.dtype != dtype || !for_gemm()))) {
      Program copy = {x.layout.shape, {}, {}};
      load_as(copy, x, dtype);
      memory_ = backend.allocate(x.layout.count() * element_size(dtype));
      array_ = {memory_.data(), row_major(x.layout.shape), dtype};
      backend.run(copy, array_);
    }
  }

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
        return Gemm::Operand{first_of(array_), transposed, line_stride, matrix_stride()};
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
  Folding folding = {sizes.batch * sizes.rows, sizes.depth, sizes.columns};
  if (runs_along_depth) {
    for (Array& factor : factors) factor.layout = permuted(factor.layout, {0, 1, 3, 2});
    folding = {folding.outer * folding.inner, folding.length, 1};
  }
  Program program = {factors[0].layout.shape, {}, {}};
  const std::uint16_t left = load_as(program, factors[0], sizes.dtype);
  const std::uint16_t right = load_as(program, factors[1], sizes.dtype);
  program.code.push_back({Op::multiply, sizes.dtype, {left, right}});
  backend.reduce(Fold::sum, program, folding, sizes.out);
}

void multiply_by_library(Driver& driver, Gemm gemm) {
  const std::int64_t size = element_size(gemm.dtype);
  for (std::int64_t left = gemm.batch; left > 0; left -= gemm.batch) {
    gemm.batch = std::min(left, largest_batch);
    driver.multiply(gemm);
    for (Gemm::Operand* x : {&gemm.a, &gemm.b}) x->first += gemm.batch * x->matrix_stride * size;
    gemm.out += gemm.batch * gemm.rows * gemm.columns * size;
  }
}

}  // namespace

void GpuBackend::matmul(const Array& a, const Array& b, const Program* epilogue, std::byte* out) {
  Gemm gemm = {.dtype = arithmetic_dtype(a.dtype),
               .batch = batch_of(a).count(),
               .rows = a.layout.shape[-2],
               .columns = b.layout.shape.back(),
               .depth = a.layout.shape.back(),
               .a = {},
               .b = {},
               .out = out};
  // The libraries count elements in 32 bits.
  const bool is_huge = std::max({a.layout.distinct_count(), b.layout.distinct_count(),
                                 gemm.batch * gemm.rows * gemm.columns}) > std::numeric_limits<std::int32_t>::max();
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
    multiply_by_library(driver(), gemm);
  }
  finish(epilogue, out);
}

}  // namespace kiln::detail::gpu
