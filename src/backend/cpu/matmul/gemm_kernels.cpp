// The GEMM micro-kernel: a tile of C stays in registers, and gains one outer product for each index of depth.
#include "backend/cpu/matmul/gemm_kernels.h"

#include <type_traits>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/matmul/gemm_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/bf16_dot-inl.h"
#include "backend/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// Six rows of four vectors fill 24 of 32 registers, and six rows of two fill 12 of 16. That leaves room for one row of
/// B and one element of A, and keeps both FMA units busy with fewer than one load for each FMA.
constexpr int panel_vectors = vector_registers / 8;

template <class T>
constexpr std::int64_t panel_width = panel_vectors * lanes<T>;

/// How far ahead B is prefetched. The hardware's prefetcher cannot keep up with it from L2, which costs 5% on Skylake.
constexpr std::int64_t prefetch_bytes = 1024;

template <class T>
constexpr bool starts_line(int vector) {
  return vector * lanes<T> * std::int64_t{sizeof(T)} % cache_line == 0;
}

template <class T, int Rows, int Vectors, class Last>
HWY_INLINE void write_tile(Vector<T> (&sums)[Rows][Vectors], T* c, std::int64_t stride, bool accumulate,
                           const T* c_scales, Last last) {
  if (accumulate) {
    KILN_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      const Vector<T> scale = c_scales != nullptr ? load(c_scales + v * lanes<T>) : splat(T{1});
      KILN_UNROLLED
      for (int r = 0; r < Rows; ++r) {
        const T* from = c + r * stride + v * lanes<T>;
        sums[r][v] = hn::MulAdd(v + 1 == Vectors ? last.read(from) : load(from), scale, sums[r][v]);
      }
    }
  }
  KILN_UNROLLED
  for (int r = 0; r < Rows; ++r) {
    KILN_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      T* to = c + r * stride + v * lanes<T>;
      v + 1 == Vectors ? last.write(sums[r][v], to) : store<T>(sums[r][v], to);
    }
  }
}

/// Adds the outer product of the elements of A at `offset` in their `rows`, and the row of B at `b`.
template <class T, class Product, int Rows, int Vectors, bool Streams>
HWY_INLINE void add_to_tile(Vector<T> (&sums)[Rows][Vectors], const T* const (&rows)[Rows], std::int64_t offset,
                            const T* b) {
  Vector<T> b_row[Vectors];
  KILN_UNROLLED
  for (int v = 0; v < Vectors; ++v) {
    b_row[v] = load(b + v * lanes<T>);
    if (Streams && starts_line<T>(v)) prefetch(b, prefetch_bytes / std::int64_t{sizeof(T)} + v * lanes<T>);
  }
  KILN_UNROLLED
  for (int r = 0; r < Rows; ++r) {
    const Vector<T> a_element = splat(rows[r][offset]);
    KILN_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = Product::add(sums[r][v], a_element, b_row[v]);
      if constexpr (Streams) keep_in_register(sums[r][v]);
    }
  }
  // GCC would otherwise issue the prefetches of many steps at once.
  if constexpr (Streams) asm volatile("");
}

/// Computes the tile of C at `row` and `column`, from the panel of B at `b`, whose last vector has `last_lanes`
/// columns.
template <class T, class Product, int Rows, int Vectors, bool Streams>
HWY_INLINE void multiply_tile(const GemmArgs<T>& args, const T* b, std::int64_t row, std::int64_t column,
                              std::int64_t last_lanes) {
  const std::int64_t a_depth_stride = Streams ? 1 : args.a_depth_stride;
  const std::int64_t b_depth_stride = Streams ? panel_width<T> : args.b_depth_stride;
  Vector<T> sums[Rows][Vectors];
  const T* rows[Rows];
  KILN_UNROLLED
  for (int r = 0; r < Rows; ++r) {
    rows[r] = args.a + (row + r) * args.a_row_stride;
    KILN_UNROLLED
    for (int v = 0; v < Vectors; ++v) sums[r][v] = splat(T{0});
  }
  T* c = args.c + row * args.c_row_stride + column;
  std::int64_t k = args.depth;
  std::int64_t offset = 0;
  constexpr std::int64_t period = cache_line / std::int64_t{sizeof(T)};
  if constexpr (Streams) {
    for (int done = 0; k >= period; k -= period, ++done, b += period * b_depth_stride) {
      // C is prefetched one row at a time. All rows at once would occupy the fill buffers that B needs.
      if (done < Rows) {
        KILN_UNROLLED
        for (int v = 0; v < Vectors; ++v) {
          if (starts_line<T>(v)) prefetch(c, done * args.c_row_stride + v * lanes<T>);
        }
      }
      args.prefetcher->advance();
      KILN_UNROLLED
      for (std::int64_t i = 0; i < period; ++i) {
        add_to_tile<T, Product, Rows, Vectors, true>(sums, rows, i, b + i * b_depth_stride);
      }
      // GCC would otherwise address the rows through many indices, which take more instructions and registers.
      KILN_UNROLLED
      for (const T*& each : rows) {
        each += period;
        asm("" : "+r"(each));
      }
    }
  } else if constexpr (Rows == tile_rows) {
    for (; k >= period; k -= period) {
      args.prefetcher->advance();
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < period; ++i, offset += a_depth_stride, b += b_depth_stride) {
        add_to_tile<T, Product, Rows, Vectors, false>(sums, rows, offset, b);
      }
    }
  }
  for (; k > 0; --k, offset += a_depth_stride, b += b_depth_stride) {
    add_to_tile<T, Product, Rows, Vectors, Streams>(sums, rows, offset, b);
  }

  const T* c_scales = Streams || args.c_scales == nullptr ? nullptr : args.c_scales + column;
  // With AVX-512 a masked store is as fast as a plain one, so one version is enough.
  if (Streams || (HWY_TARGET != HWY_AVX3 && last_lanes == lanes<T>)) {
    write_tile(sums, c, args.c_row_stride, args.accumulate, c_scales, AllLanes<T>());
  } else {
    write_tile(sums, c, args.c_row_stride, args.accumulate, c_scales, FirstLanes<T>{last_lanes});
  }
}

/// Computes `count` tiles of `Rows` rows each, from `row` down, with the panel of B at `column`.
template <class T, class Product, int Rows, int Vectors>
HWY_NOINLINE void multiply_down(const GemmArgs<T>& args, const T* panel, std::int64_t column, std::int64_t last_lanes,
                                std::int64_t row, std::int64_t count) {
  for (; count > 0; --count, row += Rows) {
    multiply_tile<T, Product, Rows, Vectors, false>(args, panel, row, column, last_lanes);
  }
}

/// Computes the first `count` tiles of a strip, whose panels are whole.
template <class T, class Product, int Rows>
HWY_NOINLINE void multiply_across(const GemmArgs<T>& args, std::int64_t count) {
  for (std::int64_t panel = 0; panel < count; ++panel) {
    multiply_tile<T, Product, Rows, panel_vectors, true>(args, args.b + panel * args.b_panel_stride, 0,
                                                         panel * panel_width<T>, lanes<T>);
  }
}

template <class T, class Product, int Rows = tile_rows, int Vectors = panel_vectors>
HWY_INLINE auto multiply_down_for(std::int64_t rows, std::int64_t vectors) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_down_for<T, Product, Rows - 1, Vectors>(rows, vectors);
  }
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_down_for<T, Product, Rows, Vectors - 1>(rows, vectors);
  }
  return &multiply_down<T, Product, Rows, Vectors>;
}

/// Multiplies by the panels from `first` on.
template <class T, class Product>
HWY_NOINLINE void multiply_from_panel(const GemmArgs<T>& args, std::int64_t first) {
  const std::int64_t whole = args.rows / tile_rows;
  const std::int64_t rest = args.rows % tile_rows;
  const T* b = args.b + first * args.b_panel_stride;
  for (std::int64_t column = first * panel_width<T>; column < args.columns;
       column += panel_width<T>, b += args.b_panel_stride) {
    const std::int64_t width = HWY_MIN(panel_width<T>, args.columns - column);
    const std::int64_t vectors = (width + lanes<T> - 1) / lanes<T>;
    const std::int64_t last_lanes = width - (vectors - 1) * lanes<T>;
    if (whole > 0) multiply_down_for<T, Product>(tile_rows, vectors)(args, b, column, last_lanes, 0, whole);
    if (rest > 0) multiply_down_for<T, Product>(rest, vectors)(args, b, column, last_lanes, whole * tile_rows, 1);
  }
}

template <class T, class Product>
void multiply_panels(const GemmArgs<T>& args) {
  multiply_from_panel<T, Product>(args, 0);
}

template <class T, class Product, int Rows = tile_rows>
void multiply_strip(const GemmArgs<T>& args) {
  // Unrolled, the emulation of the bf16 dot product would add half a megabyte to the library.
  if constexpr (Rows < 3 || std::is_same_v<Product, EmulatedPairProduct>) {
    multiply_panels<T, Product>(args);
  } else if (args.rows < Rows) {
    multiply_strip<T, Product, Rows - 1>(args);
  } else {
    multiply_across<T, Product, Rows>(args, args.columns / panel_width<T>);
    multiply_from_panel<T, Product>(args, args.columns / panel_width<T>);
  }
}

template <class T>
void pack_panels(const T* from, std::int64_t depth_stride, std::int64_t depth, std::int64_t columns, T* to,
                 std::int64_t panel_stride) {
  for (std::int64_t k = 0; k < depth; ++k) {
    const T* row = from + k * depth_stride;
    T* panel = to + k * panel_width<T>;
    std::int64_t column = 0;
    for (; column + panel_width<T> <= columns; column += panel_width<T>, panel += panel_stride) {
      KILN_UNROLLED
      for (int v = 0; v < panel_vectors; ++v) store<T>(load(row + column + v * lanes<T>), panel + v * lanes<T>);
    }
    for (; column < columns; column += lanes<T>, panel += lanes<T>) {
      store<T>(load_first(row + column, HWY_MIN(lanes<T>, columns - column)), panel);
    }
  }
}

template <class T, class Product>
constexpr GemmKernels<T> gemm_kernels_of = {lanes<T>, panel_width<T>, multiply_panels<T, Product>,
                                            multiply_strip<T, Product>, pack_panels<T>};

const GemmKernels<float>* f32_gemm_kernels(Bf16Dot dot) {
  return with_product(dot, []<class Product>(Product) { return &gemm_kernels_of<float, Product>; });
}

const GemmKernels<double>* f64_gemm_kernels() { return &gemm_kernels_of<double, PlainProduct>; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(f32_gemm_kernels);
HWY_EXPORT(f64_gemm_kernels);

template <>
const GemmKernels<float>& gemm_kernels(Bf16Dot dot) {
  return *HWY_DYNAMIC_DISPATCH(f32_gemm_kernels)(dot);
}

template <>
const GemmKernels<double>& gemm_kernels(Bf16Dot /*dot*/) {
  return *HWY_DYNAMIC_DISPATCH(f64_gemm_kernels)();
}

}  // namespace kiln::detail::cpu
#endif
