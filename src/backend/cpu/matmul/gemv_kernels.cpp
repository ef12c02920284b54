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
class PrefetchDistance {
 public:
  HWY_INLINE PrefetchDistance(std::int64_t stride, std::int64_t length) : turn_(length - ahead) {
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

template <class T, class Stored, int Count, int Outputs>
HWY_INLINE void dot_rows(const GemvArgs<T>& args, const Stored* matrix, T* out) {
  const std::int64_t stride = args.matrix_stride;
  const PrefetchDistance<Stored> distance(stride, args.depth);
  Vector<T> sums[Count][Outputs];
  KILN_UNROLLED
  for (int i = 0; i < Count * Outputs; ++i) sums[i / Outputs][i % Outputs] = splat(T{0});
  const auto add = [&](const auto& read_vector, const auto& read_row) HWY_ATTR {
    Vector<T> shared[Count];
    KILN_UNROLLED
    for (int v = 0; v < Count; ++v) shared[v] = read_vector(args.vectors + v * args.vector_stride);
    KILN_UNROLLED
    for (int output = 0; output < Outputs; ++output) {
      const Vector<T> part = read_row(matrix + output * stride);
      KILN_UNROLLED
      for (int v = 0; v < Count; ++v) sums[v][output] = hn::MulAdd(shared[v], part, sums[v][output]);
    }
  };
  std::int64_t k = 0;
  for (; k + lanes<T> <= args.depth; k += lanes<T>) {
    add([&](const T* vector) HWY_ATTR { return load(vector + k); },
        [&](const Stored* output) HWY_ATTR {
          prefetch(output, k + distance.at(k));
          return load_stored<T>(output + k);
        });
  }
  if (k < args.depth) {
    add([&](const T* vector) HWY_ATTR { return load_first(vector + k, args.depth - k); },
        [&](const Stored* output) HWY_ATTR { return load_first_stored<T>(output + k, args.depth - k); });
  }
  KILN_UNROLLED
  for (int i = 0; i < Count * Outputs; ++i) {
    out[i / Outputs * args.sum_stride + i % Outputs] +=
        hn::GetLane(hn::SumOfLanes(Tag<T>(), sums[i / Outputs][i % Outputs]));
  }
}

template <class T, class Stored, int Count, int Rows>
HWY_INLINE void axpy_rows(const GemvArgs<T>& args, const Stored* matrix, const T* factors) {
  const std::int64_t stride = args.matrix_stride;
  const std::int64_t outputs = args.outputs;
  const std::int64_t sum_stride = args.sum_stride;
  const PrefetchDistance<Stored> distance(stride, outputs);
  T* const sums = args.sums;
  Vector<T> weights[Count][Rows];
  KILN_UNROLLED
  for (int i = 0; i < Count * Rows; ++i) {
    weights[i / Rows][i % Rows] = splat(factors[i / Rows * args.vector_stride + i % Rows]);
  }
  const auto add = [&](std::int64_t output, const auto& read) HWY_ATTR {
    Vector<T> parts[Rows];
    KILN_UNROLLED
    for (int row = 0; row < Rows; ++row) parts[row] = read(matrix + row * stride + output);
    KILN_UNROLLED
    for (int v = 0; v < Count; ++v) {
      Vector<T> sum = load(sums + v * sum_stride + output);
      KILN_UNROLLED
      for (int row = 0; row < Rows; ++row) sum = hn::MulAdd(weights[v][row], parts[row], sum);
      store<T>(sum, sums + v * sum_stride + output);
    }
  };
  std::int64_t output = 0;
  for (; output + lanes<T> <= outputs; output += lanes<T>) {
    add(output, [&](const Stored* from) HWY_ATTR {
      prefetch(from, distance.at(output));
      return load_stored<T>(from);
    });
  }
  if (output < outputs)
    add(output, [&](const Stored* from) HWY_ATTR { return load_first_stored<T>(from, outputs - output); });
}

/// Multiplies `Rows` contiguous rows of the matrix, starting at `row`, by all of the vectors, `Count` at a time.
template <class T, class Stored, bool UsesDot, int Rows, int Count = vectors_at_once>
HWY_FLATTEN void multiply_stored_rows(GemvArgs<T> args, std::int64_t row) {
  const Stored* matrix = static_cast<const Stored*>(args.matrix) + row * args.matrix_stride;
  for (; args.count >= Count; args.count -= Count) {
    if constexpr (UsesDot) {
      dot_rows<T, Stored, Count, Rows>(args, matrix, args.sums + row);
    } else {
      axpy_rows<T, Stored, Count, Rows>(args, matrix, args.vectors + row);
    }
    args.vectors += Count * args.vector_stride;
    args.sums += Count * args.sum_stride;
  }
  if constexpr (Count > 1) {
    if (args.count > 0) multiply_stored_rows<T, Stored, UsesDot, Rows, Count / 2>(args, row);
  }
}

template <class T, class Stored, bool UsesDot>
void gemv_kernel(const GemvArgs<T>& args) {
  const std::int64_t rows = UsesDot ? args.outputs : args.depth;
  std::int64_t row = 0;
  for (; row + rows_side_by_side <= rows; row += rows_side_by_side) {
    multiply_stored_rows<T, Stored, UsesDot, rows_side_by_side>(args, row);
  }
  for (; row < rows; ++row) multiply_stored_rows<T, Stored, UsesDot, 1, 1>(args, row);
}

template <class T, class Stored>
constexpr GemvKernels<T> gemv_kernels_of = {gemv_kernel<T, Stored, true>, gemv_kernel<T, Stored, false>};

GemvKernels<float> f32_gemv_kernels(DType dtype) {
  // Without an instruction for it, Highway 1.0 converts f16's infinities and NaNs to finite numbers.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON
  if (dtype == DType::f16) return gemv_kernels_of<float, hwy::float16_t>;
  if (dtype == DType::bf16) return gemv_kernels_of<float, hwy::bfloat16_t>;
#endif
  return dtype == DType::f32 ? gemv_kernels_of<float, float> : GemvKernels<float>{};
}

GemvKernels<double> f64_gemv_kernels() { return gemv_kernels_of<double, double>; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(f32_gemv_kernels);
HWY_EXPORT(f64_gemv_kernels);

template <>
GemvKernels<float> gemv_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(f32_gemv_kernels)(dtype);
}

template <>
GemvKernels<double> gemv_kernels(DType /*dtype*/) {
  return HWY_DYNAMIC_DISPATCH(f64_gemv_kernels)();
}

}  // namespace kiln::detail::cpu
#endif
