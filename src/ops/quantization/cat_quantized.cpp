// Joins quantized tensors by joining their codes and their parameters.
#include <algorithm>
#include <optional>
#include <vector>

#include "core/fail.h"
#include "core/same_device.h"
#include "core/shape/axes.h"
#include "kiln/joining.h"
#include "kiln/quantization.h"
#include "ops/indexing/joining.h"
#include "ops/operators.h"
#include "ops/quantization/packing.h"

namespace kiln::detail {
namespace {

constexpr const char* cat_name = "cat_quantized";

/// The scheme of `x`, with its axis of channels counted from the front, so that both spellings compare equal.
Scheme canonical_scheme(const AnyTensor& x) {
  const Scheme scheme = scheme_of(x);
  const std::optional<std::int64_t> axis = scheme.channel_axis();
  return axis && *axis < 0 ? scheme.per_channel(*axis + x.rank()) : scheme;
}

/// The parts of each tensor that is not empty. Throws unless they all have one scheme and line up with it.
std::vector<QuantizedParts> parts_to_join(const TensorList& tensors) {
  std::vector<QuantizedParts> parts;
  std::size_t first = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const AnyTensor& x = tensors[i];
    if (x.dtype() != DType::qfloat) {
      fail<TypeError>("{}: tensor {} is {}, not quantized; quantize it, or use cat", cat_name, i, x.dtype());
    }
    check_same_device(cat_name, tensors[0].device(), x.device());
    if (x.size() == 0) continue;
    std::optional<QuantizedParts> own = parts_of(x);
    if (!own) {
      fail<ShapeError>("{}: tensor {} is a {} view that cuts across the groups of {} as {}; use cat", cat_name, i,
                       x.shape(), view_of(x).quantization->shape, scheme_of(x));
    }
    if (parts.empty()) first = i;
    if (canonical_scheme(x) != canonical_scheme(tensors[first])) {
      fail<TypeError>("{}: tensor {} is {} and tensor {} is {}: they must have one scheme", cat_name, first,
                      scheme_of(tensors[first]), i, own->scheme);
    }
    parts.push_back(std::move(*own));
  }
  return parts;
}

bool have_same_parameters(const std::vector<QuantizedParts>& parts) {
  const auto same = [](const AnyTensor& a, const AnyTensor& b) {
    return !a.has_value() || reduce_all(ReduceOp::all, a == b).item<bool>();
  };
  return std::all_of(parts.begin() + 1, parts.end(), [&](const QuantizedParts& part) {
    return same(part.scales, parts[0].scales) && same(part.zero_points, parts[0].zero_points);
  });
}

/// Joins one member of all the parts. The result has no value if the member has none.
AnyTensor cat_member(const std::vector<QuantizedParts>& parts, AnyTensor QuantizedParts::* member, int axis) {
  if (!(parts[0].*member).has_value()) return {};
  TensorList members;
  for (const QuantizedParts& part : parts) members.push_back(part.*member);
  return cat(members, axis);
}

/// The scheme, scales and zero points of the joined tensor, for a format without blocks of its own.
QuantizedParts cat_parameters(std::vector<QuantizedParts> parts, int axis) {
  Scheme scheme = parts[0].scheme;
  const std::optional<std::int64_t> channels = scheme.channel_axis();
  if (!scheme.block_size() && (!channels || checked_axis(cat_name, *channels, parts[0].shape) != axis)) {
    // The groups run along the joined axis, so each of them spans all the tensors.
    if (have_same_parameters(parts)) return parts[0];
    if (channels) {
      fail<ValueError>(
          "{}: the tensors are {} with different parameters, so they can be joined only along their channels, and not "
          "along axis {}",
          cat_name, scheme, axis);
    }
    scheme = scheme.per_channel(axis);
    for (QuantizedParts& part : parts) {
      part.scales = part.scales.expand({part.shape[axis]});
      if (part.zero_points.has_value()) part.zero_points = part.zero_points.expand({part.shape[axis]});
    }
  }
  const int along = scheme.block_size() ? axis : 0;
  return {.scheme = scheme,
          .shape = {},
          .packed = {},
          .scales = cat_member(parts, &QuantizedParts::scales, along),
          .zero_points = cat_member(parts, &QuantizedParts::zero_points, along)};
}

}  // namespace

AnyTensor cat_quantized(const TensorList& tensors, std::int64_t axis) {
  const int along = checked_cat_axis(cat_name, tensors, axis);
  const std::vector<QuantizedParts> parts = parts_to_join(tensors);
  if (parts.empty()) return tensors[0].reshape(cat(tensors, along).shape());
  const SchemeFormat& format = SchemeFormat::of(parts[0].scheme);
  if (format.has_blocks()) {
    const AnyTensor packed = cat_member(parts, &QuantizedParts::packed, along);
    Shape shape = packed.shape();
    shape.back() = shape.back() / format.block_bytes * format.block_values;
    return assembled({parts[0].scheme, shape, packed});
  }

  QuantizedParts joined = cat_parameters(parts, along);
  // Two 4-bit codes share a byte, even across the end of a row, so the codes are joined as whole bytes.
  TensorList all_codes;
  for (const AnyTensor& x : tensors) all_codes.push_back(codes(x));
  const AnyTensor integers = cat(all_codes, along);
  joined.shape = integers.shape();
  joined.packed = packed_codes(format, integers);
  return assembled(joined);
}

}  // namespace kiln::detail
