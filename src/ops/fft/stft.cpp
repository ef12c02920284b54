// The short-time Fourier transform and its inverse. They are composed of other operations, and so are their gradients.
#include <algorithm>
#include <cmath>

#include "core/same_device.h"
#include "kiln/fft.h"
#include "kiln/folding.h"
#include "ops/checks.h"
#include "ops/complex/parts.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// `istft` divides each sample by the sum of its squared windows, which must exceed this share of the largest square.
constexpr double least_window_overlap = 1e-11;

std::int64_t checked_hop(const char* operation, std::int64_t size, std::optional<std::int64_t> hop) {
  if (size < 1) fail<ValueError>("{}: size {}: a frame needs at least one sample", operation, size);
  if (hop && *hop < 1) fail<ValueError>("{}: hop {}: it must be at least 1", operation, *hop);
  return hop.value_or(std::max<std::int64_t>(size / 4, 1));
}

/// The weight of each sample of a frame of `x`, in the precision of their product.
AnyTensor frame_window(const char* operation, const AnyTensor& window, std::int64_t size, const AnyTensor& x) {
  const DType least = arithmetic_dtype(real_dtype(x.dtype()));
  if (!window.has_value()) return ones({size}, {.dtype = least, .device = x.device()});
  require_kind(operation, window, kinds::floats, "the window must be a Float tensor");
  if (window.rank() != 1 || window.size() < 1 || window.size() > size) {
    fail<ShapeError>("{}: window {} for frames of {}: it must be a vector of 1 to that many weights", operation,
                     window.shape(), size);
  }
  check_same_device(operation, x.device(), window.device());
  const std::int64_t missing = size - window.size();
  const AnyTensor weights = in_dtype(window, promoted_dtype(operation, least, window.dtype()));
  return detail::pad(weights, {{0, missing / 2, missing - missing / 2}});
}

template <class Function>
AnyTensor on_signal_parts(const AnyTensor& x, Function function) {
  return x.kind() == Complex ? on_each_part(x, function) : function(x);
}

/// Throws unless each sample of `overlap` can be divided by.
void check_window_overlap(const AnyTensor& overlap, const AnyTensor& window, std::int64_t hop) {
  if (overlap.size() == 0) return;
  const NoGrad untracked;
  const auto least = reduce_all(ReduceOp::min, overlap).item<double>();
  if (least > least_window_overlap * reduce_all(ReduceOp::max, square(window)).item<double>()) return;
  fail<ValueError>(
      "istft: frames of {} with hop {}: the squared windows add up to {} at sample {}, so it cannot be recovered; use "
      "a smaller hop, centred frames, or a window without zeros",
      window.size(), hop, least, reduce_all(ReduceOp::argmin, overlap).item<std::int64_t>());
}

}  // namespace

AnyTensor stft(const AnyTensor& signal, std::int64_t size, const fft::StftOptions& options) {
  require_rank("stft", signal, 1, max_rank - 1, "stft needs a signal [..., samples] with 1 to 7 axes");
  const std::int64_t hop = checked_hop("stft", size, options.hop);
  const bool is_real = signal.kind() != Complex;
  if (!is_real && options.onesided.value_or(false)) {
    fail<ValueError>("stft: a {} signal has no one-sided spectrum", signal.dtype());
  }
  const std::int64_t margin = options.center ? size / 2 : 0;
  if (signal.dim(-1) < size - 2 * margin) {
    fail<ShapeError>("stft: {} for frames of {}: the signal is shorter than a frame", signal.shape(), size);
  }
  if (margin > 0 && options.pad_mode == PadMode::reflect && signal.dim(-1) <= margin) {
    fail<ShapeError>("stft: {} for frames of {}: the signal must be longer than half a frame to be reflected",
                     signal.shape(), size);
  }
  const AnyTensor window = frame_window("stft", options.window, size, signal);
  // With the frames along the last axis, the spectra need no transposing.
  const AnyTensor frames = on_signal_parts(signal, [&](const AnyTensor& part) {
    const AnyTensor padded = detail::pad(widened(part), {{-1, margin, margin}}, {.mode = options.pad_mode});
    return padded.unfold(-1, size, hop).transpose() * window.unsqueeze(1);
  });
  return fourier("stft", options.onesided.value_or(is_real) ? Fourier::rfft : Fourier::fft, frames,
                 {.axis = -2, .norm = options.normalized ? fft::Norm::ortho : fft::Norm::backward});
}

AnyTensor istft(const AnyTensor& spectra, std::int64_t size, Kind kind, const fft::IstftOptions& options) {
  require_rank("istft", spectra, 2, max_rank, "istft needs spectra [..., frequencies, frames]");
  const std::int64_t hop = checked_hop("istft", size, options.hop);
  const bool onesided = options.onesided.value_or(spectra.dim(-2) != size);
  const std::int64_t frequencies = onesided ? size / 2 + 1 : size;
  const std::int64_t count = spectra.dim(-1);
  if (spectra.dim(-2) != frequencies || count == 0) {
    fail<ShapeError>("istft: {} for frames of {}: there must be {} frequencies, and at least one frame",
                     spectra.shape(), size, frequencies);
  }
  if (onesided && kind == Complex) fail<ValueError>("istft: one-sided spectra cannot give a Complex signal");
  if (options.length.value_or(0) < 0) fail<ValueError>("istft: length {}: it must not be negative", *options.length);
  const AnyTensor window = frame_window("istft", options.window, size, spectra);

  const AnyTensor overlaps = detail::overlap_add(square(window).expand({count, size}), 0, hop);
  const std::int64_t margin = options.center ? size / 2 : 0;
  const std::int64_t length = options.length.value_or(overlaps.size() - 2 * margin);
  const std::int64_t covered = std::min(length, overlaps.size() - margin);
  const AnyTensor overlap = overlaps.narrow(0, margin, covered);
  check_window_overlap(overlap, window, hop);

  const AnyTensor frames =
      fourier("istft", kind == Complex ? Fourier::ifft : Fourier::irfft, spectra,
              {.size = size, .axis = -2, .norm = options.normalized ? fft::Norm::ortho : fft::Norm::backward});
  return on_signal_parts(frames, [&](const AnyTensor& part) {
    const AnyTensor sums = detail::overlap_add(part.transpose() * window, -1, hop);
    return detail::pad(sums.narrow(-1, margin, covered) / overlap, {{-1, 0, length - covered}});
  });
}

}  // namespace kiln::detail
