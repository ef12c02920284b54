// The Fourier transforms and windows against libtorch. Complex numbers pass in and out as pairs of real ones.
#include "kiln/fft.h"

#include "differential/harness.h"
#include "kiln/complex.h"

namespace kiln::differential {
namespace {

at::Tensor aten_pairs(const at::Tensor& z) { return at::view_as_real(z.resolve_conj()); }

at::Tensor aten_stft(const at::Tensor& x, std::int64_t size, const at::Tensor& window, bool center, const char* mode,
                     bool normalized, bool onesided) {
  return aten_pairs(at::stft(x, size, 3, window.size(0), window, center, mode, normalized, onesided, true));
}

const Options fourier_options = {.dtypes = {DType::f32, DType::f64},
                                 .max_n = 700,
                                 .min_n = 2,
                                 .no_specials = "where an infinity becomes NaN depends on the algorithm"};
const Options window_options = {.dtypes = {DType::f32, DType::f64}, .no_gradient = "a window has no input"};

// clang-format off
const Table fft_lines("Fourier", {
  {"complex", {values(3, n), values(3, n)},
   FLOAT(as_real(fft::fft(make_complex(a, b))), as_real(fft::ifft(make_complex(a, b), {.size = 5, .axis = 0}))),
   ATEN(aten_pairs(at::fft_fft(at::complex(a, b))), aten_pairs(at::fft_ifft(at::complex(a, b), 5, 0))), fourier_options},
  {"from_real", {values(n, 6)},
   FLOAT(as_real(fft::rfft(a, {.axis = 0})), as_real(fft::ihfft(a, {.size = 9, .norm = fft::Norm::forward}))),
   ATEN(aten_pairs(at::fft_rfft(a, {}, 0)), aten_pairs(at::fft_ihfft(a, 9, -1, "forward"))), fourier_options},
  {"to_real", {values(3, n), values(3, n)},
   FLOAT(fft::irfft(make_complex(a, b)), fft::hfft(make_complex(a, b), {.size = 7, .norm = fft::Norm::ortho})),
   ATEN(at::fft_irfft(at::complex(a, b)), at::fft_hfft(at::complex(a, b), 7, -1, "ortho")), fourier_options},
  {"several_axes", {values(3, n, 4), values(3, n, 4)},
   FLOAT(as_real(fft::rfftn(a)), as_real(fft::ihfft2(b)), fft::irfft2(make_complex(a, b), {.sizes = {4, 5}, .axes = {2, 0}}), fft::hfftn(make_complex(a, b))),
   ATEN(aten_pairs(at::fft_rfftn(a)), aten_pairs(at::fft_ihfft2(b)), at::fft_irfft2(at::complex(a, b), at::IntArrayRef({4, 5}), {2, 0}), at::fft_hfftn(at::complex(a, b))), fourier_options},
  {"shifts", {values(3, n)}, FLOAT(fft::fftshift(a), fft::ifftshift(a, {0})), ATEN(at::fft_fftshift(a), at::fft_ifftshift(a, 0)), {.exact = true}},
  {"stft", {values(2, n + 12), values(7)},
   FLOAT(as_real(fft::stft(a, 10, {.hop = 3, .window = b})), as_real(fft::stft(a, 7, {.hop = 3, .window = b, .pad_mode = PadMode::constant, .normalized = true, .onesided = false}))),
   ATEN(aten_stft(a, 10, b, true, "reflect", false, true), aten_stft(a, 7, b, true, "constant", true, false)), fourier_options},
  {"istft", {values(2, 5, n), values(2, 5, n), values(7).within(0.5, 1)},
   FLOAT(fft::istft(make_complex(a, b), 8, {.hop = 3, .window = c}), fft::istft(make_complex(a, b), 9, {.hop = 2, .window = c, .normalized = true, .length = 4})),
   ATEN(at::istft(at::complex(a, b), 8, 3, 7, c), at::istft(at::complex(a, b), 9, 2, 7, c, true, true, true, 4)), fourier_options},
  {"windows", {values(n)},
   FLOAT(fft::hann_window(a.size(), {.dtype = a.dtype()}), fft::hamming_window(a.size(), {.periodic = false, .dtype = a.dtype()}), fft::blackman_window(a.size(), {.dtype = a.dtype()}), fft::bartlett_window(a.size(), {.dtype = a.dtype()}), fft::kaiser_window(a.size(), 5, {.dtype = a.dtype()})),
   ATEN(at::hann_window(a.numel(), a.options()), at::hamming_window(a.numel(), false, a.options()), at::blackman_window(a.numel(), a.options()), at::bartlett_window(a.numel(), a.options()), at::kaiser_window(a.numel(), true, 5, a.options())), window_options},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
