// Rotary position embeddings: the angles, the reference implementation, and the call of the kernel.
#include "kiln/rope.h"

#include <cmath>
#include <numbers>

#include "autodiff/graph.h"
#include "core/fail.h"
#include "core/same_device.h"
#include "kiln/joining.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// Either may have no value.
struct RopeOperands {
  AnyTensor positions;
  AnyTensor frequencies;
};

/// The angle of each pair at each position, as [positions..., pairs].
AnyTensor rope_angles(const Rope& problem, const AnyTensor& x, const RopeOperands& given) {
  constexpr double turn = 2 * std::numbers::pi;
  const auto indices = [&](std::int64_t count) { return arange(0, count, 1, Float, {DType::f64, x.device()}); };
  const AnyTensor positions =
      (given.positions.has_value() ? in_dtype(given.positions, DType::f64) : indices(x.dim(-2))) + problem.offset;
  const AnyTensor frequencies = given.frequencies.has_value()
                                    ? in_dtype(given.frequencies, DType::f64)
                                    : pow(problem.base, indices(problem.pairs) / static_cast<double>(-problem.pairs));
  if (problem.dtype == DType::f64) return positions.unsqueeze(-1) * frequencies;
  // Whole turns are removed in f64, since they would use up the few digits of an f32.
  const AnyTensor turns = positions.unsqueeze(-1) * (frequencies / turn);
  return ((turns - round(turns.detach())) * turn).to(problem.dtype);
}

AnyTensor rope_reference(const Rope& problem, const AnyTensor& x, const RopeOperands& given) {
  const AnyTensor angles = rope_angles(problem, x, given);
  fusion::keep(angles);
  const AnyTensor cosines = cos(angles) * problem.scale;
  const AnyTensor sines = sin(angles) * problem.scale;
  const std::int64_t pairs = problem.pairs;
  const AnyTensor turning = x.narrow(-1, 0, 2 * pairs);
  const auto member = [&](std::int64_t i) {
    if (!problem.interleaved) return turning.narrow(-1, i * pairs, pairs);
    return turning.swap_dims(0, -1).slice(Range{.start = i, .step = 2}).swap_dims(0, -1);
  };
  const AnyTensor a = member(0);
  const AnyTensor b = member(1);
  AnyTensor turned = cat({a * cosines - b * sines, b * cosines + a * sines}, -1);
  if (problem.interleaved) turned = turned.reshape({-1, 2, pairs}).transpose().reshape(turning.shape());
  const std::int64_t rest = x.dim(-1) - 2 * pairs;
  return rest == 0 ? turned : cat({turned, x.narrow(-1, 2 * pairs, rest)}, -1);
}

/// The `given` operands are not tracked. The gradient of a rotation is the opposite rotation.
AnyTensor rope_by_kernel(Rope problem, const AnyTensor& x, const RopeOperands& given) {
  const KernelInput rows(x.strides().back() == 1 ? x : fusion::copy(x));
  const KernelInput positions(given.positions);
  const KernelInput frequencies(given.frequencies);
  AnyTensor result = fusion::allocated(x.shape(), DType::f32, x.device());
  launch_on("rope", {&rows, &positions, &frequencies})
      .rope(problem, rows.array(), positions.array(), frequencies.array(), first_element<float>(result));
  if (!is_tracked(x)) return result;
  problem.reversed = !problem.reversed;
  const auto kept = [](const AnyTensor& operand) { return operand.has_value() ? saved(operand) : operand; };
  return record(std::move(result), {&x}, Keeps::captures,
                [problem, operands = RopeOperands{kept(given.positions), kept(given.frequencies)}](
                    const Backward& step) { return rope_by_kernel(problem, step.gradient, operands); });
}

void check_frequencies(const AnyTensor& x, const AnyTensor& frequencies) {
  if (frequencies.kind() != Float) {
    fail<TypeError>("rope: the frequencies are of {}: they must be Float", frequencies.dtype());
  }
  const std::int64_t pairs = x.dim(-1) / 2;
  if (frequencies.rank() != 1 || frequencies.size() > pairs || (frequencies.size() == 0 && pairs > 0)) {
    fail<ShapeError>("rope: input {} and frequencies {}: they must be a vector with one for each of 1 to {} pairs",
                     x.shape(), frequencies.shape(), pairs);
  }
  check_same_device("rope", x.device(), frequencies.device());
}

}  // namespace

AnyTensor rope(const AnyTensor& x, const AnyTensor* positions, const RopeOptions& options) {
  if (x.rank() < 2 || x.dim(-1) % 2 != 0) {
    fail<ShapeError>("rope: the input {} must be [..., length, size] with an even size", x.shape());
  }
  if (!std::isfinite(options.base) || options.base <= 0) {
    fail<ValueError>("rope: the base is {}: it must be positive and finite", options.base);
  }
  if (!std::isfinite(options.scale)) fail<ValueError>("rope: the scale is {}: it must be finite", options.scale);
  if (options.frequencies.has_value()) check_frequencies(x, options.frequencies);
  if (positions != nullptr) {
    const Shape rows = permuted(view_of(x).layout, all_axes(x.rank() - 1)).shape;
    if (positions->rank() > 1 && positions->rank() < rows.rank()) {
      fail<ShapeError>(
          "rope: input {} and positions {}: they must be [length], or have an axis for each of {}; give [batch, "
          "length] an axis of heads with unsqueeze(1)",
          x.shape(), positions->shape(), rows);
    }
    if (broadcast_shapes(positions->shape(), rows) != rows) {
      fail<ShapeError>("rope: input {} and positions {}: they must broadcast to {}", x.shape(), positions->shape(),
                       rows);
    }
  }
  if (x.size() == 0) return plain(x).clone();

  const AnyTensor wide = widened(x);
  const RopeOperands given = {positions != nullptr ? plain(*positions) : AnyTensor(),
                              options.frequencies.has_value() ? plain(options.frequencies) : AnyTensor()};
  const Rope problem = {.interleaved = options.pairing == RopePairing::interleaved,
                        .dtype = wide.dtype(),
                        .pairs = given.frequencies.has_value() ? given.frequencies.size() : x.dim(-1) / 2,
                        .offset = options.offset,
                        .base = options.base,
                        .scale = options.scale};
  const auto needs_gradient = [](const AnyTensor& operand) { return operand.has_value() && is_tracked(operand); };
  const bool by_kernel =
      !needs_gradient(given.positions) && !needs_gradient(given.frequencies) && has_kernel(x.device(), problem);
  return in_dtype(by_kernel ? rope_by_kernel(problem, wide, given) : rope_reference(problem, wide, given),
                  plain_dtype(x.dtype()));
}

}  // namespace kiln::detail
