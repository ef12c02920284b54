/// \file
/// Complex tensors from their parts, and back.
///
/// Arithmetic and the mathematical functions take them under their usual names, also beside `Float` tensors. The
/// gradient of a real loss with respect to `z = x + iy` is `dL/dx + i dL/dy`, as in PyTorch, so that `z -= rate * g`
/// descends.
#pragma once

#include "kiln/tensor.h"

namespace kiln {

namespace detail {

AnyTensor make_complex(const Operand& real, const Operand& imaginary);
AnyTensor polar(const Operand& magnitude, const Operand& angle);
AnyTensor real(const AnyTensor& z);
AnyTensor imag(const AnyTensor& z);
AnyTensor conj(const AnyTensor& z);
AnyTensor angle(const AnyTensor& z);
AnyTensor as_real(const AnyTensor& z);
AnyTensor as_complex(const AnyTensor& x);

}  // namespace detail

/// `real + i * imaginary`, from `Float` tensors that broadcast. Either may be a number.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto make_complex(const A& real, const B& imaginary) {
  return detail::typed<detail::broadcast_rank<A, B>(), Complex, detail::float_kind<detail::common_kind<A, B>()>()>(
      detail::make_complex(real, imaginary));
}

/// `magnitude * exp(i * angle)`, likewise.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto polar(const A& magnitude, const B& angle) {
  return detail::typed<detail::broadcast_rank<A, B>(), Complex, detail::float_kind<detail::common_kind<A, B>()>()>(
      detail::polar(magnitude, angle));
}

/// For two tensors of one type, which `std::polar` would otherwise take beside `using namespace std`.
template <int Rank, Kind K>
[[nodiscard]] auto polar(const Tensor<Rank, K>& magnitude, const Tensor<Rank, K>& angle) {
  return kiln::polar<Tensor<Rank, K>>(magnitude, angle);
}

/// \name Parts
/// These take `Float` tensors too, whose imaginary parts are zero. Their results are not views.
/// @{

template <int Rank, Kind K>
[[nodiscard]] auto real(const Tensor<Rank, K>& z) {
  return detail::typed<Rank, Float, K>(detail::real(detail::operand_in<detail::kinds::inexact>("real", z)));
}

template <int Rank, Kind K>
[[nodiscard]] auto imag(const Tensor<Rank, K>& z) {
  return detail::typed<Rank, Float, K>(detail::imag(detail::operand_in<detail::kinds::inexact>("imag", z)));
}

/// The complex conjugate.
template <int Rank, Kind K>
[[nodiscard]] auto conj(const Tensor<Rank, K>& z) {
  return detail::typed<Rank, K>(detail::conj(detail::operand_in<detail::kinds::inexact>("conj", z)));
}

/// The argument, from -pi to pi.
template <int Rank, Kind K>
[[nodiscard]] auto angle(const Tensor<Rank, K>& z) {
  return detail::typed<Rank, Float, K>(detail::angle(detail::operand_in<detail::kinds::inexact>("angle", z)));
}

/// @}

/// The real and imaginary parts along a new last axis of size 2. As with `clone`, a contiguous tensor is not copied
/// until one side is written to.
template <int Rank, Kind K>
[[nodiscard]] auto as_real(const Tensor<Rank, K>& z) {
  return detail::typed<detail::changed_rank<Rank, 1>(), Float, K>(
      detail::as_real(detail::operand_in<detail::kinds::complexes>("as_real", z)));
}

/// The reverse of `as_real`. Throws `ShapeError` unless the last axis has size 2.
template <int Rank, Kind K>
[[nodiscard]] auto as_complex(const Tensor<Rank, K>& x) {
  return detail::typed<detail::changed_rank<Rank, -1>(), Complex, K>(
      detail::as_complex(detail::float_operand("as_complex", x)));
}

}  // namespace kiln
