// The inner loop of integer GEMM, in plain loops that the compiler vectorizes for each target.
#include "backend/cpu/matmul/integer_kernels.h"

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/matmul/integer_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

template <int Rows, class T>
HWY_INLINE void add_integer_rows(const T* factors, std::int64_t factor_stride, const T* b, std::int64_t b_stride,
                                 std::int64_t columns, T* sums) {
  T held[Rows];
  for (int row = 0; row < Rows; ++row) held[row] = factors[row * factor_stride];
  KILN_INDEPENDENT
  for (std::int64_t i = 0; i < columns; ++i) {
    T sum = sums[i];
    KILN_UNROLLED
    for (int row = 0; row < Rows; ++row) sum += held[row] * b[row * b_stride + i];
    sums[i] = sum;
  }
}

template <class T>
void add_all_rows(const void* factors, std::int64_t factor_stride, const void* b, std::int64_t b_stride,
                  std::int64_t depth, std::int64_t columns, void* sums) {
  constexpr int together = 8;
  for (std::int64_t k = 0; k < depth;) {
    const T* some = static_cast<const T*>(factors) + k * factor_stride;
    const T* rows = static_cast<const T*>(b) + k * b_stride;
    if (k + together <= depth) {
      add_integer_rows<together>(some, factor_stride, rows, b_stride, columns, static_cast<T*>(sums));
      k += together;
    } else {
      add_integer_rows<1>(some, factor_stride, rows, b_stride, columns, static_cast<T*>(sums));
      ++k;
    }
  }
}

AddRowsKernel choose_add_rows_kernel(std::int64_t element_size) {
  return element_size == 4 ? add_all_rows<std::uint32_t> : add_all_rows<std::uint64_t>;
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_add_rows_kernel);

AddRowsKernel add_rows_kernel(std::int64_t element_size) {
  return HWY_DYNAMIC_DISPATCH(choose_add_rows_kernel)(element_size);
}

}  // namespace kiln::detail::cpu
#endif
