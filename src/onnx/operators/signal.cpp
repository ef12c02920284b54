// Fourier transforms, windows and mel filters.
#include <cmath>
#include <numbers>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/complex.h"
#include "kiln/creation.h"
#include "kiln/fft.h"
#include "kiln/trigonometry.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

/// ONNX keeps the one or two parts of each sample along a last axis.
AnyTensor signal_from_parts(const AnyTensor& x) {
  if (x.rank() < 2 || (x.dim(-1) != 1 && x.dim(-1) != 2))
    fail<ShapeError>("the signal is {}, and must be [..., length, 1] or [..., length, 2]", x.shape());
  const AnyTensor wide = at_least_f32(x);
  return x.dim(-1) == 1 ? wide.squeeze(-1) : as_complex(wide);
}

AnyTensor parts_of_signal(const AnyTensor& signal, DType dtype) {
  return with_dtype(signal.kind() == Complex ? as_real(signal) : signal.unsqueeze(-1), dtype);
}

Outputs run_dft(const Call& c) {
  const AnyTensor x = c[0];
  const AnyTensor signal = signal_from_parts(x);
  const std::int64_t axis = c.opset() < 20 ? c.attributes.integer("axis", 1) : c.has(2) ? c.integer(2) : -2;
  fft::Options options{.axis = checked_axis(axis, x.rank())};
  if (options.axis == signal.rank()) fail<IndexError>("axis {} of {} holds the parts of a number", axis, x.shape());
  if (c.has(1)) options.size = c.integer(1);
  const bool inverse = c.attributes.flag("inverse");
  if (c.attributes.flag("onesided"))
    return parts_of_signal(inverse ? fft::irfft(signal, options) : fft::rfft(signal, options), result_dtype_for(x));
  return parts_of_signal(inverse ? fft::ifft(signal, options) : fft::fft(signal, options), result_dtype_for(x));
}

Outputs run_stft(const Call& c) {
  // PyTorch's exporters leave out the last axis of a real signal.
  const AnyTensor x = c[0].rank() == 2 ? c[0].unsqueeze(2) : c[0];
  if (x.rank() != 3) fail<ShapeError>("the signal is {}, and must be [batch, length, 1 or 2]", x.shape());
  const AnyTensor signal = signal_from_parts(x);
  const AnyTensor window = c.optional(2);
  const std::int64_t length = c.has(3) ? c.integer(3) : window.has_value() ? window.size() : signal.dim(1);
  if (window.has_value() && window.shape() != Shape{length})
    fail<ShapeError>("the window is {}, and must be [{}], as long as a frame", window.shape(), length);
  AnyTensor frames = signal.unfold(1, length, c.integer(1));
  // Vocoders take the phase of short frames as atan(imaginary / real). In f32, the bins of a constant frame can cancel
  // to exactly 0, and the NaN then spreads through the whole sound. An OpenCL device may have no f64.
  constexpr std::int64_t short_frame = 64;
  if (length <= short_frame && frames.kind() == Float && x.device().type() != DeviceType::opencl)
    frames = frames.to(DType::f64);
  if (window.has_value()) frames = frames * window;
  const bool onesided = c.attributes.flag("onesided", true);
  if (onesided && frames.kind() == Float) return parts_of_signal(fft::rfft(frames), result_dtype_for(x));
  return parts_of_signal(fft::fft(frames).narrow(2, 0, onesided ? length / 2 + 1 : length), result_dtype_for(x));
}

/// 0, 1, ... up to the value of a setting, in f64 on the CPU.
AnyTensor counted_in_f64(const char* name, std::int64_t count) {
  if (count < 0) fail<ValueError>("{} is {}, and must not be negative", name, count);
  return arange(count, {.dtype = DType::i64, .device = Device::cpu()}).to<Float>(DType::f64);
}

AnyTensor in_output_datatype(const Call& c, const AnyTensor& x) {
  const DType dtype = dtype_named(c.attributes.integer("output_datatype", 1));
  // Rounding to f32 first keeps a peak of 1 from being truncated to 0.
  return with_dtype(kind_of(dtype) == Int ? x.to(DType::f32) : x, dtype);
}

/// `a0 - a1 cos(t) + a2 cos(2 t)`, where `t` goes once around the circle. A symmetric window of one point is its peak.
AnyTensor cosine_sum_window(const Call& c, double a0, double a1, double a2 = 0) {
  const AnyTensor index = counted_in_f64("size", c.integer(0));
  const auto period = static_cast<double>(index.size() - (c.attributes.flag("periodic", true) ? 0 : 1));
  const AnyTensor t = period > 0 ? index * (2 * std::numbers::pi / period) : index + std::numbers::pi;
  return in_output_datatype(c, a0 - a1 * cos(t) + a2 * cos(2 * t));
}

Outputs run_hann_window(const Call& c) { return cosine_sum_window(c, 0.5, 0.5); }

Outputs run_blackman_window(const Call& c) { return cosine_sum_window(c, 0.42, 0.5, 0.08); }

Outputs run_hamming_window(const Call& c) {
  if (c.opset() < 29) return cosine_sum_window(c, 25.0 / 46, 21.0 / 46);
  return cosine_sum_window(c, c.attributes.number("alpha", 0.54F), c.attributes.number("beta", 0.46F));
}

// The node cases fix what the text leaves open: the corners of the triangles are whole bins, and the last of them is
// one step short of the upper edge.
Outputs run_mel_weight_matrix(const Call& c) {
  const AnyTensor band = counted_in_f64("num_mel_bins", c.integer(0));
  const std::int64_t length = c.integer(1);
  const double rate = c.number(2);
  const double lower = c.number(3);
  const double upper = c.number(4);
  if (length < 1 || rate <= 0) fail<ValueError>("dft_length {} and sample_rate {} must be positive", length, rate);
  if (!(0 <= lower && lower <= upper && std::isfinite(upper)))
    fail<ValueError>("the edges {} and {} must be finite frequencies in ascending order", lower, upper);

  // These are mels but for a constant factor.
  const double start = std::log1p(lower / 700);
  const double step = (std::log1p(upper / 700) - start) / (static_cast<double>(band.size()) + 2);
  const auto corner = [&](int offset) {
    return floor(expm1((band + offset) * step + start) * 700 * (static_cast<double>(length) + 1) / rate);
  };
  const AnyTensor left = corner(0);
  const AnyTensor centre = corner(1);
  const AnyTensor right = corner(2);
  const AnyTensor bin = counted_in_f64("dft_length", length / 2 + 1).unsqueeze(1);
  const AnyTensor slope = where(bin < centre, (bin - left) / (centre - left), (right - bin) / (right - centre));
  return in_output_datatype(c, where(bin == centre, 1, maximum(slope, 0)));
}

std::string output_datatype_refusal(const Node& node) { return refusal_of_type(node, "output_datatype"); }

constexpr Operator window_row(std::string_view type, std::int64_t since, Outputs (*run)(const Call&),
                              std::string_view attributes = "output_datatype periodic") {
  return {.type = type,
          .since = since,
          .run = run,
          .attributes = attributes,
          .settings = {0},
          .folding = Folding::if_values_are_small,
          .refusal = output_datatype_refusal};
}

}  // namespace

Family signal_operators() {
  static constexpr Operator rows[] = {
      {.type = "DFT", .since = 17, .run = run_dft, .attributes = "axis inverse onesided", .settings = {1}},
      {.type = "DFT", .since = 20, .run = run_dft, .attributes = "inverse onesided", .settings = {1, 2}},
      {.type = "STFT", .since = 17, .run = run_stft, .attributes = "onesided", .settings = {1, 3}},
      window_row("HannWindow", 17, run_hann_window),
      window_row("BlackmanWindow", 17, run_blackman_window),
      window_row("HammingWindow", 17, run_hamming_window),
      window_row("HammingWindow", 29, run_hamming_window, "alpha beta output_datatype periodic"),
      {.type = "MelWeightMatrix",
       .since = 17,
       .run = run_mel_weight_matrix,
       .attributes = "output_datatype",
       .settings = {0, 1, 2, 3, 4},
       .refusal = output_datatype_refusal},
  };
  return rows;
}

}  // namespace kiln::onnx
