// The indirect GEMM micro-kernel, and the loops along rows.
#include "backend/cpu/convolution/direct_kernels.h"

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/convolution/direct_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/convolution/terms-inl.h"
#include "backend/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// As in matmul's micro-kernel, a tile of six rows keeps its sums in three quarters of the registers.
constexpr int panel_vectors = vector_registers / 8;

template <class T>
HWY_INLINE Vector<T> load_up_to(const T* from, std::int64_t count) {
  return count >= lanes<T> ? load(from) : load_first(from, count);
}

template <class T>
HWY_INLINE void store_up_to(Vector<T> vector, T* to, std::int64_t count) {
  if (count >= lanes<T>) {
    store<T>(vector, to);
  } else {
    store_first<T>(vector, to, count);
  }
}

template <class T, class Product>
HWY_NOINLINE void multiply_skipping_zeros(const IndirectGemmArgs<T>& product, std::int64_t first, std::int64_t rows) {
  for (std::int64_t row = first; row < first + rows; ++row) {
    const T* a = product.a + product.rows[row];
    for (std::int64_t column = 0; column < product.columns; column += lanes<T>) {
      Vector<T> sum = splat(T{0});
      const T* b = product.b + column;
      for (const std::int64_t offset : product.depth) {
        sum = add_term<true, T, Product>(splat(a[offset]), load(b), sum);
        if (hn::AllTrue(Tag<T>(), hn::IsNaN(sum))) break;
        b += product.stride;
      }
      T* to = product.c + row * product.stride + column;
      store<T>(product.accumulate ? sum + load(to) : sum, to);
    }
  }
}

/// Without this after its loop, GCC keeps a second copy of a tile that inline assembly sums, and runs out of registers.
template <class Product, class V, int Rows, int Columns>
HWY_INLINE void end_sums(V (&sums)[Rows][Columns]) {
  if constexpr (std::is_same_v<Product, NativePairProduct>) {
    KILN_UNROLLED
    for (auto& row : sums) {
      KILN_UNROLLED
      for (V& sum : row) keep_in_register(sum);
    }
  }
}

/// The micro-kernel. It computes `tiles` tiles of `Rows` rows each, from `row` on.
template <class T, class Product, int Vectors, int Rows>
HWY_NOINLINE void indirect_micro_kernel(const IndirectGemmArgs<T>& product, std::int64_t row, std::int64_t tiles) {
  constexpr std::int64_t line = cache_line / std::int64_t{sizeof(T)};
  const std::int64_t stride = product.stride;
  const auto rows = static_cast<std::int64_t>(product.rows.size());
  const auto depth = static_cast<std::int64_t>(product.depth.size());
  const std::int64_t lines = product.to_prefetch != nullptr ? depth * stride / line : 0;
  const std::int64_t lines_per_row = (lines + rows - 1) / rows;
  for (; tiles > 0; --tiles, row += Rows) {
    T* c = product.c + row * stride;
    const T* a[Rows];
    Vector<T> sums[Rows][Vectors];
    KILN_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      a[r] = product.a + product.rows[row + r];
      KILN_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = splat(T{0});
        if (v * lanes<T> % line == 0) prefetch(c, r * stride + v * lanes<T>);
      }
    }

    const T* b = product.b;
    const auto step = [&](std::int64_t offset) HWY_ATTR {
      Vector<T> b_row[Vectors];
      KILN_UNROLLED
      for (int v = 0; v < Vectors; ++v) b_row[v] = load(b + v * lanes<T>);
      KILN_UNROLLED
      for (int r = 0; r < Rows; ++r) {
        const Vector<T> a_element = splat(a[r][offset]);
        KILN_UNROLLED
        for (int v = 0; v < Vectors; ++v) sums[r][v] = Product::add(sums[r][v], a_element, b_row[v]);
      }
      b += stride;
    };
    const std::int64_t* offset = product.depth.data();
    const std::int64_t first_line = HWY_MIN(row * lines_per_row, lines);
    const T* ahead = product.to_prefetch + first_line * line;
    for (const auto* end = offset + std::min({Rows * lines_per_row, lines - first_line, depth}); offset < end;
         ++offset) {
      __builtin_prefetch(ahead, 0, 2);
      ahead += line;
      step(*offset);
    }
    const std::int64_t* end = product.depth.data() + depth;
#pragma GCC unroll 2
    for (; offset < end; ++offset) step(*offset);

    end_sums<Product>(sums);
    Vector<T> totals[Rows];
    KILN_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      totals[r] = sums[r][0];
      KILN_UNROLLED
      for (int v = 1; v < Vectors; ++v) totals[r] = totals[r] + sums[r][v];
    }
    if (HWY_UNLIKELY(has_nan<T>(totals))) {
      multiply_skipping_zeros<T, Product>(product, row, Rows);
      continue;
    }
    const bool accumulate = product.accumulate;
    KILN_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      KILN_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        T* to = c + r * stride + v * lanes<T>;
        store<T>(accumulate ? sums[r][v] + load(to) : sums[r][v], to);
      }
    }
  }
}

/// Computes the rows from `row` on in tiles of `Rows`, and then the rest with smaller tiles.
template <class T, class Product, int Vectors, int Rows>
HWY_INLINE void multiply_rows(const IndirectGemmArgs<T>& product, std::int64_t row) {
  const std::int64_t left = static_cast<std::int64_t>(product.rows.size()) - row;
  std::int64_t tiles = left / Rows;
  // A few tiles of five rows keep the arithmetic units busy, and one short tile does not.
  if (Rows == 6 && left % 6 != 0 && left >= 5 * (6 - left % 6)) tiles = (left - 5 * (6 - left % 6)) / 6;
  if (tiles > 0) indirect_micro_kernel<T, Product, Vectors, Rows>(product, row, tiles);
  if constexpr (Rows > 1) {
    multiply_rows<T, Product, Vectors, (Rows == 6 ? 5 : (Rows + 1) / 2)>(product, row + tiles * Rows);
  }
}

template <class T, class Product, int Vectors = panel_vectors>
void indirect_gemm(const IndirectGemmArgs<T>& product) {
  if constexpr (Vectors > 1) {
    if (product.columns < Vectors * lanes<T>) return indirect_gemm<T, Product, Vectors - 1>(product);
  }
  // A narrow panel takes more rows, as many as there are general-purpose registers for their pointers. The emulation
  // of the bf16 dot product is long and need not be fast.
  constexpr int rows = std::is_same_v<Product, EmulatedPairProduct> ? 2 : (Vectors == panel_vectors ? 6 : 8);
  multiply_rows<T, Product, Vectors, rows>(product, 0);
}

/// A tile of `multiply_runs` has this many channels and runs, and keeps its sums in three quarters of the registers.
constexpr int tile_channels = 4;
constexpr int tile_runs = vector_registers * 3 / 16;

template <class T, class Product>
HWY_NOINLINE void multiply_runs_skipping_zeros(const RunProductArgs<T>& product, std::int64_t channel,
                                               std::size_t first, std::size_t runs) {
  for (std::int64_t c = channel; c < HWY_MIN(channel + tile_channels, product.channels); ++c) {
    for (const OutputRun& run : product.runs.subspan(first, runs)) {
      Vector<T> sum = splat(T{0});
      for (std::size_t tap = 0; tap < product.taps.size(); ++tap) {
        sum = add_term<true, T, Product>(load(product.patch + run.in_patch + product.taps[tap]),
                                         splat(product.panel[tap * product.panel_stride + c]), sum);
      }
      store_up_to<T>(sum, product.out + c * product.out_stride + run.in_output, run.count);
    }
  }
}

/// Computes four channels for the runs from `first` on, `Runs` at a time, and then the rest with smaller tiles.
template <class T, class Product, int Runs>
HWY_NOINLINE void multiply_run_tiles(const RunProductArgs<T>& product, std::int64_t channel, std::size_t first) {
  const std::int64_t panel_stride = product.panel_stride;
  const std::int64_t out_stride = product.out_stride;
  const std::int64_t channels = product.channels - channel;
  T* out = product.out + channel * out_stride;
  for (; first + Runs <= product.runs.size(); first += Runs) {
    const OutputRun* runs = product.runs.data() + first;
    const T* inputs[Runs];
    Vector<T> sums[tile_channels][Runs];
    KILN_UNROLLED
    for (int r = 0; r < Runs; ++r) {
      inputs[r] = product.patch + runs[r].in_patch;
      KILN_UNROLLED
      for (int c = 0; c < tile_channels; ++c) {
        sums[c][r] = splat(T{0});
        if (r % 2 == 0 || lanes<T> * sizeof(T) == cache_line) {
          prefetch_to_l2(out, (tile_channels + c) * out_stride + runs[r].in_output);
        }
      }
    }
    const T* weights = product.panel + channel;
#pragma GCC unroll 2
    for (const std::int64_t tap : product.taps) {
      Vector<T> elements[Runs];
      KILN_UNROLLED
      for (int r = 0; r < Runs; ++r) elements[r] = load(inputs[r] + tap);
      KILN_UNROLLED
      for (int c = 0; c < tile_channels; ++c) {
        const Vector<T> weight = splat(weights[c]);
        KILN_UNROLLED
        for (int r = 0; r < Runs; ++r) sums[c][r] = Product::add(sums[c][r], elements[r], weight);
      }
      weights += panel_stride;
    }
    end_sums<Product>(sums);
    Vector<T> totals[Runs];
    KILN_UNROLLED
    for (int r = 0; r < Runs; ++r) totals[r] = (sums[0][r] + sums[1][r]) + (sums[2][r] + sums[3][r]);
    if (HWY_UNLIKELY(has_nan<T>(totals))) {
      multiply_runs_skipping_zeros<T, Product>(product, channel, first, Runs);
      continue;
    }
    KILN_UNROLLED
    for (int r = 0; r < Runs; ++r) {
      const OutputRun run = runs[r];
      KILN_UNROLLED
      for (int c = 0; c < tile_channels; ++c) {
        if (c < channels) store_up_to<T>(sums[c][r], out + c * out_stride + run.in_output, run.count);
      }
    }
  }
  if constexpr (Runs > 1) {
    if (first < product.runs.size()) multiply_run_tiles<T, Product, (Runs + 1) / 2>(product, channel, first);
  }
}

template <class T, class Product>
void multiply_runs(const RunProductArgs<T>& product) {
  constexpr int runs = std::is_same_v<Product, EmulatedPairProduct> ? 1 : tile_runs;
  for (std::int64_t channel = 0; channel < product.channels; channel += tile_channels) {
    multiply_run_tiles<T, Product, runs>(product, channel, 0);
  }
}

/// This many runs share the loads of each tap's offset and weight. An incomplete group repeats its last run.
constexpr std::size_t runs_at_once = 4;

template <bool SkipsZeros, class T>
HWY_INLINE void sum_over_taps(const T* const (&inputs)[runs_at_once], Offsets taps, const T* weights,
                              Vector<T> (&sums)[runs_at_once]) {
  KILN_UNROLLED
  for (Vector<T>& sum : sums) sum = splat(T{0});
  // The sums restart every 128 taps, which limits their rounding error.
  for (std::size_t tap = 0; tap < taps.size();) {
    Vector<T> parts[runs_at_once];
    KILN_UNROLLED
    for (Vector<T>& part : parts) part = splat(T{0});
    for (const std::size_t end = HWY_MIN(tap + 128, taps.size()); tap < end; ++tap) {
      const Vector<T> weight = splat(weights[tap]);
      KILN_UNROLLED
      for (std::size_t r = 0; r < runs_at_once; ++r) {
        parts[r] = add_term<SkipsZeros, T>(weight, load(inputs[r] + taps[tap]), parts[r]);
      }
    }
    KILN_UNROLLED
    for (std::size_t r = 0; r < runs_at_once; ++r) sums[r] = sums[r] + parts[r];
  }
}

template <class T>
void convolve_runs(const T* patch, std::span<const OutputRun> runs, Offsets taps, const T* weights, T* out) {
  for (std::size_t first = 0; first < runs.size(); first += runs_at_once) {
    const T* inputs[runs_at_once];
    KILN_UNROLLED
    for (std::size_t r = 0; r < runs_at_once; ++r)
      inputs[r] = patch + runs[HWY_MIN(first + r, runs.size() - 1)].in_patch;
    Vector<T> sums[runs_at_once];
    sum_over_taps<false>(inputs, taps, weights, sums);
    if (HWY_UNLIKELY(has_nan<T>(sums))) sum_over_taps<true>(inputs, taps, weights, sums);
    KILN_UNROLLED
    for (std::size_t r = 0; r < runs_at_once; ++r) {
      const OutputRun run = runs[HWY_MIN(first + r, runs.size() - 1)];
      store_up_to<T>(sums[r], out + run.in_output, run.count);
    }
  }
}

/// Groups of five taps waste the fewest on filters of 3x3, 5x5 and 7x7.
constexpr std::size_t taps_at_once = 5;

/// The lanes past the end of a run load zeros as outputs, so whatever the patch holds there adds nothing.
template <bool SkipsZeros, class T>
HWY_INLINE void sum_over_positions(const T* const (&elements)[taps_at_once], std::span<const OutputRun> runs,
                                   const T* outputs, Vector<T> (&totals)[taps_at_once]) {
  KILN_UNROLLED
  for (Vector<T>& total : totals) total = splat(T{0});
  // The sums restart every 128 runs, which limits their rounding error.
  for (std::size_t first = 0; first < runs.size(); first += 128) {
    Vector<T> parts[taps_at_once];
    KILN_UNROLLED
    for (Vector<T>& part : parts) part = splat(T{0});
    for (const OutputRun& run : runs.subspan(first, HWY_MIN(std::size_t{128}, runs.size() - first))) {
      const Vector<T> output = load_up_to(outputs + run.in_output, run.count);
      KILN_UNROLLED
      for (std::size_t t = 0; t < taps_at_once; ++t) {
        parts[t] = add_term<SkipsZeros, T>(output, load(elements[t] + run.in_patch), parts[t]);
      }
    }
    KILN_UNROLLED
    for (std::size_t t = 0; t < taps_at_once; ++t) totals[t] = totals[t] + parts[t];
  }
}

template <class T>
void add_tap_gradients(const T* patch, std::span<const OutputRun> runs, Offsets taps, const T* outputs, T* sums) {
  for (std::size_t first = 0; first < taps.size(); first += taps_at_once) {
    const T* elements[taps_at_once];
    KILN_UNROLLED
    for (std::size_t t = 0; t < taps_at_once; ++t) elements[t] = patch + taps[HWY_MIN(first + t, taps.size() - 1)];
    Vector<T> totals[taps_at_once];
    sum_over_positions<false>(elements, runs, outputs, totals);
    if (HWY_UNLIKELY(has_nan<T>(totals))) sum_over_positions<true>(elements, runs, outputs, totals);
    KILN_UNROLLED
    for (std::size_t t = 0; t < taps_at_once; ++t) {
      if (first + t < taps.size()) sums[first + t] += hn::GetLane(hn::SumOfLanes(Tag<T>(), totals[t]));
    }
  }
}

template <class T, class Product>
DirectKernels<T> direct_kernels_of() {
  DirectKernels<T> kernels = {lanes<T>, panel_vectors * lanes<T>, indirect_gemm<T, Product>,
                              nullptr,  convolve_runs<T>,         add_tap_gradients<T>};
  if constexpr (lanes<T> >= tile_channels) kernels.multiply_runs = multiply_runs<T, Product>;
  return kernels;
}

DirectKernels<float> f32_direct_kernels(Bf16Dot dot) {
  return with_product(dot, []<class Product>(Product) HWY_ATTR { return direct_kernels_of<float, Product>(); });
}

DirectKernels<double> f64_direct_kernels() { return direct_kernels_of<double, PlainProduct>(); }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(f32_direct_kernels);
HWY_EXPORT(f64_direct_kernels);

template <>
DirectKernels<float> direct_kernels(Bf16Dot dot) {
  return HWY_DYNAMIC_DISPATCH(f32_direct_kernels)(dot);
}

template <>
DirectKernels<double> direct_kernels(Bf16Dot /*dot*/) {
  return HWY_DYNAMIC_DISPATCH(f64_direct_kernels)();
}

}  // namespace kiln::detail::cpu
#endif
