// Forward mode as the backward pass of a recorded backward pass, with the checks that make that safe.
#include "ops/gradients/forward_mode.h"

#include <cmath>
#include <limits>

#include "core/fail.h"
#include "kiln/complex.h"
#include "kiln/random.h"
#include "kiln/statistics.h"
#include "ops/gradients/custom_record.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// The untracked real numbers in `x`, along one axis.
AnyTensor real_numbers(const AnyTensor& x) {
  const NoGrad untracked;
  return x.kind() == Complex ? detail::as_real(x.flatten()).flatten() : widened(x).flatten();
}

bool holds_anywhere(const AnyTensor& condition) { return reduce_all(ReduceOp::any, condition).item<bool>(); }

/// Half of the digits that a rule keeps, as a share of its result.
double linearity_tolerance(const GivenGradient& given) {
  const auto has = [&](auto is_such) { return is_such(given.node.dtype()) || is_such(given.gradient.dtype()); };
  if (has(is_half) || given.record.precision != Precision::full) return 0x1p-4;
  return has([](DType dtype) { return real_dtype(dtype) == DType::f32; }) ? 0x1p-12 : 0x1p-26;
}

/// The dot product test. If r = Rg has been recorded as that, then w.r equals (R'w).g for any w, up to rounding.
bool is_recorded_as_linear(const GivenGradient& given, Generator& generator) {
  const NoGrad untracked;
  const AnyTensor probe = (generic_vector(given.gradient, generator) - 1).eval();
  const AnyTensor transposed = Pullback({given.incoming})({given.gradient}, {probe}, false)[0];
  const AnyTensor left = real_numbers(probe) * real_numbers(given.gradient);
  const AnyTensor right = real_numbers(transposed) * real_numbers(given.incoming);
  const double difference = sum(left).item<double>() - sum(right).item<double>();
  const double scale = kiln::norm(left).item<double>() + kiln::norm(right).item<double>();
  const double underflow = left.dtype() == DType::f64 && right.dtype() == DType::f64
                               ? std::numeric_limits<double>::min()
                           : is_half(given.gradient.dtype()) || is_half(given.node.dtype()) ? 0x1p-14
                                                                                            : 0x1p-126;
  return !(std::abs(difference) > linearity_tolerance(given) * scale + underflow);
}

}  // namespace

AnyTensor generic_vector(const AnyTensor& x, Generator& generator) {
  const auto draw = [&] { return detail::rand(x.shape(), {DType::f32, x.device(), &generator}) + 0.5; };
  const AnyTensor first = draw();
  return in_dtype(x.kind() == Complex ? detail::make_complex(first, draw()) : first, x.dtype());
}

bool holds_nan(const AnyTensor& x) {
  const NoGrad untracked;
  return holds_anywhere(is_nan(x.kind() == Complex ? real_numbers(x) : x));
}

AnyTensor keeping_zeros(const GivenGradient& given) {
  if (!given.node.op() || given.incoming.kind() != Float) return given.gradient;
  return where((given.incoming == 0) & is_nan(given.gradient), 0, given.gradient);
}

ForwardMode::ForwardMode(Linearization& function)
    : to_seed_({variable_for(generic_vector(function.value(), generator_))}) {
  const auto check = [&](const GivenGradient& given) {
    check_recorded(function.operation(), given);
    return given.gradient;
  };
  const Pullback::Amend amend = check;
  gradients_ = function.pull(to_seed_.targets()[0], true, &amend);
}

// What a rule computes outside the graph would pass for a constant, and so give a slope of zero.
void ForwardMode::check_recorded(const char* operation, const GivenGradient& given) {
  if (!to_seed_.reaches(given.incoming)) return;
  const auto* custom = dynamic_cast<const CustomRecord*>(&given.record);
  const bool is_sound = to_seed_.reaches(given.gradient) ? custom == nullptr || is_recorded_as_linear(given, generator_)
                                                         : !holds_anywhere(real_numbers(given.gradient) != 0);
  if (is_sound) return;
  fail<GradientError>(
      "{}: forward mode needs each gradient rule to be linear in its gradient and written in tensor operations, and "
      "that of {}, with a result of {}, is not; use vjp, or jacobian in reverse mode",
      operation, custom != nullptr ? custom->name.c_str() : "an operation", given.node.shape());
}

bool ForwardMode::is_finite_in_reverse(const TensorList& tangents) const {
  const NoGrad untracked;
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i].has_value()) continue;
    const AnyTensor tangent = real_numbers(in_dtype(tangents[i], gradients_[i].dtype()));
    if (holds_anywhere((tangent != 0) & !is_finite(real_numbers(gradients_[i])))) return false;
  }
  return true;
}

// In sqrt(relu(x)) at a negative x, a tangent of zero meets an infinite slope and gives NaN. The backward pass discards
// that slope at the relu, and its finite result shows that the zero was exact.
AnyTensor ForwardMode::push(const TensorList& tangents, bool differentiable) {
  AnyTensor product = to_seed_(gradients_, tangents, differentiable)[0].eval();
  if (!holds_nan(product) || !is_finite_in_reverse(tangents)) return product;
  const auto keep = &keeping_zeros;
  const Pullback::Amend amend = keep;
  return to_seed_(gradients_, tangents, differentiable, &amend)[0].eval();
}

}  // namespace kiln::detail
