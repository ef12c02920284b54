#include "audio/spectrogram.h"

#include <kiln/fft.h>
#include <kiln/kiln.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

using namespace kiln;

namespace audio {

Tensor<2> mel_filters(std::int64_t bands) {
  // The scale is linear up to 1 kHz, which is 15 mels. From there, 27 mels multiply the frequency by 6.4.
  const double growth = std::log(6.4) / 27;
  const double highest = sample_rate / 2.0;
  const TensorOptions precise = {.dtype = DType::f64, .device = Device::cpu()};
  const Tensor<1> mels = linspace(0, 15 + std::log(highest / 1000) / growth, bands + 2, precise);
  const Tensor<2> corners = where(mels < 15, mels * 1000 / 15, 1000 * exp((mels - 15) * growth)).unsqueeze(1);
  const Tensor<2> left = corners.narrow(0, 0, bands);
  const Tensor<2> peak = corners.narrow(0, 1, bands);
  const Tensor<2> right = corners.narrow(0, 2, bands);

  const Tensor<1> hertz = linspace(0, highest, fft_length / 2 + 1, precise);
  const Tensor<2> triangles = relu(minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak)));
  return (triangles * 2 / (right - left)).to(DType::f32).to(default_device()).eval();
}

Spectrogram::Spectrogram(std::span<const float> samples, std::int64_t bands, std::int64_t window_length)
    : samples_(samples),
      window_length_(window_length),
      padded_samples_(std::max(std::ssize(samples), window_length * hop_length)),
      filters_(mel_filters(bands)),
      loudest_(-std::numeric_limits<double>::infinity()) {
  for (std::int64_t start = 0; start < length(); start += window_length)
    loudest_ = std::max(loudest_, max(log_power(start)).item<double>());
}

Tensor<2> Spectrogram::log_power(std::int64_t start) const {
  // Frames are centred on their times. Those at the ends of the recording reach into its mirror image.
  const std::int64_t frames = std::min(window_length_, length() - start);
  std::vector<float> piece((frames - 1) * hop_length + fft_length);
  for (std::int64_t i = 0; i < std::ssize(piece); ++i) {
    const std::int64_t time = std::abs(start * hop_length - fft_length / 2 + i);
    const std::int64_t mirrored = std::min(time, 2 * (padded_samples_ - 1) - time);
    if (mirrored < std::ssize(samples_)) piece[i] = samples_[mirrored];
  }
  const Tensor<2, Complex> spectrum = fft::stft(
      to_tensor(piece), fft_length, {.hop = hop_length, .window = fft::hann_window(fft_length), .center = false});
  const Tensor<2> power = square(real(spectrum)) + square(imag(spectrum));
  return log10(maximum(matmul(filters_, power), 1e-10));
}

Tensor<2> Spectrogram::window(std::int64_t start) const {
  // The model hears a range of 80 dB, which is scaled to about [-1, 1].
  const Tensor<2> scaled = (maximum(log_power(start), loudest_ - 8) + 4) / 4;
  return pad(scaled, {{.axis = 1, .before = 0, .after = window_length_ - scaled.dim(1)}});
}

bool Spectrogram::is_silent(std::int64_t start) const {
  const auto at = [&](std::int64_t frame) {
    return samples_.begin() + std::min(frame * hop_length, std::ssize(samples_));
  };
  return std::all_of(at(start), at(start + window_length_), [](float sample) { return std::abs(sample) <= 5e-5F; });
}

}  // namespace audio
