// Complex tensors from their parts, and back. The gradient of x + iy is that of x plus i times that of y, so whatever
// is composed of these functions has the gradient of PyTorch's convention.
#include "ops/complex/parts.h"

#include "autodiff/graph.h"
#include "core/same_device.h"
#include "fusion/complex.h"
#include "ops/checks.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

AnyTensor recorded_as_part(AnyTensor part, const AnyTensor& z, int which) {
  if (!is_tracked(z)) return part;
  return record(std::move(part), {&z}, Keeps::captures, [which](const Backward& step) {
    return which == 0 ? detail::make_complex(step.gradient, 0) : detail::make_complex(0, step.gradient);
  });
}

/// The dtype in which two real operands become the parts of a complex tensor.
DType dtype_of_parts(const char* operation, const Operand& a, const Operand& b) {
  for (const Operand* operand : {&a, &b}) {
    checked_real(operation, operand->tensor != nullptr ? operand->tensor->dtype() : operand->scalar.dtype());
  }
  const AnyTensor& first = *(a.tensor != nullptr ? a : b).tensor;
  const AnyTensor& second = *(b.tensor != nullptr ? b : a).tensor;
  const DType dtype = promoted_dtype(operation, first.dtype(), second.dtype());
  if (kind_of(dtype) != Float) fail<TypeError>("{}: the operands are {}, but must be Float", operation, dtype);
  checked_broadcast(operation, first.shape(), second.shape());
  check_same_device(operation, first.device(), second.device());
  return arithmetic_dtype(dtype);
}

/// An untracked tensor with the values of `operand`.
AnyTensor operand_as_part(const Operand& operand, const Shape& shape, DType dtype, Device device) {
  if (operand.tensor == nullptr) return fusion::converted(operand, shape, dtype, device);
  const AnyTensor values = unrecorded([&] { return plain(*operand.tensor); });
  return values.dtype() == dtype && values.shape() == shape ? values : fusion::converted(values, shape, dtype, device);
}

}  // namespace

AnyTensor complex_part(const AnyTensor& z, int which) {
  const AnyTensor part = fusion::part(z, which);
  return is_tracked(z) ? recorded_as_part(fusion::snapshot(part), z, which) : part;
}

AnyTensor make_complex(const Operand& real, const Operand& imaginary) {
  const DType dtype = dtype_of_parts("make_complex", real, imaginary);
  const AnyTensor& first = *(real.tensor != nullptr ? real : imaginary).tensor;
  const Shape shape = imaginary.tensor != nullptr
                          ? checked_broadcast("make_complex", first.shape(), imaginary.tensor->shape())
                          : first.shape();
  AnyTensor result = fusion::interleaved(operand_as_part(real, shape, dtype, first.device()),
                                         operand_as_part(imaginary, shape, dtype, first.device()));
  if (!is_tracked(real.tensor) && !is_tracked(imaginary.tensor)) return result;
  return record(std::move(result), {real.tensor, imaginary.tensor}, Keeps::captures,
                [](const Backward& step) { return complex_part(step.gradient, step.input); });
}

AnyTensor polar(const Operand& magnitude, const Operand& angle) {
  const DType dtype = dtype_of_parts("polar", magnitude, angle);
  const AnyTensor turn = angle.tensor != nullptr ? in_dtype(*angle.tensor, dtype)
                                                 : fusion::converted(angle, {}, dtype, magnitude.tensor->device());
  return detail::make_complex(magnitude * cos(turn), magnitude * sin(turn));
}

AnyTensor real(const AnyTensor& z) {
  if (z.kind() != Complex) return z.to(plain_dtype(z.dtype()));
  return recorded_as_part(fusion::copy(fusion::part(z, 0)), z, 0);
}

AnyTensor imag(const AnyTensor& z) {
  if (z.kind() != Complex) return zeros_like(z);
  return recorded_as_part(fusion::copy(fusion::part(z, 1)), z, 1);
}

AnyTensor conj(const AnyTensor& z) {
  if (z.kind() != Complex) return z.to(plain_dtype(z.dtype()));
  AnyTensor result = fusion::interleaved(fusion::part(z, 0), -fusion::part(z, 1));
  if (!is_tracked(z)) return result;
  return record(std::move(result), {&z}, Keeps::captures,
                [](const Backward& step) { return detail::conj(step.gradient); });
}

AnyTensor angle(const AnyTensor& z) {
  if (z.kind() != Complex) return atan2(0, z);
  return atan2(complex_part(z, 1), complex_part(z, 0));
}

AnyTensor as_real(const AnyTensor& z) {
  require_rank_change("as_real", z, 1);
  Shape shape = z.shape();
  shape.push_back(2);
  checked_count("as_real", shape);
  AnyTensor result = fusion::complex_as_pairs(z);
  if (!is_tracked(z)) return result;
  return record(std::move(result), {&z}, Keeps::captures,
                [](const Backward& step) { return detail::as_complex(step.gradient); });
}

AnyTensor as_complex(const AnyTensor& x) {
  if (x.rank() == 0 || x.shape().back() != 2) {
    fail<ShapeError>("as_complex: {}: the last axis must have size 2, for the real and imaginary parts", x.shape());
  }
  AnyTensor result = fusion::pairs_as_complex(unrecorded([&] { return widened(x); }));
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures,
                [](const Backward& step) { return detail::as_real(step.gradient); });
}

}  // namespace kiln::detail
