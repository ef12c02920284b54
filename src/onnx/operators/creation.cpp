// Operators that make a tensor of constant or regular content.
#include "kiln/creation.h"

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

Outputs run_constant_of_shape(const Call& c) {
  const Shape shape = c.integers(0);
  const Device device = c.device_for(shape);
  if (!c.attributes.has("value")) return zeros(shape, {.dtype = DType::f32, .device = device});
  const Value& value = c.attributes.value("value");
  const AnyTensor& x = value.tensor;
  return Value(detail::full("full", shape, host_scalar(x), x.kind(), {.dtype = x.dtype(), .device = device}),
               value.narrow);
}

template <class T>
AnyTensor range_of(const Call& c, T start, T limit, T delta) {
  if (delta > 0 ? limit < start : limit > start) limit = start;
  // The length only chooses the device here, and arange() refuses one that is not finite.
  const double length =
      delta == 0 ? 0 : (static_cast<double>(limit) - static_cast<double>(start)) / static_cast<double>(delta);
  const Device device = c.device_for({length < 0x1p62 ? static_cast<std::int64_t>(length) : 0});
  return arange(start, limit, delta, {.dtype = c.tensor(0).dtype(), .device = device});
}

Outputs run_range(const Call& c) {
  if (c.tensor(0).kind() == Int) return range_of(c, c.integer(0), c.integer(1), c.integer(2));
  const AnyTensor values = range_of(c, c.number(0), c.number(1), c.number(2));
  if (!c.tensor(0).requires_grad() && !c.tensor(2).requires_grad()) return values;
  const AnyTensor steps = arange(values.size(), c.options(DType::i64)).to<Float>(values.dtype());
  return c[0].reshape({}) + steps * c[2].reshape({});
}

Outputs run_eye_like(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  if (x.rank() != 2) fail<ShapeError>("{} is not a matrix", x.shape());
  const DType dtype = c.attributes.has("dtype") ? dtype_named(c.attributes.integer("dtype")) : result_dtype_for(x);
  AnyTensor result = detail::full("zeros", x.shape(), false, kind_of(dtype), c.options(dtype));
  result.diagonal(c.attributes.integer("k", 0)).fill(true);
  return result;
}

Outputs run_one_hot(const Call& c) {
  const std::int64_t depth = c.integer(1);
  const AnyTensor values = c[2].flatten();
  if (depth < 0) fail<ValueError>("the depth, {}, is negative", depth);
  if (values.size() != 2) fail<ShapeError>("the values are {}, and must be two", c.tensor(2).shape());
  const AnyTensor given = c[0];
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", -1), given.rank() + 1);
  AnyTensor indices = given.to(DType::i64);
  if (c.opset() >= 11 && given.dtype() != DType::u64) indices = where(indices < 0, indices + depth, indices);
  const AnyTensor classes = unsqueezed_to_rank(arange(depth, c.options(DType::i64)), given.rank() + 1 - axis);
  return where(indices.unsqueeze(axis) == classes, values.slice(1), values.slice(0));
}

}  // namespace

Family creation_operators() {
  static constexpr Operator rows[] = {
      {.type = "ConstantOfShape",
       .since = 9,
       .run = run_constant_of_shape,
       .attributes = "value",
       .settings = {0},
       .folding = Folding::if_values_are_small,
       .sets_types = true},
      // Floats are computed in f64, which is at least as exact as any stash_type.
      {"Range", 11, run_range, "stash_type", {0, 1, 2}, {}, Folding::if_values_are_small},
      {"EyeLike", 9, run_eye_like, "dtype k", {}, {}, Folding::always},
      {"OneHot", 9, run_one_hot, "axis", {1}, {0, 2}, Folding::if_values_are_small},
  };
  return rows;
}

}  // namespace kiln::onnx
