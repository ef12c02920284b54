/// \file
/// Discrete Fourier transforms of any length, the short-time transform, and windows.
///
/// The names and meanings are those of `torch.fft`. f32 goes with c64 and f64 with c128, and f16 and bf16 are widened
/// to f32. All have gradients. A bad axis throws `IndexError`, and a length below 1 `ValueError`, or `ShapeError` if it
/// comes from the input's shape.
#pragma once

#include <cstdint>
#include <optional>

#include "kiln/detail/named_only.h"
#include "kiln/padding.h"
#include "kiln/tensor.h"

namespace kiln::fft {

/// Which of a transform of length n and its inverse is divided by n.
enum class Norm : std::uint8_t {
  /// The inverse.
  backward,
  /// Each is divided by the square root of n, and so keeps the signal's energy.
  ortho,
  /// The transform.
  forward,
};

/// The optional settings of a transform along one axis.
struct Options {
  detail::NamedOnly named = {};
  /// The length of the signal. The input is cut, or padded with zeros, at its end to suit it. The default is the
  /// input's length, or for `irfft` and `hfft` the even length whose half spectrum the input is.
  std::optional<std::int64_t> size = {};
  std::int64_t axis = -1;
  Norm norm = Norm::backward;
};

/// The optional settings of a transform along several axes. Of a real signal's spectrum, the last of them is halved.
struct AxesOptions {
  detail::NamedOnly named = {};
  /// `Options::size` for each of the axes, where -1 stands for the default.
  Shape sizes = {};
  /// The default is the last two for `fft2` and its like. For `fftn` it is all, or as many of the last as there are
  /// `sizes`.
  Axes axes = {};
  Norm norm = Norm::backward;
};

/// The optional settings of `stft`.
struct StftOptions {
  detail::NamedOnly named = {};
  /// The distance between frames. The default is a quarter of their size.
  std::optional<std::int64_t> hop = {};
  /// A `Float` vector that multiplies each frame. A shorter one is centred among zeros. The default is all ones.
  AnyTensor window = {};
  /// Pads both ends of the signal with half a frame, so that frame `t` is centred on sample `t * hop`.
  bool center = true;
  PadMode pad_mode = PadMode::reflect;
  /// Divides by the square root of the frames' size.
  bool normalized = false;
  /// Keeps only the `size / 2 + 1` frequencies from zero up. That is the default for a real signal.
  std::optional<bool> onesided = {};
};

/// The optional settings of `istft`. All but `length` must be those that `stft` was given.
struct IstftOptions {
  detail::NamedOnly named = {};
  std::optional<std::int64_t> hop = {};
  AnyTensor window = {};
  bool center = true;
  bool normalized = false;
  /// The default follows from the number of frequencies.
  std::optional<bool> onesided = {};
  /// The signal is cut, or padded with zeros, to this length.
  std::optional<std::int64_t> length = {};
};

/// The optional settings of a window.
struct WindowOptions {
  detail::NamedOnly named = {};
  /// A periodic window, for spectra, is the symmetric one of one more point without its last. A symmetric one is for
  /// designing filters, and is what NumPy gives.
  bool periodic = true;
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
};

}  // namespace kiln::fft

namespace kiln::detail {

enum class Fourier : std::uint8_t { fft, ifft, rfft, irfft, hfft, ihfft };

AnyTensor fourier(const char* operation, Fourier transform, const AnyTensor& x, const fft::Options& options);
/// `axis_count` is 2, or `dynamic` for any number.
AnyTensor fourier(const char* operation, Fourier transform, const AnyTensor& x, const fft::AxesOptions& options,
                  int axis_count);
AnyTensor fftshift(const AnyTensor& x, const Axes* axes, bool inverse);
AnyTensor stft(const AnyTensor& signal, std::int64_t size, const fft::StftOptions& options);
AnyTensor istft(const AnyTensor& spectra, std::int64_t size, Kind kind, const fft::IstftOptions& options);

template <Fourier Transform, int Rank, Kind K, class... Settings>
auto typed_fourier(const char* operation, const Tensor<Rank, K>& x, const Settings&... settings) {
  KILN_REQUIRE_RANK(operation, x, 1, max_rank, "a Fourier transform needs a tensor with at least one axis");
  constexpr bool from_real = Transform == Fourier::rfft || Transform == Fourier::ihfft;
  constexpr bool to_real = Transform == Fourier::irfft || Transform == Fourier::hfft;
  const AnyTensor& input = operand_in<(from_real ? kinds::floats : kinds::inexact)>(operation, x);
  return typed<Rank, (to_real ? Float : Complex), K>(fourier(operation, Transform, input, settings...));
}

}  // namespace kiln::detail

namespace kiln::fft {

/// \name Along one axis
/// @{

/// `X[k] = sum(x[j] * exp(-2 pi i j k / n))`, for a `Complex` or `Float` signal.
template <int Rank, Kind K>
[[nodiscard]] auto fft(const Tensor<Rank, K>& x, const Options& options = {}) {
  return detail::typed_fourier<detail::Fourier::fft>("fft", x, options);
}

/// The inverse of `fft`.
template <int Rank, Kind K>
[[nodiscard]] auto ifft(const Tensor<Rank, K>& x, const Options& options = {}) {
  return detail::typed_fourier<detail::Fourier::ifft>("ifft", x, options);
}

/// The first `n / 2 + 1` terms of `fft` for a real signal. The others are their conjugates.
template <int Rank, Kind K>
[[nodiscard]] auto rfft(const Tensor<Rank, K>& x, const Options& options = {}) {
  return detail::typed_fourier<detail::Fourier::rfft>("rfft", x, options);
}

/// The inverse of `rfft`. A signal of odd length needs `.size`. It ignores the imaginary parts that a real signal's
/// spectrum cannot have: that of the first term, and for an even length that of the last.
template <int Rank, Kind K>
[[nodiscard]] auto irfft(const Tensor<Rank, K>& x, const Options& options = {}) {
  return detail::typed_fourier<detail::Fourier::irfft>("irfft", x, options);
}

/// The real spectrum of a signal with Hermitian symmetry, from the first half of that signal.
template <int Rank, Kind K>
[[nodiscard]] auto hfft(const Tensor<Rank, K>& x, const Options& options = {}) {
  return detail::typed_fourier<detail::Fourier::hfft>("hfft", x, options);
}

/// The inverse of `hfft`.
template <int Rank, Kind K>
[[nodiscard]] auto ihfft(const Tensor<Rank, K>& x, const Options& options = {}) {
  return detail::typed_fourier<detail::Fourier::ihfft>("ihfft", x, options);
}

/// @}
/// \name Along two axes
/// @{

template <int Rank, Kind K>
[[nodiscard]] auto fft2(const Tensor<Rank, K>& x, const AxesOptions& options = {}) {
  return detail::typed_fourier<detail::Fourier::fft>("fft2", x, options, 2);
}
template <int Rank, Kind K>
[[nodiscard]] auto ifft2(const Tensor<Rank, K>& x, const AxesOptions& options = {}) {
  return detail::typed_fourier<detail::Fourier::ifft>("ifft2", x, options, 2);
}
template <int Rank, Kind K>
[[nodiscard]] auto rfft2(const Tensor<Rank, K>& x, const AxesOptions& options = {}) {
  return detail::typed_fourier<detail::Fourier::rfft>("rfft2", x, options, 2);
}
template <int Rank, Kind K>
[[nodiscard]] auto irfft2(const Tensor<Rank, K>& x, const AxesOptions& options = {}) {
  return detail::typed_fourier<detail::Fourier::irfft>("irfft2", x, options, 2);
}
template <int Rank, Kind K>
[[nodiscard]] auto hfft2(const Tensor<Rank, K>& x, const AxesOptions& options = {}) {
  return detail::typed_fourier<detail::Fourier::hfft>("hfft2", x, options, 2);
}
template <int Rank, Kind K>
[[nodiscard]] auto ihfft2(const Tensor<Rank, K>& x, const AxesOptions& options = {}) {
  return detail::typed_fourier<detail::Fourier::ihfft>("ihfft2", x, options, 2);
}

/// @}
/// \name Along any number of axes
/// @{

template <int Rank, Kind K>
[[nodiscard]] auto fftn(const Tensor<Rank, K>& x, const AxesOptions& options = {}) {
  return detail::typed_fourier<detail::Fourier::fft>("fftn", x, options, dynamic);
}
template <int Rank, Kind K>
[[nodiscard]] auto ifftn(const Tensor<Rank, K>& x, const AxesOptions& options = {}) {
  return detail::typed_fourier<detail::Fourier::ifft>("ifftn", x, options, dynamic);
}
template <int Rank, Kind K>
[[nodiscard]] auto rfftn(const Tensor<Rank, K>& x, const AxesOptions& options = {}) {
  return detail::typed_fourier<detail::Fourier::rfft>("rfftn", x, options, dynamic);
}
template <int Rank, Kind K>
[[nodiscard]] auto irfftn(const Tensor<Rank, K>& x, const AxesOptions& options = {}) {
  return detail::typed_fourier<detail::Fourier::irfft>("irfftn", x, options, dynamic);
}
template <int Rank, Kind K>
[[nodiscard]] auto hfftn(const Tensor<Rank, K>& x, const AxesOptions& options = {}) {
  return detail::typed_fourier<detail::Fourier::hfft>("hfftn", x, options, dynamic);
}
template <int Rank, Kind K>
[[nodiscard]] auto ihfftn(const Tensor<Rank, K>& x, const AxesOptions& options = {}) {
  return detail::typed_fourier<detail::Fourier::ihfft>("ihfftn", x, options, dynamic);
}

/// @}
/// \name Frequencies
/// @{

/// The frequency of each term of `fft`, in cycles for each unit of the samples' `spacing`: from zero up, and then the
/// negative ones. Throws `ValueError` for a spacing that is zero or not finite.
[[nodiscard]] Tensor<1> fftfreq(detail::Size size, double spacing = 1, const TensorOptions& options = {});
/// The same for the `size / 2 + 1` terms of `rfft`.
[[nodiscard]] Tensor<1> rfftfreq(detail::Size size, double spacing = 1, const TensorOptions& options = {});

/// Rolls all axes, or the given ones, so that the frequency zero is in the middle: `fftshift(x, {-1})`.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> fftshift(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, K>(detail::fftshift(x, nullptr, false));
}
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> fftshift(const Tensor<Rank, K>& x, const Axes& axes) {
  return detail::typed<Rank, K>(detail::fftshift(x, &axes, false));
}

/// The inverse of `fftshift`, from which it differs for odd lengths.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> ifftshift(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, K>(detail::fftshift(x, nullptr, true));
}
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> ifftshift(const Tensor<Rank, K>& x, const Axes& axes) {
  return detail::typed<Rank, K>(detail::fftshift(x, &axes, true));
}

/// @}
/// \name The short-time transform
/// @{

/// The spectra [..., frequencies, frames] of the frames of `size` samples in a signal [..., samples]:
/// `stft(x, 400, {.hop = 160, .window = hann_window(400)})`. Throws `ShapeError` if the signal is too short for one
/// frame or for its reflection, or the window is longer than a frame.
template <int Rank, Kind K>
[[nodiscard]] auto stft(const Tensor<Rank, K>& signal, detail::Size size, const StftOptions& options = {}) {
  KILN_REQUIRE_RANK("stft", signal, 1, max_rank - 1, "stft needs a signal [..., samples] with 1 to 7 axes");
  return detail::typed<detail::changed_rank<Rank, 1>(), Complex, K>(
      detail::stft(detail::operand_in<detail::kinds::inexact>("stft", signal), size, options));
}

/// The inverse of `stft`, which is the least-squares estimate if no signal has these spectra. `istft<Complex>` gives a
/// complex signal. Throws `ValueError` if the windows leave a sample with next to no weight.
template <Kind Result = Float, int Rank, Kind K>
[[nodiscard]] auto istft(const Tensor<Rank, K>& spectra, detail::Size size, const IstftOptions& options = {}) {
  static_assert(Result == Float || Result == Complex, "kiln: istft gives a Float or a Complex signal");
  KILN_REQUIRE_RANK("istft", spectra, 2, max_rank, "istft needs spectra [..., frequencies, frames]");
  return detail::typed<detail::changed_rank<Rank, -1>(), Result, K>(
      detail::istft(detail::operand_in<detail::kinds::complexes>("istft", spectra), size, Result, options));
}

/// @}
/// \name Windows
/// They are computed in f64. A window of one point is 1. Below, `t` runs from 0 to 1 over the symmetric window.
/// @{

/// `0.5 - 0.5 cos(2 pi t)`.
[[nodiscard]] Tensor<1> hann_window(detail::Size size, const WindowOptions& options = {});
/// `0.54 - 0.46 cos(2 pi t)`.
[[nodiscard]] Tensor<1> hamming_window(detail::Size size, const WindowOptions& options = {});
/// `0.42 - 0.5 cos(2 pi t) + 0.08 cos(4 pi t)`.
[[nodiscard]] Tensor<1> blackman_window(detail::Size size, const WindowOptions& options = {});
/// The triangle `1 - |2 t - 1|`.
[[nodiscard]] Tensor<1> bartlett_window(detail::Size size, const WindowOptions& options = {});
/// `I0(beta sqrt(1 - (2 t - 1)^2)) / I0(beta)`. Throws `ValueError` for a `beta` that is negative or not finite.
[[nodiscard]] Tensor<1> kaiser_window(detail::Size size, double beta = 12, const WindowOptions& options = {});

/// @}

}  // namespace kiln::fft
