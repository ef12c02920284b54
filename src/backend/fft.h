// The problem that a kernel of the Fourier transform solves.
#pragma once

#include <cstdint>

#include "backend/reduction_dims.h"
#include "core/dtype/dtype.h"

namespace kiln::detail {

/// A real signal of length n goes with the first n / 2 + 1 terms of its spectrum.
enum class FftKind : std::uint8_t { forward, inverse, real_forward, real_inverse };

/// Sums with `exp(-2 pi i j k / n)`, or for an inverse with `exp(2 pi i j k / n)`, along the middle axis.
struct Fft {
  FftKind kind;
  /// Its length is that of the signal.
  ReductionDims dims;
  /// f32 or f64.
  DType precision;
  /// It multiplies the results.
  double scale = 1;
  /// It multiplies the terms of a half spectrum that are their own conjugates: the first, and for an even length the
  /// last. The adjoint of a real transform needs that.
  double edge_weight = 1;

  std::int64_t input_length() const { return kind == FftKind::real_inverse ? dims.length / 2 + 1 : dims.length; }
  std::int64_t output_length() const { return kind == FftKind::real_forward ? dims.length / 2 + 1 : dims.length; }
  DType input_dtype() const { return kind == FftKind::real_forward ? precision : complex_dtype(precision); }
  DType output_dtype() const { return kind == FftKind::real_inverse ? precision : complex_dtype(precision); }
};

}  // namespace kiln::detail
