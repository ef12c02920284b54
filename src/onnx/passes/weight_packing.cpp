#include "onnx/passes/weight_packing.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/native.h"
#include "kiln/padding.h"
#include "kiln/reduction.h"
#include "onnx/operators/bit_packing.h"
#include "onnx/operators/codes.h"
#include "ops/quantization/packing.h"

namespace kiln::onnx {
namespace {

/// Complements the codes whose scale is negative, and clears those whose scale is zero. The scales broadcast to the
/// codes. This is a loop on the host because a program that broadcasts over runs as short as a block is slow.
template <class Byte>
AnyTensor for_positive_scales(const AnyTensor& codes, const AnyTensor& scale) {
  std::int64_t run = 1;
  for (int axis = codes.rank() - 1; axis >= 0 && (scale.rank() == 0 || scale.dim(axis) == 1); --axis)
    run *= codes.dim(axis);
  const std::vector<float> scales = scale.to_vector<float>();
  AnyTensor result = codes.clone();
  const Buffer<Byte> bytes = result.buffer<Byte>();
  for (auto next = bytes.begin(); next != bytes.end();) {
    for (const float own : scales) {
      if (own == 0) std::fill_n(next, run, Byte{0});
      if (own < 0) std::transform(next, next + run, next, std::bit_not<Byte>());
      next += run;
    }
  }
  return result;
}

/// `codes` are i8, or are u8 with two 4-bit codes in each. The parameters have one shape.
///
/// A scheme's scales are positive, and a file's need not be. Complementing a code and its zero point negates their
/// difference, so that the scale can be negated too.
AnyTensor with_positive_scales(const Scheme& scheme, const Shape& shape, AnyTensor codes, AnyTensor scale,
                               AnyTensor zero_point) {
  if (!all(is_finite(scale)).item<bool>()) return {};
  const bool is_packed = codes.dtype() == DType::u8;
  if (!all(scale > 0).item<bool>()) {
    codes =
        is_packed ? for_positive_scales<std::uint8_t>(codes, scale) : for_positive_scales<std::int8_t>(codes, scale);
    zero_point = where(scale == 0, 0, where(scale < 0, ~zero_point, zero_point));
    scale = where(scale == 0, 1, abs(scale));
  }
  if (!is_packed) codes = detail::packed_codes(detail::SchemeFormat::of(scheme), codes);
  return detail::assembled({scheme, shape, codes, scale, zero_point});
}

}  // namespace

AnyTensor packed_weight(const LinearWeight& weight, const Axes& order) {
  const AnyTensor& stored = weight.codes.tensor;
  if (!holds_bytes(stored) || stored.size() == 0 || stored.rank() != order.rank()) return {};
  const TensorOptions on_cpu = {.dtype = stored.dtype(), .device = Device::cpu()};
  AnyTensor scale = weight.scale.has_value() ? weight.scale : AnyTensor(ones<Int>(Shape{}, on_cpu)).to(DType::f32);
  AnyTensor zero_point = weight.zero_point.has_value() ? weight.zero_point : AnyTensor(zeros<Int>(Shape{}, on_cpu));
  if (zero_point.dtype() != stored.dtype() || scale.kind() != Float || scale.dtype() == DType::f64) return {};

  const bool is_narrow = weight.codes.narrow != ElementType::undefined;
  Scheme scheme = is_narrow ? Scheme::int4_affine() : Scheme::int8_affine();
  AnyTensor codes = stored.permute(order);
  Shape shape = codes.shape();
  Shape groups;
  if (scale.size() != 1 || zero_point.size() != 1) {
    const std::int64_t stored_axis = checked_axis(weight.axis, stored.rank());
    const std::int64_t axis = std::ranges::find(order, stored_axis) - order.begin();
    if (weight.block == 0) {
      scheme = scheme.per_channel(axis);
      scale = spread_parameter(scale, shape, axis);
      zero_point = spread_parameter(zero_point, shape, axis);
      groups = (scale.size() != 1 ? scale : zero_point).shape();
    } else {
      if (shape.rank() != 2 || axis != 1) return {};
      const std::int64_t block = std::min(weight.block, shape[1]);
      const std::int64_t blocks = blocks_covering(shape[1], block);
      for (AnyTensor* parameter : {&scale, &zero_point}) {
        if (parameter->size() == 1) continue;
        *parameter = parameter->permute(order);
        if (parameter->shape() != Shape{shape[0], blocks}) return {};
        *parameter = parameter->unsqueeze(2);
      }
      scheme = scheme.per_block(block);
      codes = pad(codes, {{.axis = 1, .before = 0, .after = blocks * block - shape[1]}}).reshape({-1, blocks, block});
      shape[1] = blocks * block;
      groups = {shape[0], blocks, 1};
    }
  }
  const auto for_each_group = [&](const AnyTensor& x) {
    return (x.size() == 1 ? x.reshape(Shape{}) : x).expand(groups);
  };
  const int offset = is_narrow ? 8 : 128;
  return with_positive_scales(scheme, shape, signed_codes(codes, offset), for_each_group(scale.to(DType::f32)),
                              for_each_group(signed_codes(zero_point, offset)));
}

AnyTensor packed_weight(const BlockedWeight& weight) {
  if (weight.scales.kind() != Float || weight.scales.dtype() == DType::f64) return {};
  const int middle = 1 << (weight.bits - 1);
  const AnyTensor zero_points =
      weight.zero_points.kind() == Float
          ? AnyTensor(full(weight.scales.shape(), 0, {.dtype = DType::i8, .device = Device::cpu()}))
          : signed_codes(weight.zero_points, middle);
  // Bytes of two codes are in Kiln's order already, and only their signs differ.
  const AnyTensor codes =
      weight.bits == 4 ? weight.bytes ^ 0x88 : signed_codes(unpacked_bytes(weight.bytes, weight.bits), middle);
  const Scheme scheme = weight.bits == 8 ? Scheme::int8_affine() : Scheme::int4_affine();
  return with_positive_scales(scheme.per_block(weight.block), {codes.dim(0), codes.dim(1) * weight.block}, codes,
                              weight.scales.to(DType::f32), zero_points);
}

AnyTensor block_offsets(const BlockedWeight& weight) {
  const AnyTensor shifts = (1 << (weight.bits - 1)) - weight.zero_points.to(DType::f32);
  return (shifts * weight.scales.to(DType::f32)).squeeze(2).clone().eval();
}

}  // namespace kiln::onnx
