// The loops of the Fourier transform that multiply entry by entry, and the table of all its loops.
#include "backend/cpu/fft/fft_kernels.h"

#include <cstdint>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/fft/fft_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/fft/butterflies-inl.h"
#include "backend/cpu/fft/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// Adding zero keeps a conjugation from turning 0 into -0.
template <class T>
HWY_INLINE Entry<T> scaled_entry(const T* from, T real, T imaginary) {
  const Entry<T> x = Entry<T>::at(from);
  return {hn::Mul(x.re, splat(real)), hn::MulAdd(x.im, splat(imaginary), splat(T{0}))};
}

template <class T>
void scale_panel(T* panel, std::int64_t length, PartFactors<T> factors) {
  for (std::int64_t j = 0; j < length; ++j, panel += Entry<T>::size) {
    scaled_entry(panel, factors.real, factors.imaginary).write(panel);
  }
}

template <class T>
void twiddle_and_transpose(T* panel, const T* twiddles, std::int64_t length, T* to, std::int64_t stride) {
  constexpr std::int64_t size = Entry<T>::size;
  for (std::int64_t j = 0; j < length; j += lanes<T>) {
    // Both parts would not fit in the registers, so the imaginary ones wait in the panel.
    Vector<T> square[lanes<T>];
    KILN_UNROLLED
    for (std::int64_t i = 0; i < lanes<T>; ++i) {
      const Entry<T> product = Entry<T>::at(panel + i * size) * Entry<T>::at(twiddles + i * size);
      square[i] = product.re;
      store<T>(product.im, panel + i * size + lanes<T>);
    }
    transpose_vectors<T>(square);
    KILN_UNROLLED
    for (std::int64_t i = 0; i < lanes<T>; ++i) store<T>(square[i], to + i * size);
    KILN_UNROLLED
    for (std::int64_t i = 0; i < lanes<T>; ++i) square[i] = load(panel + i * size + lanes<T>);
    transpose_vectors<T>(square);
    KILN_UNROLLED
    for (std::int64_t i = 0; i < lanes<T>; ++i) store<T>(square[i], to + i * size + lanes<T>);
    panel += lanes<T> * size;
    twiddles += lanes<T> * size;
    to += stride;
  }
}

template <class T>
void separate_pair(const T* panel, std::int64_t length, T* of_a, T* of_b) {
  constexpr std::int64_t size = Entry<T>::size;
  for (std::int64_t k = 0; 2 * k < length; ++k) {
    const Entry<T> low = Entry<T>::at(panel + k * size).times(0.5);
    const Entry<T> high = Entry<T>::at(panel + (k == 0 ? 0 : length - k) * size).times(0.5);
    Entry<T>{hn::Add(low.re, high.re), hn::Sub(low.im, high.im)}.write(of_a + k * size);
    Entry<T>{hn::Add(low.im, high.im), hn::Sub(high.re, low.re)}.write(of_b + k * size);
  }
}

template <class T>
void untangle_panel(T* panel, const T* twiddles, std::int64_t half, PartFactors<T> factors) {
  for (std::int64_t k = 0; 2 * k <= half; ++k) {
    T* low = panel + k * Entry<T>::size;
    T* high = panel + (half - k) * Entry<T>::size;
    const Entry<T> a = scaled_entry(low, factors.real, factors.imaginary);
    const Entry<T> b = scaled_entry(high, factors.real, -factors.imaginary);
    const Entry<T> sum = a + b;
    const Entry<T> turned = (a - b) * Entry<T>::repeating(twiddles + 2 * k);
    (sum + turned).write(low);
    Entry<T>{hn::Sub(sum.re, turned.re), hn::Sub(turned.im, sum.im)}.write(high);
  }
}

#if HWY_TARGET != HWY_SCALAR
/// The complex numbers in a vector that interleaves their parts.
template <class T>
inline constexpr std::int64_t pairs = lanes<T> / 2;

template <class T>
HWY_INLINE Vector<T> alternating(T real, T imaginary) {
  return hn::OddEven(splat(imaginary), splat(real));
}

template <class T>
HWY_INLINE Vector<T> reversed_pairs(Vector<T> x) {
  return hn::Reverse2(Tag<T>(), hn::Reverse(Tag<T>(), x));
}

template <class T>
HWY_INLINE Vector<T> product_of_pairs(Vector<T> x, Vector<T> weight) {
  const Vector<T> sines = hn::Xor(hn::DupOdd(weight), alternating(-T{0}, T{0}));
  return hn::MulAdd(hn::Reverse2(Tag<T>(), x), sines, hn::Mul(x, hn::DupEven(weight)));
}
#endif

template <class T>
void untangle_row(const T* x, const T* twiddles, std::int64_t half, PartFactors<T> factors, std::int64_t begin,
                  std::int64_t end, T* out) {
  std::int64_t k = begin;
#if HWY_TARGET != HWY_SCALAR
  for (; k + pairs<T> <= end; k += pairs<T>) {
    const std::int64_t high = 2 * (half - k - pairs<T> + 1);
    const Vector<T> a = hn::Mul(load(x + 2 * k), alternating(factors.real, factors.imaginary));
    const Vector<T> b = hn::Mul(reversed_pairs<T>(load(x + high)), alternating(factors.real, -factors.imaginary));
    const Vector<T> sum = hn::Add(a, b);
    const Vector<T> turned = product_of_pairs<T>(hn::Sub(a, b), load(twiddles + 2 * k));
    store<T>(hn::Add(sum, turned), out + 2 * k);
    store<T>(reversed_pairs<T>(hn::OddEven(hn::Sub(turned, sum), hn::Sub(sum, turned))), out + high);
  }
#endif
  for (; k < end; ++k) {
    const std::int64_t high = 2 * (half - k);
    const T sum_re = x[2 * k] * factors.real + x[high] * factors.real;
    const T gap_re = x[2 * k] * factors.real - x[high] * factors.real;
    const T sum_im = x[2 * k + 1] * factors.imaginary - x[high + 1] * factors.imaginary;
    const T gap_im = x[2 * k + 1] * factors.imaginary + x[high + 1] * factors.imaginary;
    const T turned_re = gap_re * twiddles[2 * k] - gap_im * twiddles[2 * k + 1];
    const T turned_im = gap_re * twiddles[2 * k + 1] + gap_im * twiddles[2 * k];
    out[2 * k] = sum_re + turned_re;
    out[2 * k + 1] = sum_im + turned_im;
    out[high] = sum_re - turned_re;
    out[high + 1] = turned_im - sum_im;
  }
}

template <class T>
void multiply_row(const T* x, PartFactors<T> before, const T* weights, PartFactors<T> after, std::int64_t count,
                  T* out) {
  std::int64_t k = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; k + pairs<T> <= count; k += pairs<T>) {
    const Vector<T> operand = hn::Mul(load(x + 2 * k), alternating(before.real, before.imaginary));
    const Vector<T> product = product_of_pairs<T>(operand, load(weights + 2 * k));
    store<T>(hn::Mul(product, alternating(after.real, after.imaginary)), out + 2 * k);
  }
#endif
  for (; k < count; ++k) {
    const T re = x[2 * k] * before.real;
    const T im = x[2 * k + 1] * before.imaginary;
    out[2 * k] = (re * weights[2 * k] - im * weights[2 * k + 1]) * after.real;
    out[2 * k + 1] = (re * weights[2 * k + 1] + im * weights[2 * k]) * after.imaginary;
  }
}

template <class T>
constexpr FftKernels<T> kernel_table = {
    .lanes = lanes<T>,
    .transform = transform_panel<T>,
    .scale = scale_panel<T>,
    .load_rows = load_rows<T>,
    .store_rows = store_rows<T>,
    .load_real_columns = load_columns<1, T>,
    .store_real_columns = store_columns<1, T>,
    .load_complex_columns = load_columns<2, T>,
    .store_complex_columns = store_columns<2, T>,
    .twiddle_and_transpose = twiddle_and_transpose<T>,
    .separate_pair = separate_pair<T>,
    .untangle_panel = untangle_panel<T>,
    .untangle_row = untangle_row<T>,
    .multiply = multiply_row<T>,
};

const FftKernels<float>* float_fft_kernels() { return &kernel_table<float>; }
const FftKernels<double>* double_fft_kernels() { return &kernel_table<double>; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(float_fft_kernels);
HWY_EXPORT(double_fft_kernels);

template <>
const FftKernels<float>& fft_kernels() {
  return *HWY_DYNAMIC_DISPATCH(float_fft_kernels)();
}

template <>
const FftKernels<double>& fft_kernels() {
  return *HWY_DYNAMIC_DISPATCH(double_fft_kernels)();
}

}  // namespace kiln::detail::cpu
#endif
