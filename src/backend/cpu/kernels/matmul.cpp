// The inner loops of matrix multiplication.
#include <cstdint>

#include "backend/cpu/kernels/highway_config.h"
#include "backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/matmul.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// Six rows of four vectors fill 24 of 32 registers, and of two 12 of 16. That leaves room for one row of B and one
/// element of A, and keeps both FMA units busy with fewer than one load for each.
constexpr int panel_vectors = vector_registers / 8;

template <class T>
constexpr std::int64_t panel_width = panel_vectors * lanes<T>;

/// B streams from L2 faster than the hardware's own prefetcher brings it, which costs a twentieth on Skylake.
constexpr std::int64_t prefetch_bytes = 1024;

template <class T>
constexpr bool starts_line(int vector) {
  return vector * lanes<T> * std::int64_t{sizeof(T)} % cache_line == 0;
}

/// One panel of a strip, of which the last vector has `last_lanes` columns.
template <class T, int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const Strip<T>& strip, const T* b, T* c, std::int64_t last_lanes) {
  const std::int64_t c_stride = strip.c_row_stride;
  Vector<T> sums[Rows][Vectors];
  KILN_UNROLLED
  for (int r = 0; r < Rows; ++r) {
    KILN_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = splat(T{0});
      if (starts_line<T>(v)) prefetch(c, r * c_stride + v * lanes<T>);
    }
  }

  const T* a = strip.a;
  const std::int64_t a_row_stride = strip.a_row_stride;
  const std::int64_t a_depth_stride = strip.a_depth_stride;
  const std::int64_t b_depth_stride = strip.b_depth_stride;
  const std::int64_t ahead = prefetch_bytes / (panel_width<T> * std::int64_t{sizeof(T)}) * b_depth_stride;
#pragma GCC unroll 2
  for (std::int64_t k = strip.depth; k > 0; --k) {
    Vector<T> b_row[Vectors];
    KILN_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      b_row[v] = load(b + v * lanes<T>);
      if (starts_line<T>(v)) prefetch(b, ahead + v * lanes<T>);
    }
    KILN_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      const Vector<T> a_element = splat(a[r * a_row_stride]);
      KILN_UNROLLED
      for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(a_element, b_row[v], sums[r][v]);
    }
    a += a_depth_stride;
    b += b_depth_stride;
  }

  const bool accumulate = strip.accumulate;
  KILN_UNROLLED
  for (int r = 0; r < Rows; ++r) {
    KILN_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      T* to = c + r * c_stride + v * lanes<T>;
      if (v < Vectors - 1 || last_lanes == lanes<T>) {
        store<T>(accumulate ? sums[r][v] + load(to) : sums[r][v], to);
      } else {
        store_first<T>(accumulate ? sums[r][v] + load_first(to, last_lanes) : sums[r][v], to, last_lanes);
      }
    }
  }
}

/// Finds the tile with the strip's rows and with `vectors` vectors.
template <class T, int Rows = strip_rows, int Vectors = panel_vectors>
HWY_INLINE auto tile_for(std::int64_t rows, std::int64_t vectors) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return tile_for<T, Rows - 1, Vectors>(rows, vectors);
  }
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return tile_for<T, Rows, Vectors - 1>(rows, vectors);
  }
  return &multiply_tile<T, Rows, Vectors>;
}

template <class T>
void multiply_strip(const Strip<T>& strip) {
  const T* b = strip.b;
  for (std::int64_t column = 0; column < strip.columns; column += panel_width<T>, b += strip.b_panel_stride) {
    const std::int64_t width = HWY_MIN(panel_width<T>, strip.columns - column);
    const std::int64_t vectors = (width + lanes<T> - 1) / lanes<T>;
    tile_for<T>(strip.rows, vectors)(strip, b, strip.c + column, width - (vectors - 1) * lanes<T>);
  }
}

template <class T>
void pack_panels(const T* from, std::int64_t depth_stride, std::int64_t depth, std::int64_t columns, T* to) {
  for (std::int64_t k = 0; k < depth; ++k) {
    const T* row = from + k * depth_stride;
    T* panel = to + k * panel_width<T>;
    std::int64_t column = 0;
    for (; column + panel_width<T> <= columns; column += panel_width<T>, panel += depth * panel_width<T>) {
      KILN_UNROLLED
      for (int v = 0; v < panel_vectors; ++v) store<T>(load(row + column + v * lanes<T>), panel + v * lanes<T>);
    }
    for (; column < columns; column += lanes<T>, panel += lanes<T>) {
      store<T>(load_first(row + column, HWY_MIN(lanes<T>, columns - column)), panel);
    }
  }
}

/// Several rows share each load of the vector. Sums restart every 256 vectors, to keep chains of roundings short.
template <class T, int Rows>
HWY_INLINE void dot_some_rows(const T* vector, const T* matrix, std::int64_t row_stride, std::int64_t depth, T* out,
                              std::int64_t out_stride) {
  double totals[Rows] = {};
  for (std::int64_t k = 0; k < depth;) {
    const std::int64_t end = HWY_MIN(k + 256 * lanes<T>, depth);
    Vector<T> sums[Rows];
    KILN_UNROLLED
    for (int r = 0; r < Rows; ++r) sums[r] = splat(T{0});
    for (; k + lanes<T> <= end; k += lanes<T>) {
      const Vector<T> shared = load(vector + k);
      KILN_UNROLLED
      for (int r = 0; r < Rows; ++r) sums[r] = hn::MulAdd(shared, load(matrix + r * row_stride + k), sums[r]);
    }
    KILN_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      if (k < end) {
        sums[r] =
            hn::MulAdd(load_first(vector + k, end - k), load_first(matrix + r * row_stride + k, end - k), sums[r]);
      }
      totals[r] += static_cast<double>(hn::GetLane(hn::SumOfLanes(Tag<T>(), sums[r])));
    }
    k = end;
  }
  for (int r = 0; r < Rows; ++r) out[r * out_stride] = static_cast<T>(totals[r]);
}

template <class T>
void dot_rows(const T* vector, const T* matrix, std::int64_t row_stride, std::int64_t rows, std::int64_t depth, T* out,
              std::int64_t out_stride) {
  std::int64_t r = 0;
  for (; r + 4 <= rows; r += 4) {
    dot_some_rows<T, 4>(vector, matrix + r * row_stride, row_stride, depth, out + r * out_stride, out_stride);
  }
  for (; r < rows; ++r) {
    dot_some_rows<T, 1>(vector, matrix + r * row_stride, row_stride, depth, out + r * out_stride, out_stride);
  }
}

template <class T>
constexpr MatmulKernels<T> kernels_of = {lanes<T>, panel_width<T>, multiply_strip<T>, pack_panels<T>, dot_rows<T>};

MatmulKernels<float> f32_matmul_kernels() { return kernels_of<float>; }

MatmulKernels<double> f64_matmul_kernels() { return kernels_of<double>; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(f32_matmul_kernels);
HWY_EXPORT(f64_matmul_kernels);

template <>
MatmulKernels<float> matmul_kernels() {
  return HWY_DYNAMIC_DISPATCH(f32_matmul_kernels)();
}

template <>
MatmulKernels<double> matmul_kernels() {
  return HWY_DYNAMIC_DISPATCH(f64_matmul_kernels)();
}

}  // namespace kiln::detail::cpu
#endif
