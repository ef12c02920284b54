// The Fourier transforms: their arguments, the call of the kernel, and their gradients, which are transforms too.
#include <cmath>

#include "autodiff/graph.h"
#include "kiln/complex.h"
#include "kiln/fft.h"
#include "kiln/repetition.h"
#include "ops/checks.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// `real_inverse` counts each term of a half spectrum twice, except those at its edges, and `real_forward` gives each
/// once. So they are each other's adjoints but for those weights.
Fft adjoint_of(Fft problem) {
  if (problem.kind == FftKind::forward || problem.kind == FftKind::inverse) {
    problem.kind = problem.kind == FftKind::forward ? FftKind::inverse : FftKind::forward;
    return problem;
  }
  const bool from_real = problem.kind == FftKind::real_forward;
  problem.kind = from_real ? FftKind::real_inverse : FftKind::real_forward;
  problem.scale *= from_real ? 0.5 : 2;
  problem.edge_weight *= from_real ? 2 : 0.5;
  return problem;
}

/// `x` is on the host, and has the problem's input length along `axis`.
AnyTensor fft_by_kernel(const Fft& problem, const AnyTensor& x, int axis) {
  Shape shape = x.shape();
  shape[axis] = problem.output_length();
  AnyTensor result = fusion::allocated(shape, problem.output_dtype(), x.device());
  if (result.size() > 0) {
    const KernelInput input(in_row_major(x, problem.input_dtype()));
    launch_on("fft", {&input}).fft(problem, first_element(input.array()), first_element(result));
  }
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures, [problem, axis](const Backward& step) {
    return fft_by_kernel(adjoint_of(problem), step.gradient, axis);
  });
}

/// `x` cut, or padded with zeros, at the end of `axis`.
AnyTensor with_fft_length(const AnyTensor& x, int axis, std::int64_t length) {
  const std::int64_t missing = length - x.dim(axis);
  if (missing == 0) return x;
  return missing < 0 ? x.narrow(axis, 0, length) : detail::pad(x, {{axis, 0, missing}});
}

/// The sum is divided by the length if `norm` is `divided`.
AnyTensor fft_along(const AnyTensor& x, FftKind kind, int axis, std::int64_t length, fft::Norm norm,
                    fft::Norm divided) {
  Fft problem = {kind, dims_along(x.shape(), axis), arithmetic_dtype(real_dtype(x.dtype()))};
  problem.dims.length = length;
  if (norm == fft::Norm::ortho) problem.scale = 1 / std::sqrt(static_cast<double>(length));
  if (norm == divided) problem.scale = 1 / static_cast<double>(length);
  return fft_by_kernel(problem, with_fft_length(x, axis, problem.input_length()), axis);
}

/// The length of the signal along `axis`.
std::int64_t checked_fft_length(const char* operation, const Shape& shape, std::int64_t axis,
                                std::optional<std::int64_t> size, bool is_halved) {
  if (size && *size < 1) fail<ValueError>("{}: size {}: a transform needs at least one point", operation, *size);
  if (size) return *size;
  const std::int64_t least = is_halved ? 2 : 1;
  if (shape[axis] < least) {
    fail<ShapeError>("{}: axis {} of {}: it needs at least {} unless the size is given", operation, axis, shape,
                     is_halved ? "two entries" : "one entry");
  }
  return is_halved ? 2 * (shape[axis] - 1) : shape[axis];
}

bool gives_real_signal(Fourier transform) { return transform == Fourier::irfft || transform == Fourier::hfft; }

/// The `axes` and their `lengths` have been checked one by one.
AnyTensor fft_along_axes(const char* operation, Fourier transform, const AnyTensor& input, const Axes& axes,
                         const Shape& lengths, fft::Norm norm) {
  if (norm > fft::Norm::forward) fail<ValueError>("{}: {} is not a Norm", operation, static_cast<int>(norm));
  const int last = axes.rank() - 1;
  Shape signal = input.shape();
  for (int i = 0; i <= last; ++i) signal[axes[i]] = lengths[i];
  checked_count(operation, signal);

  const bool is_forward = transform == Fourier::fft || transform == Fourier::rfft || transform == Fourier::hfft;
  AnyTensor x = input.device() == Device::cpu() ? plain(input) : plain(input).to(Device::cpu());
  const auto apply = [&](FftKind kind, int i) {
    x = fft_along(x, kind, static_cast<int>(axes[i]), lengths[i], norm,
                  is_forward ? fft::Norm::forward : fft::Norm::backward);
  };
  // The Hermitian transforms are the real ones with the complex side conjugated.
  if (gives_real_signal(transform)) {
    if (transform == Fourier::hfft) x = detail::conj(x);
    for (int i = 0; i < last; ++i) apply(FftKind::inverse, i);
    apply(FftKind::real_inverse, last);
  } else {
    const FftKind kind = transform == Fourier::ifft ? FftKind::inverse : FftKind::forward;
    apply(transform == Fourier::rfft || transform == Fourier::ihfft ? FftKind::real_forward : kind, last);
    for (int i = 0; i < last; ++i) apply(kind, i);
    if (transform == Fourier::ihfft) x = detail::conj(x);
  }
  return input.device() == Device::cpu() ? x : x.to(input.device());
}

}  // namespace

AnyTensor fourier(const char* operation, Fourier transform, const AnyTensor& x, const fft::Options& options) {
  const int axis = checked_axis(operation, options.axis, x.shape());
  const std::int64_t length =
      checked_fft_length(operation, x.shape(), axis, options.size, gives_real_signal(transform));
  return fft_along_axes(operation, transform, x, {axis}, {length}, options.norm);
}

AnyTensor fourier(const char* operation, Fourier transform, const AnyTensor& x, const fft::AxesOptions& options,
                  int axis_count) {
  const Shape& sizes = options.sizes;
  Axes axes = options.axes;
  if (axes.empty()) {
    const int count = axis_count != dynamic ? axis_count : (sizes.empty() ? x.rank() : sizes.rank());
    if (count > x.rank()) fail<ShapeError>("{}: {}: the transform needs {} axes", operation, x.shape(), count);
    for (int axis = -count; axis < 0; ++axis) axes.push_back(axis);
  }
  if (axis_count != dynamic && axes.rank() != axis_count) {
    fail<ValueError>("{}: axes {}: there must be {}", operation, axes, axis_count);
  }
  if (!sizes.empty() && sizes.rank() != axes.rank()) {
    fail<ValueError>("{}: sizes {} for axes {}: there must be one for each", operation, sizes, axes);
  }
  axes = checked_axes(operation, axes, x.shape());
  Shape lengths;
  for (int i = 0; i < axes.rank(); ++i) {
    const auto size = sizes.empty() || sizes[i] == -1 ? std::nullopt : std::optional(sizes[i]);
    const bool is_halved = gives_real_signal(transform) && i + 1 == axes.rank();
    lengths.push_back(checked_fft_length(operation, x.shape(), axes[i], size, is_halved));
  }
  return fft_along_axes(operation, transform, x, axes, lengths, options.norm);
}

AnyTensor fftshift(const AnyTensor& x, const Axes* axes, bool inverse) {
  const Axes rolled_axes = checked_axes_or_all(inverse ? "ifftshift" : "fftshift", axes, x.shape());
  Indices shifts;
  for (const std::int64_t axis : rolled_axes) shifts.push_back(x.dim(axis) / (inverse ? -2 : 2));
  return detail::roll(x, shifts, rolled_axes);
}

}  // namespace kiln::detail
