// Rotary position embeddings: the angles, the reference implementation, and the call of the kernel.
#include "kiln/rope.h"

#include <cmath>
#include <numbers>

#include "autodiff/graph.h"
#include "core/fail.h"
#include "kiln/joining.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// The angle of each pair at each of the f64 `positions`, as [positions..., pairs] in `dtype`.
AnyTensor rope_angles(const AnyTensor& positions, std::int64_t pairs, double base, DType dtype) {
  constexpr double turn = 2 * std::numbers::pi;
  const AnyTensor indices = arange(0, pairs, 1, Float, {DType::f64, positions.device()});
  const AnyTensor frequencies = pow(base, indices / static_cast<double>(-pairs));
  if (dtype == DType::f64) return positions.unsqueeze(-1) * frequencies;
  // Whole turns are removed in f64, since they would use up the few digits of an f32.
  const AnyTensor turns = positions.unsqueeze(-1) * (frequencies / turn);
  return ((turns - round(turns.detach())) * turn).to(dtype);
}

AnyTensor rope_reference(const AnyTensor& x, const AnyTensor& cosines, const AnyTensor& sines, bool interleaved) {
  const std::int64_t pairs = x.dim(-1) / 2;
  const auto member = [&](std::int64_t i) {
    if (!interleaved) return x.narrow(-1, i * pairs, pairs);
    return x.swap_dims(0, -1).slice(Range{.start = i, .step = 2}).swap_dims(0, -1);
  };
  const AnyTensor a = member(0);
  const AnyTensor b = member(1);
  const AnyTensor halves = cat({a * cosines - b * sines, b * cosines + a * sines}, -1);
  return interleaved ? halves.reshape({-1, 2, pairs}).transpose().reshape(x.shape()) : halves;
}

/// The tables are untracked, row-major and of one shape. The gradient of a rotation is the opposite rotation.
AnyTensor rope_by_kernel(const Rope& problem, const AnyTensor& x, const AnyTensor& cosines, const AnyTensor& sines) {
  const KernelInput rows(x.strides().back() == 1 ? x : fusion::copy(x));
  const KernelInput cosine_table(cosines);
  const KernelInput sine_table(sines);
  AnyTensor result = fusion::allocated(x.shape(), DType::f32, x.device());
  launch_on("rope", {&rows, &cosine_table, &sine_table})
      .rope(problem, rows.array(), cosine_table.array(), sine_table.array(), first_element<float>(result));
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures, [problem, cosines, sines](const Backward& step) {
    return rope_by_kernel(problem, step.gradient, cosines, -sines);
  });
}

}  // namespace

AnyTensor rope(const AnyTensor& x, const AnyTensor* positions, const RopeOptions& options) {
  if (x.rank() < 2 || x.dim(-1) % 2 != 0) {
    fail<ShapeError>("rope: the input {} must be [..., length, size] with an even size", x.shape());
  }
  if (!std::isfinite(options.base) || options.base <= 0) {
    fail<ValueError>("rope: the base is {}: it must be positive and finite", options.base);
  }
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
  const AnyTensor wide_positions = positions != nullptr ? in_dtype(*positions, DType::f64)
                                                        : arange(0, x.dim(-2), 1, Float, {DType::f64, x.device()});
  const AnyTensor angles = rope_angles(wide_positions + options.offset, x.dim(-1) / 2, options.base, wide.dtype());
  fusion::keep(angles);
  const Rope problem = {options.pairing == RopePairing::interleaved, wide.dtype()};
  return in_dtype(!is_tracked(angles) && has_kernel(x.device(), problem)
                      ? rope_by_kernel(problem, wide, cos(angles), sin(angles))
                      : rope_reference(wide, cos(angles), sin(angles), problem.interleaved),
                  plain_dtype(x.dtype()));
}

}  // namespace kiln::detail
