// MatMulNBits and GatherBlockQuantized, whose weights have a scale for each block.
#include "onnx/operators/block_quantization.h"

#include <algorithm>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/floating_point.h"
#include "kiln/indexing.h"
#include "kiln/products.h"
#include "onnx/operators/bit_packing.h"
#include "onnx/operators/codes.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

/// This runs only for a weight that could not be packed at load.
Outputs run_matmul_nbits(const Call& c) {
  const AnyTensor x = c[0];
  const std::int64_t outputs = c.attributes.integer("N");
  AnyTensor y;
  if (c[1].size() == 0) {
    // An empty weight stands for a projection that is left out.
    if (x.rank() == 0 || outputs < 0) fail<ShapeError>("A is {} and N is {}", x.shape(), outputs);
    Shape shape = x.shape();
    shape.back() = outputs;
    y = zeros(shape, c.options(DType::f32));
  } else {
    const BlockedWeight weight(c.attributes, c[1], c[2], c.optional(3));
    const AnyTensor codes = unpacked_bytes(weight.bytes, weight.bits);
    if (c.has(4)) {
      const AnyTensor blocks = c[4].flatten().narrow(0, 0, weight.depth);
      y = linear(
          x, values_of_codes(codes.flatten(1, 2).narrow(1, 0, weight.depth), take(weight.scales.squeeze(2), 1, blocks),
                             take(weight.zero_points.squeeze(2), 1, blocks)));
    } else {
      y = linear(x, values_of_codes(codes, weight.scales, weight.zero_points).flatten(1, 2).narrow(1, 0, weight.depth));
    }
  }
  if (c.has(5)) y = y + c[5].expand(y.shape());
  return x.dtype() == DType::qfloat ? y : y.to(x.dtype());
}

/// The indices of a gather as a vector, counted from the front.
AnyTensor indices_from_front(const AnyTensor& indices, std::int64_t size) {
  if (indices.kind() != Int) fail<TypeError>("the indices are {}, and must be integers", indices.dtype());
  const AnyTensor flat = indices.reshape({indices.size()}).to(DType::i64);
  return where(flat < 0, flat + size, flat);
}

/// Calls `slices` with indices that are in range, and gives zeros for the others.
AnyTensor slices_or_zeros(const AnyTensor& indices, const Shape& shape, std::int64_t axis, const auto& slices) {
  const AnyTensor is_inside = (indices >= 0) & (indices < shape[axis]);
  Shape along = shape;
  std::ranges::fill(along, 1);
  along[axis] = indices.size();
  return where(is_inside.reshape(along), slices(where(is_inside, indices, 0)), 0);
}

AnyTensor with_axes_of_indices(const AnyTensor& slices, std::int64_t axis, const Shape& indices) {
  Shape shape = std::span(slices.shape().begin(), slices.shape().begin() + axis);
  for (const std::int64_t size : indices) shape.push_back(size);
  for (std::int64_t later = axis + 1; later < slices.rank(); ++later) shape.push_back(slices.dim(later));
  return slices.reshape(shape);
}

Outputs run_gather_block_quantized(const Call& c) {
  const AnyTensor data = c[0];
  const std::int64_t axis = checked_axis(c.attributes.integer("gather_axis", 0), data.rank());
  const std::int64_t block_axis = checked_axis(c.attributes.integer("quantize_axis", 1), data.rank());
  const bool is_packed = code_type_of(c.value(0)) == ElementType::uint8;
  const std::int64_t bits = is_packed ? c.attributes.integer("bits", 4) : 8;
  if (bits < 8 && axis == data.rank() - 1) fail<ValueError>("it cannot gather along the axis that is packed");
  if (data.size() == 0) fail<ShapeError>("the data {} is empty", data.shape());
  Shape groups = data.shape();
  groups.back() *= 8 / bits;
  const std::int64_t stated_block = c.attributes.integer("block_size", 128);
  const std::int64_t block = stated_block == 0 ? groups[block_axis] : stated_block;
  groups[block_axis] = blocks_covering(groups[block_axis], block);
  if (c[2].rank() != data.rank() || c[2].dim(block_axis) != groups[block_axis])
    fail<ShapeError>("the scales are {}, and must be {}", c[2].shape(), groups);

  const auto slices = [&](const AnyTensor& indices) {
    const AnyTensor of_groups = axis == block_axis ? floor_divide(indices, block) : indices;
    const auto unpacked = [&](const AnyTensor& x) { return is_packed ? unpacked_bytes(x, bits) : x; };
    const AnyTensor codes = unpacked(take(data, axis, indices));
    const auto spread = [&](const AnyTensor& x) {
      return axis == block_axis ? x : spread_parameter(x, codes.shape(), block_axis, block);
    };
    AnyTensor zero_points = full(Shape{}, is_packed ? 1 << (bits - 1) : 0, c.options(DType::u8));
    if (c.has(3)) {
      Shape stored = groups;
      stored.back() = blocks_covering(groups.back(), 8 / bits);
      zero_points = unpacked(take(c[3].expand(stored), axis, of_groups));
      zero_points = spread(bits < 8 ? zero_points.narrow(-1, 0, groups.back()) : zero_points);
    }
    return values_of_codes(codes, spread(take(c[2].expand(groups), axis, of_groups)), zero_points);
  };
  const AnyTensor y = slices_or_zeros(indices_from_front(c[1], data.dim(axis)), data.shape(), axis, slices);
  return with_axes_of_indices(y, axis, c[1].shape()).to(c[2].dtype());
}

/// Takes rows of a quantized matrix, up to the length "depth".
Outputs run_packed_gather(const Call& c) {
  const AnyTensor weight = c[0];
  const auto rows = [&](const AnyTensor& chosen) {
    return take(weight, 0, chosen).narrow(1, 0, c.attributes.integer("depth"));
  };
  const AnyTensor y = c.attributes.flag("zeros_outside")
                          ? slices_or_zeros(indices_from_front(c[1], weight.dim(0)), weight.shape(), 0, rows)
                          : rows(c[1].reshape({c[1].size()}));
  return with_axes_of_indices(y, 0, c[1].shape()).to(dtype_named(c.attributes.integer("to")));
}

std::string refuse_block_layout(const Node& node) {
  const std::int64_t bits = node.attributes.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) return fmt::format("{} bits", bits);
  return node.attributes.flag("weight_prepacked") ? "a weight that is prepacked for CUDA" : "";
}

constexpr Operator block_quantization_table[] = {
    {.type = "com.microsoft.MatMulNBits",
     .since = 1,
     .run = run_matmul_nbits,
     .attributes = "K N accuracy_level bits block_size weight_prepacked",
     .statistics = {2, 3, 4},
     .sets_types = true,
     .refusal = refuse_block_layout},
    {.type = "com.microsoft.GatherBlockQuantized",
     .since = 1,
     .run = run_gather_block_quantized,
     .attributes = "bits block_size gather_axis quantize_axis",
     .statistics = {2, 3},
     .sets_types = true,
     .refusal = refuse_block_layout},
    {.type = "kiln.PackedGather", .since = 1, .run = run_packed_gather, .statistics = {0}},
};

}  // namespace

BlockedWeight::BlockedWeight(const Attributes& attributes, const AnyTensor& given_bytes, const AnyTensor& given_scales,
                             const AnyTensor& given_zero_points)
    : bits(attributes.integer("bits", 4)), block(attributes.integer("block_size")), depth(attributes.integer("K")) {
  const std::int64_t outputs = attributes.integer("N");
  if (outputs < 1 || depth < 1 || block < 8 || block % 8 != 0)
    fail<ValueError>("K is {}, N is {} and block_size is {}; the last must be a multiple of 8", depth, outputs, block);
  if (given_bytes.dtype() != DType::u8) fail<TypeError>("B is {}, and must be u8", given_bytes.dtype());
  const std::int64_t blocks = blocks_covering(depth, block);
  bytes = given_bytes.reshape({outputs, blocks, block / 8 * bits});
  const Shape groups = {outputs, blocks, 1};
  scales = given_scales.reshape(groups);
  if (!given_zero_points.has_value()) {
    zero_points = full(groups, 1 << (bits - 1), {.dtype = DType::u8, .device = bytes.device()});
  } else if (given_zero_points.kind() == Float) {
    zero_points = given_zero_points.reshape(groups);
  } else {
    const AnyTensor rows = given_zero_points.reshape({outputs, blocks_covering(blocks, 8 / bits)});
    zero_points = unpacked_bytes(rows, bits).narrow(1, 0, blocks).unsqueeze(2);
  }
}

Family block_quantization_operators() { return block_quantization_table; }

}  // namespace kiln::onnx
