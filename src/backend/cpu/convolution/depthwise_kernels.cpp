// Sums over the taps of a window, and over its positions. They are one loop, with the two tables exchanged.
#include "backend/cpu/convolution/depthwise_kernels.h"

#include <cstddef>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/convolution/depthwise_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/convolution/terms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// Sums restart after this many terms, which limits their rounding error.
constexpr std::size_t longest_sum = 128;

/// For each of `Count` starts, sums the patch at that start plus each of `terms`, times the matching one of `factors`.
template <bool SkipsZeros, std::size_t Count>
HWY_INLINE void sum_terms(const float* patch, const std::int64_t* starts, Offsets terms, const float* factors,
                          Floats (&sums)[Count]) {
  const float* inputs[Count];
  KILN_UNROLLED
  for (std::size_t i = 0; i < Count; ++i) {
    inputs[i] = patch + starts[i];
    sums[i] = splat(0.0F);
  }
  for (const std::int64_t term : terms) {
    const Floats factor = load(factors);
    factors += lanes<float>;
    KILN_UNROLLED
    for (std::size_t i = 0; i < Count; ++i) {
      sums[i] = add_term<SkipsZeros, float>(factor, load(inputs[i] + term), sums[i]);
    }
  }
}

template <bool Accumulates, std::size_t Count>
HWY_INLINE void write_sums(const Floats (&sums)[Count], std::size_t count, float* to) {
  KILN_UNROLLED
  for (std::size_t i = 0; i < Count; ++i, to += lanes<float>) {
    if (!Accumulates || i < count) store<float>(Accumulates ? sums[i] + load(to) : sums[i], to);
  }
}

template <bool Accumulates, std::size_t Count>
HWY_NOINLINE void sum_skipping_zeros(const float* patch, const std::int64_t* starts, std::size_t count, Offsets terms,
                                     const float* factors, float* to) {
  Floats sums[Count];
  sum_terms<true>(patch, starts, terms, factors, sums);
  write_sums<Accumulates>(sums, count, to);
}

/// Computes a sum for each of `starts`, `Count` at a time. An incomplete group repeats its last start.
template <bool Accumulates, std::size_t Count>
HWY_NOINLINE void sum_for_each(const float* patch, Offsets starts, Offsets terms, const float* factors, float* to) {
  for (std::size_t first = 0; first < starts.size(); first += Count, to += Count * lanes<float>) {
    const std::size_t count = starts.size() - first;
    const std::int64_t* group = starts.data() + first;
    std::int64_t repeated[Count];
    if (HWY_UNLIKELY(count < Count)) {
      for (std::size_t i = 0; i < Count; ++i) repeated[i] = group[HWY_MIN(i, count - 1)];
      group = repeated;
    }
    Floats sums[Count];
    sum_terms<false>(patch, group, terms, factors, sums);
    if (HWY_UNLIKELY(has_nan<float>(sums))) {
      sum_skipping_zeros<Accumulates, Count>(patch, group, count, terms, factors, to);
    } else {
      write_sums<Accumulates>(sums, count, to);
    }
  }
}

/// Groups of nine taps waste few on filters of 3x3, 5x5 and 7x7.
void add_sums(const float* patch, Offsets starts, Offsets terms, const float* factors, float* sums) {
  for (std::size_t done = 0; done < terms.size(); done += longest_sum) {
    sum_for_each<true, 9>(patch, starts, terms.subspan(done, HWY_MIN(longest_sum, terms.size() - done)),
                          factors + done * lanes<float>, sums);
  }
}

/// For a window of a few taps, whose weights and offsets stay in registers. Returns whether no sum is NaN.
template <std::size_t Taps>
HWY_NOINLINE bool sum_small_windows(const float* patch, Offsets positions, Offsets taps, const float* weights,
                                    float* to) {
  constexpr std::size_t at_once = 4;
  const float* inputs[Taps];
  Floats factors[Taps];
  KILN_UNROLLED
  for (std::size_t tap = 0; tap < Taps; ++tap) {
    inputs[tap] = patch + taps[tap];
    factors[tap] = load(weights + tap * lanes<float>);
  }
  Floats total[] = {splat(0.0F)};
  const auto sum_group = [&](const std::int64_t* group, float* out) HWY_ATTR {
    Floats sums[at_once];
    KILN_UNROLLED
    for (std::size_t i = 0; i < at_once; ++i) {
      sums[i] = splat(0.0F);
      KILN_UNROLLED
      for (std::size_t tap = 0; tap < Taps; ++tap)
        sums[i] = hn::MulAdd(factors[tap], load(inputs[tap] + group[i]), sums[i]);
    }
    write_sums<false>(sums, at_once, out);
    total[0] = total[0] + total_of<float, at_once>(sums);
  };
  const std::size_t last = positions.size() - at_once;
  for (std::size_t first = 0; first < last; first += at_once) sum_group(&positions[first], to + first * lanes<float>);
  sum_group(&positions[last], to + last * lanes<float>);
  return !has_nan<float>(total);
}

void sum_windows(const float* patch, Offsets positions, Offsets taps, const float* weights, float* sums) {
  if (positions.size() >= 4) {
    if (taps.size() == 1 && sum_small_windows<1>(patch, positions, taps, weights, sums)) return;
    if (taps.size() == 2 && sum_small_windows<2>(patch, positions, taps, weights, sums)) return;
    if (taps.size() == 4 && sum_small_windows<4>(patch, positions, taps, weights, sums)) return;
    if (taps.size() == 9 && sum_small_windows<9>(patch, positions, taps, weights, sums)) return;
  }
  const std::size_t first = HWY_MIN(longest_sum, taps.size());
  sum_for_each<false, windows_at_once>(patch, positions, taps.first(first), weights, sums);
  add_sums(patch, positions, taps.subspan(first), weights + first * lanes<float>, sums);
}

void add_window_gradients(const float* patch, Offsets positions, Offsets taps, const float* outputs, float* sums) {
  add_sums(patch, taps, positions, outputs, sums);
}

DepthwiseKernels choose_depthwise_kernels() { return {sum_windows, add_window_gradients}; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_depthwise_kernels);

DepthwiseKernels depthwise_kernels() { return HWY_DYNAMIC_DISPATCH(choose_depthwise_kernels)(); }

}  // namespace kiln::detail::cpu
#endif
