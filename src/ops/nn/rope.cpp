#include "kiln/rope.h"

#include <cmath>
#include <numbers>

#include "autodiff/graph.h"
#include "backend/attention.h"
#include "backend/fast_kernels.h"
#include "core/fail.h"
#include "kiln/joining.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// [positions..., pairs] in `dtype`, from f64 positions.
AnyTensor rope_angles(const AnyTensor& positions, std::int64_t pairs, double base, DType dtype) {
  constexpr double turn = 2 * std::numbers::pi;
  const AnyTensor indices = arange(0, pairs, 1, Float, {DType::f64, positions.device()});
  const AnyTensor frequencies = pow(base, indices / static_cast<double>(-pairs));
  if (dtype == DType::f64) return positions.unsqueeze(-1) * frequencies;
  // Whole turns would take up the few digits of an f32.
  const AnyTensor turns = positions.unsqueeze(-1) * (frequencies / turn);
  return ((turns - round(turns.detach())) * turn).to(dtype);
}

AnyTensor rotation_reference(const AnyTensor& x, const AnyTensor& cosines, const AnyTensor& sines, bool neighbours) {
  const std::int64_t pairs = x.dim(-1) / 2;
  const auto member = [&](std::int64_t i) {
    if (!neighbours) return x.narrow(-1, i * pairs, pairs);
    return x.swap_dims(0, -1).slice(Range{.start = i, .step = 2}).swap_dims(0, -1);
  };
  const AnyTensor a = member(0);
  const AnyTensor b = member(1);
  const AnyTensor halves = cat({a * cosines - b * sines, b * cosines + a * sines}, -1);
  return neighbours ? halves.reshape({-1, 2, pairs}).transpose().reshape(x.shape()) : halves;
}

/// The tables are untracked, row-major and of one shape. The gradient of a rotation is the opposite rotation.
AnyTensor rotation_by_kernel(const AttentionKernels* kernels, const AnyTensor& x, const AnyTensor& cosines,
                             const AnyTensor& sines, bool neighbours) {
  const AnyTensor rows = x.strides().back() == 1 ? fusion::steady(x) : fusion::copy(x);
  Shape table_shape = x.shape();
  table_shape.back() /= 2;
  const auto table = [&](const AnyTensor& values) {
    Array array = fusion::array_of(values);
    array.layout = broadcast(array.layout, table_shape);
    return array;
  };
  AnyTensor result = fusion::allocated(x.shape(), DType::f32, x.device());
  launch_over("rope", {&rows, &cosines, &sines}, kernels)
      ->rotate(fusion::array_of(rows), table(cosines), table(sines), neighbours, first_element<float>(result));
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures, [kernels, cosines, sines, neighbours](const Backward& step) {
    return rotation_by_kernel(kernels, step.gradient, cosines, -sines, neighbours);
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
  const AnyTensor places = positions != nullptr ? in_dtype(*positions, DType::f64)
                                                : arange(0, x.dim(-2), 1, Float, {DType::f64, x.device()});
  const AnyTensor angles = rope_angles(places + options.offset, x.dim(-1) / 2, options.base, wide.dtype());
  fusion::keep(angles);
  const bool neighbours = options.pairing == RopePairing::interleaved;
  const AttentionKernels* kernels = fast_kernels(x.device()).attention;
  return in_dtype(kernels == nullptr || wide.dtype() != DType::f32 || is_tracked(angles)
                      ? rotation_reference(wide, cos(angles), sin(angles), neighbours)
                      : rotation_by_kernel(kernels, wide, cos(angles), sin(angles), neighbours),
                  plain_dtype(x.dtype()));
}

}  // namespace kiln::detail
