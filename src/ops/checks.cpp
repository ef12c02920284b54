// Argument checks that several operations share, and the run-time halves of the rules in kiln/detail/rules.h.
#include "ops/checks.h"

#include <string>

#include "kiln/detail/rules.h"

namespace kiln::detail {

void require_kind(const char* operation, const AnyTensor& x, KindSet allowed, const char* rule) {
  if (!x.has_value() || may_be_in(allowed, x.kind())) return;
  if (rule != nullptr) fail<TypeError>("{}: {} of {}: {}", operation, x.shape(), x.dtype(), rule);
  if (x.kind() == Complex && may_be_in(allowed, Float)) throw_needs_real(operation, x.dtype());
  std::string names;
  for (const Kind kind : {Float, Complex, Int, Bool}) {
    if (may_be_in(allowed, kind)) names += (names.empty() ? "" : " or ") + to_string(kind);
  }
  fail<TypeError>("{}: {} of {}: the tensor is {}, but must be {}; convert it with to", operation, x.shape(), x.dtype(),
                  x.kind(), names);
}

void throw_needs_real(const char* operation, DType dtype) {
  fail<TypeError>("{}: it needs real numbers, and not {}; take abs(z), real(z) or imag(z)", operation, dtype);
}

void require_rank(const char* operation, const AnyTensor& x, int least, int most, const char* rule) {
  if (x.has_value() && !may_be_between(least, most, x.rank()))
    fail<ShapeError>("{}: {}: {}", operation, x.shape(), rule);
}

void require_rank_change(const char* operation, const AnyTensor& x, int change) {
  require_rank(operation, x, -change, max_rank - change,
               change < 0 ? "the tensor has too few axes for this operation" : "a tensor has at most 8 axes");
}

DType checked_dtype(const char* operation, std::optional<DType> requested, Kind kind, DType fallback) {
  const DType dtype = requested.value_or(fallback);
  if (dtype == DType::qfloat) fail<TypeError>("{}: only quantize makes a qfloat tensor", operation);
  if (kind_of(dtype) != kind) {
    fail<TypeError>(
        "{0}: {1} is of kind {2}, but the result is {3}; name the kind, as in to<{2}>(dtype) or full<{2}>(...)",
        operation, dtype, kind_of(dtype), kind);
  }
  return dtype;
}

void check_kind_holds(const char* operation, DType dtype, const Scalar& value) {
  if (value.kind() > kind_of(dtype)) {
    fail<TypeError>("{}: the {} scalar {} does not go with a tensor of {}", operation, value.kind(), value, dtype);
  }
}

void check_holds(const char* operation, DType dtype, const Scalar& value) {
  check_kind_holds(operation, dtype, value);
  if (kind_of(dtype) == Int && compare_to_range(value, dtype) != 0) {
    fail<ValueError>("{}: {} is outside the range of {}, {} to {}", operation, value, dtype, lowest_value(dtype),
                     highest_value(dtype));
  }
}

DType promoted_dtype(const char* operation, DType a, DType b) {
  if (a == b) return plain_dtype(a);
  if (kind_of(a) != kind_of(b) && !mixes_as_complex(kind_of(a), kind_of(b)))
    fail<TypeError>("{}: {} and {} are of different kinds; convert one with to", operation, a, b);
  const std::optional<DType> common = common_dtype(plain_dtype(a), plain_dtype(b));
  if (!common) fail<TypeError>("{}: no dtype holds both {} and {}; convert one with to", operation, a, b);
  return *common;
}

Shape checked_broadcast(const char* operation, const Shape& a, const Shape& b) {
  const std::optional<Shape> both = broadcast_shapes(a, b);
  if (!both) {
    fail<ShapeError>("{}: {} and {} do not broadcast: from the last axis back, sizes must be equal or 1", operation, a,
                     b);
  }
  checked_count(operation, *both);
  return *both;
}

void check_tolerance(const char* operation, const Tolerance& tolerance) {
  if (tolerance.absolute >= 0 && tolerance.relative >= 0) return;
  fail<ValueError>("{}: absolute {}, relative {}: a tolerance is zero or more", operation, tolerance.absolute,
                   tolerance.relative);
}

Shape resolved_shape(const char* operation, const Shape& requested, const Shape& source) {
  Shape shape = requested;
  std::int64_t* unknown = nullptr;
  for (std::int64_t& size : shape) {
    if (size != -1) continue;
    if (unknown != nullptr) fail<ShapeError>("{}: {} to {}: only one size may be -1", operation, source, requested);
    unknown = &size;
    size = 1;
  }
  const std::int64_t count = count_of(source);
  const std::int64_t known = checked_count(operation, shape);
  if (unknown == nullptr) {
    if (known != count) {
      fail<ShapeError>("{}: {} to {}: element counts {} and {} differ", operation, source, requested, count, known);
    }
    return shape;
  }
  if (known == 0)
    fail<ShapeError>("{}: {} to {}: -1 beside a size of 0 has no one value", operation, source, requested);
  if (count % known != 0) {
    fail<ShapeError>("{}: {} to {}: {} elements do not divide by {}", operation, source, requested, count, known);
  }
  *unknown = count / known;
  return shape;
}

}  // namespace kiln::detail
