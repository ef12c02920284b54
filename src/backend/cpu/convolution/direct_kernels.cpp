// The indirect GEMM micro-kernel, the loops along rows, and the copies that fill a patch.
#include "backend/cpu/convolution/direct_kernels.h"

#include <algorithm>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/convolution/direct_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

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

template <class T>
HWY_INLINE void copy_row(const T* from, std::int64_t stride, std::int64_t count, T* to) {
  if (stride == 1 && count >= lanes<T>) {
    for (std::int64_t i = 0; i + lanes<T> < count; i += lanes<T>) store<T>(load(from + i), to + i);
    store<T>(load(from + count - lanes<T>), to + count - lanes<T>);
  } else if (stride == 1) {
    store_first<T>(load_first(from, count), to, count);
#if HWY_TARGET != HWY_SCALAR
  } else if (stride == 2) {
    for (std::int64_t i = 0; i < count; i += lanes<T>) {
      const std::int64_t readable = 2 * (count - i) - 1;
      const Vector<T> low = load_up_to(from + 2 * i, readable);
      const Vector<T> high = readable > lanes<T> ? load_up_to(from + 2 * i + lanes<T>, readable - lanes<T>) : low;
      store_up_to<T>(hn::ConcatEven(Tag<T>(), high, low), to + i, count - i);
    }
#endif
  } else {
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
  }
}

template <class T>
void copy_rectangles(std::span<const Rectangle> rectangles, const T* from, T* to) {
  for (const Rectangle part : rectangles) {
    for (std::int64_t row = 0; row < part.rows; ++row) {
      copy_row(from + part.from + row * part.from_row_stride, part.from_column_stride, part.columns,
               to + part.to + row * part.to_row_stride);
    }
  }
}

template <class T>
HWY_INLINE void store_spaced(Vector<T> vector, std::int64_t count, T* to, std::int64_t stride) {
#if HWY_TARGET != HWY_SCALAR
  if (stride == 2) {
    const hn::RebindToSigned<Tag<T>> indices;
    const auto store_half = [&](std::int64_t first, std::int64_t length) HWY_ATTR {
      const auto doubled = hn::ShiftRight<1>(hn::Iota(indices, static_cast<hn::TFromD<decltype(indices)>>(first)));
      const Vector<T> spaced = hn::TableLookupLanes(vector, hn::IndicesFromVec(Tag<T>(), doubled));
      store_up_to<T>(hn::OddEven(load_up_to(to + first, length), spaced), to + first, length);
    };
    store_half(0, 2 * count - 1);
    if (2 * count > lanes<T>) store_half(lanes<T>, 2 * count - 1 - lanes<T>);
    return;
  }
#endif
  T values[lanes<T>];
  store<T>(vector, values);
  for (std::int64_t i = 0; i < count; ++i) to[i * stride] = values[i];
}

template <class T>
void store_strided(const T* from, std::int64_t count, T* to, std::int64_t stride) {
  for (std::int64_t i = 0; i < count; i += lanes<T>) {
    store_spaced<T>(load_up_to(from + i, count - i), HWY_MIN(lanes<T>, count - i), to + i * stride, stride);
  }
}

template <bool SkipsZeros, class T>
HWY_INLINE Vector<T> add_term(Vector<T> a, Vector<T> b, Vector<T> sum) {
  if constexpr (SkipsZeros) {
    return hn::IfThenElse(hn::Or(a == splat(T{0}), b == splat(T{0})), sum, hn::MulAdd(a, b, sum));
  } else {
    return hn::MulAdd(a, b, sum);
  }
}

/// Whether any of the vectors holds a NaN. It is also true if one lane holds infinities of both signs.
template <class T, std::size_t Count>
HWY_INLINE bool has_nan(const Vector<T> (&vectors)[Count]) {
  Vector<T> total = vectors[0];
  KILN_UNROLLED
  for (std::size_t i = 1; i < Count; ++i) total = total + vectors[i];
  return !hn::AllFalse(Tag<T>(), hn::IsNaN(total));
}

template <class T>
HWY_NOINLINE void multiply_skipping_zeros(const IndirectGemmArgs<T>& product, std::int64_t first, std::int64_t rows) {
  for (std::int64_t row = first; row < first + rows; ++row) {
    const T* a = product.a + product.rows[row];
    for (std::int64_t column = 0; column < product.width; column += lanes<T>) {
      Vector<T> sum = splat(T{0});
      const T* b = product.b + column;
      for (const std::int64_t offset : product.depth) {
        sum = add_term<true, T>(splat(a[offset]), load(b), sum);
        if (hn::AllTrue(Tag<T>(), hn::IsNaN(sum))) break;
        b += product.width;
      }
      T* to = product.c + row * product.width + column;
      store<T>(product.accumulate ? sum + load(to) : sum, to);
    }
  }
}

/// The micro-kernel. It computes the rows from `row` on in tiles of `Rows`, and then the rest with smaller tiles.
template <class T, int Vectors, int Rows>
HWY_NOINLINE void indirect_micro_kernel(const IndirectGemmArgs<T>& product, std::int64_t row) {
  constexpr std::int64_t width = Vectors * lanes<T>;
  const auto rows = static_cast<std::int64_t>(product.rows.size());
  const auto depth = static_cast<std::int64_t>(product.depth.size());
  const auto lines = static_cast<std::int64_t>(product.to_prefetch.size());
  const std::int64_t lines_per_row = (lines + rows - 1) / rows;
  for (; row + Rows <= rows; row += Rows) {
    T* c = product.c + row * width;
    const T* a[Rows];
    Vector<T> sums[Rows][Vectors];
    KILN_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      a[r] = product.a + product.rows[row + r];
      KILN_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = splat(T{0});
        if (v * lanes<T> * std::int64_t{sizeof(T)} % cache_line == 0) prefetch(c, r * width + v * lanes<T>);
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
        for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(a_element, b_row[v], sums[r][v]);
      }
      b += width;
    };
    const std::int64_t* offset = product.depth.data();
    const std::int64_t first_line = HWY_MIN(row * lines_per_row, lines);
    const T* const* line = product.to_prefetch.data() + first_line;
    for (const T* const* end = line + std::min({Rows * lines_per_row, lines - first_line, depth}); line < end; ++line) {
      __builtin_prefetch(*line, 0, 2);
      step(*offset++);
    }
    for (const std::int64_t* end = product.depth.data() + depth; offset < end; ++offset) step(*offset);

    Vector<T> totals[Rows];
    KILN_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      totals[r] = sums[r][0];
      KILN_UNROLLED
      for (int v = 1; v < Vectors; ++v) totals[r] = totals[r] + sums[r][v];
    }
    if (HWY_UNLIKELY(has_nan<T>(totals))) {
      multiply_skipping_zeros(product, row, Rows);
      continue;
    }
    const bool accumulate = product.accumulate;
    KILN_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      KILN_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        T* to = c + r * width + v * lanes<T>;
        store<T>(accumulate ? sums[r][v] + load(to) : sums[r][v], to);
      }
    }
  }
  if constexpr (Rows > 1) {
    if (row < rows) indirect_micro_kernel<T, Vectors, (Rows > 4 ? 4 : Rows / 2)>(product, row);
  }
}

template <class T, int Vectors = panel_vectors>
void indirect_gemm(const IndirectGemmArgs<T>& product) {
  if constexpr (Vectors > 1) {
    if (product.width < Vectors * lanes<T>) return indirect_gemm<T, Vectors - 1>(product);
  }
  // A narrow panel takes more rows, as many as there are general-purpose registers for their pointers.
  indirect_micro_kernel<T, Vectors, (Vectors == panel_vectors ? 6 : 8)>(product, 0);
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
void convolve_runs(const T* patch, std::span<const OutputRun> runs, Offsets taps, const T* weights, T* out,
                   std::int64_t out_stride) {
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
      if (out_stride == 1) {
        store_up_to<T>(sums[r], out + run.in_output, run.count);
      } else if (first + r < runs.size()) {
        store_spaced<T>(sums[r], run.count, out + run.in_output, out_stride);
      }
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
  for (const OutputRun& run : runs) {
    const Vector<T> output = load_up_to(outputs + run.in_output, run.count);
    KILN_UNROLLED
    for (std::size_t t = 0; t < taps_at_once; ++t) {
      totals[t] = add_term<SkipsZeros, T>(output, load(elements[t] + run.in_patch), totals[t]);
    }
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

template <class T>
constexpr DirectKernels<T> direct_kernels_of = {
    lanes<T>,         panel_vectors* lanes<T>, copy_rectangles<T>,  indirect_gemm<T>,
    store_strided<T>, convolve_runs<T>,        add_tap_gradients<T>};

DirectKernels<float> f32_direct_kernels() { return direct_kernels_of<float>; }

DirectKernels<double> f64_direct_kernels() { return direct_kernels_of<double>; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(f32_direct_kernels);
HWY_EXPORT(f64_direct_kernels);

template <>
DirectKernels<float> direct_kernels() {
  return HWY_DYNAMIC_DISPATCH(f32_direct_kernels)();
}

template <>
DirectKernels<double> direct_kernels() {
  return HWY_DYNAMIC_DISPATCH(f64_direct_kernels)();
}

}  // namespace kiln::detail::cpu
#endif
