// The log-mel spectrogram that Whisper takes as its input.
#pragma once

#include <kiln/tensor.h>

#include <cstdint>
#include <span>

namespace audio {

constexpr int sample_rate = 16000;
/// A frame is the Fourier transform of this many samples, and each starts `hop_length` after the one before.
constexpr std::int64_t fft_length = 400;
constexpr std::int64_t hop_length = 160;

/// Triangles of equal area that are evenly spaced on Slaney's mel scale, up to half the sample rate. They weigh a
/// frame's frequencies: [bands, fft_length / 2 + 1].
kiln::Tensor<2> mel_filters(std::int64_t bands);

/// It computes one window of frames at a time, so its memory does not grow with the recording.
class Spectrogram {
 public:
  /// The samples must outlive it. If they are too few for one window, silence follows them.
  Spectrogram(std::span<const float> samples, std::int64_t bands, std::int64_t window_length);

  /// The number of frames.
  std::int64_t length() const { return padded_samples_ / hop_length; }
  /// The frames from `start` on, and zeros past the last: [bands, window_length].
  kiln::Tensor<2> window(std::int64_t start) const;
  /// Whether all the samples of that window are 86 dB or more below full scale, as the dither of 16-bit silence is. The
  /// model still makes out words at 80 dB below.
  bool is_silent(std::int64_t start) const;

 private:
  /// The decimal logarithm of the power in each band, for as much of the window as there is.
  kiln::Tensor<2> log_power(std::int64_t start) const;

  std::span<const float> samples_;
  std::int64_t window_length_;
  std::int64_t padded_samples_;
  kiln::Tensor<2> filters_;
  /// The largest `log_power` of the whole recording.
  double loudest_;
};

}  // namespace audio
