// The dot and axpy forms of GEMV, for matrices of f32, f64, f16 and bf16.
#include "backend/cpu/matmul/gemv_kernels.h"

#include <cstring>
#include <type_traits>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/matmul/gemv_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// The accumulators of this many vectors, for four rows of the matrix, fill half of the registers.
constexpr int vectors_at_once = vector_registers / 8;

/// How many elements ahead to prefetch. The address lies further along the same row or, near the end of the row, in a
/// later group of rows.
template <class Stored>
class Lead {
 public:
  HWY_INLINE Lead(std::int64_t stride, std::int64_t length) : turn_(length - ahead) {
    const std::int64_t groups = 2 * length >= ahead ? 1 : (4 * length >= ahead ? 2 : (8 * length >= ahead ? 4 : 8));
    beyond_ = groups * rows_side_by_side * stride - HWY_MAX(turn_, 0);
  }

  HWY_INLINE std::int64_t at(std::int64_t position) const { return position < turn_ ? ahead : beyond_; }

 private:
  static constexpr std::int64_t ahead = 2048 / sizeof(Stored);

  std::int64_t turn_;
  std::int64_t beyond_;
};

template <class T, class Stored>
HWY_INLINE Vector<T> load_stored(const Stored* from) {
  if constexpr (std::is_same_v<Stored, T>) {
    return load(from);
  } else if constexpr (std::is_same_v<Stored, hwy::float16_t>) {
    return hn::PromoteTo(Tag<T>(), hn::LoadU(hn::Rebind<Stored, Tag<T>>(), from));
  } else {
    const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, Tag<T>>(), reinterpret_cast<const std::uint16_t*>(from));
    return hn::BitCast(Tag<T>(), hn::ShiftLeft<16>(hn::PromoteTo(Tag<std::uint32_t>(), bits)));
  }
}

template <class T, class Stored>
HWY_INLINE Vector<T> load_first_stored(const Stored* from, std::int64_t count) {
  if constexpr (std::is_same_v<Stored, T>) {
    return load_first(from, count);
  } else {
    Stored padded[lanes<T>] = {};
    std::memcpy(padded, from, static_cast<std::size_t>(count) * sizeof(Stored));
    return load_stored<T>(padded);
  }
}

template <class T, class Stored, int Count, int Lines>
HWY_INLINE void dot_some_lines(const VectorProducts<T>& job, const Stored* matrix, T* out) {
  const std::int64_t stride = job.matrix_stride;
  const Lead<Stored> lead(stride, job.depth);
  Vector<T> sums[Count][Lines];
  KILN_UNROLLED
  for (int i = 0; i < Count * Lines; ++i) sums[i / Lines][i % Lines] = splat(T{0});
  const auto add = [&](const auto& read_vector, const auto& read_line) HWY_ATTR {
    Vector<T> shared[Count];
    KILN_UNROLLED
    for (int v = 0; v < Count; ++v) shared[v] = read_vector(job.vectors + v * job.vector_stride);
    KILN_UNROLLED
    for (int line = 0; line < Lines; ++line) {
      const Vector<T> part = read_line(matrix + line * stride);
      KILN_UNROLLED
      for (int v = 0; v < Count; ++v) sums[v][line] = hn::MulAdd(shared[v], part, sums[v][line]);
    }
  };
  std::int64_t k = 0;
  for (; k + lanes<T> <= job.depth; k += lanes<T>) {
    add([&](const T* vector) HWY_ATTR { return load(vector + k); },
        [&](const Stored* line) HWY_ATTR {
          prefetch(line, k + lead.at(k));
          return load_stored<T>(line + k);
        });
  }
  if (k < job.depth) {
    add([&](const T* vector) HWY_ATTR { return load_first(vector + k, job.depth - k); },
        [&](const Stored* line) HWY_ATTR { return load_first_stored<T>(line + k, job.depth - k); });
  }
  KILN_UNROLLED
  for (int i = 0; i < Count * Lines; ++i) {
    out[i / Lines * job.sum_stride + i % Lines] += hn::GetLane(hn::SumOfLanes(Tag<T>(), sums[i / Lines][i % Lines]));
  }
}

template <class T, class Stored, int Count, int Rows>
HWY_INLINE void add_some_rows(const VectorProducts<T>& job, const Stored* matrix, const T* factors) {
  const std::int64_t stride = job.matrix_stride;
  const std::int64_t lines = job.lines;
  const std::int64_t sum_stride = job.sum_stride;
  const Lead<Stored> lead(stride, lines);
  T* const sums = job.sums;
  Vector<T> weights[Count][Rows];
  KILN_UNROLLED
  for (int i = 0; i < Count * Rows; ++i) {
    weights[i / Rows][i % Rows] = splat(factors[i / Rows * job.vector_stride + i % Rows]);
  }
  const auto add = [&](std::int64_t line, const auto& read) HWY_ATTR {
    Vector<T> parts[Rows];
    KILN_UNROLLED
    for (int row = 0; row < Rows; ++row) parts[row] = read(matrix + row * stride + line);
    KILN_UNROLLED
    for (int v = 0; v < Count; ++v) {
      Vector<T> sum = load(sums + v * sum_stride + line);
      KILN_UNROLLED
      for (int row = 0; row < Rows; ++row) sum = hn::MulAdd(weights[v][row], parts[row], sum);
      store<T>(sum, sums + v * sum_stride + line);
    }
  };
  std::int64_t line = 0;
  for (; line + lanes<T> <= lines; line += lanes<T>) {
    add(line, [&](const Stored* from) HWY_ATTR {
      prefetch(from, lead.at(line));
      return load_stored<T>(from);
    });
  }
  if (line < lines) add(line, [&](const Stored* from) HWY_ATTR { return load_first_stored<T>(from, lines - line); });
}

/// Multiplies `Rows` contiguous rows of the matrix, starting at `row`, by all of the vectors, `Count` at a time.
template <class T, class Stored, bool Along, int Rows, int Count = vectors_at_once>
HWY_FLATTEN void multiply_stored_rows(VectorProducts<T> job, std::int64_t row) {
  const Stored* matrix = static_cast<const Stored*>(job.matrix) + row * job.matrix_stride;
  for (; job.count >= Count; job.count -= Count) {
    if constexpr (Along) {
      dot_some_lines<T, Stored, Count, Rows>(job, matrix, job.sums + row);
    } else {
      add_some_rows<T, Stored, Count, Rows>(job, matrix, job.vectors + row);
    }
    job.vectors += Count * job.vector_stride;
    job.sums += Count * job.sum_stride;
  }
  if constexpr (Count > 1) {
    if (job.count > 0) multiply_stored_rows<T, Stored, Along, Rows, Count / 2>(job, row);
  }
}

template <class T, class Stored, bool Along>
void multiply_vectors(const VectorProducts<T>& job) {
  const std::int64_t rows = Along ? job.lines : job.depth;
  std::int64_t row = 0;
  for (; row + rows_side_by_side <= rows; row += rows_side_by_side) {
    multiply_stored_rows<T, Stored, Along, rows_side_by_side>(job, row);
  }
  for (; row < rows; ++row) multiply_stored_rows<T, Stored, Along, 1, 1>(job, row);
}

template <class T, class Stored>
constexpr VectorKernels<T> vector_kernels_of = {multiply_vectors<T, Stored, true>, multiply_vectors<T, Stored, false>};

VectorKernels<float> f32_vector_kernels(DType dtype) {
  // Without an instruction for it, Highway 1.0 converts f16's infinities and NaNs to finite numbers.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON
  if (dtype == DType::f16) return vector_kernels_of<float, hwy::float16_t>;
  if (dtype == DType::bf16) return vector_kernels_of<float, hwy::bfloat16_t>;
#endif
  return dtype == DType::f32 ? vector_kernels_of<float, float> : VectorKernels<float>{};
}

VectorKernels<double> f64_vector_kernels() { return vector_kernels_of<double, double>; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(f32_vector_kernels);
HWY_EXPORT(f64_vector_kernels);

template <>
VectorKernels<float> vector_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(f32_vector_kernels)(dtype);
}

template <>
VectorKernels<double> vector_kernels(DType /*dtype*/) {
  return HWY_DYNAMIC_DISPATCH(f64_vector_kernels)();
}

}  // namespace kiln::detail::cpu
#endif
