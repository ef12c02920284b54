// Converts between a quantized tensor and its packed codes, scales and zero points.
#include "ops/quantization/packing.h"

#include "backend/backend.h"
#include "core/quantization/grouping.h"
#include "fusion/fusion.h"
#include "fusion/limits.h"
#include "fusion/observer.h"
#include "kiln/quantization.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// A ready block that holds just the elements of `x`, in order, and that nobody can change.
Ref<Block> block_of_just(const AnyTensor& x) {
  if (!x.has_value()) return nullptr;
  const View& view = view_of(x);
  if (view.is_whole() && !view.storage->pinned()) {
    note_read(x.eval());
    return view.storage->block();
  }
  const AnyTensor copy = fusion::allocated(x.shape(), x.dtype(), x.device());
  if (x.size() > 0) fusion::store(x, fusion::array_of(copy));
  return view_of(copy).storage->block();
}

AnyTensor quantized_over(Ref<Block> block, const Layout& layout, Ref<const QuantizationParameters> parameters) {
  AnyTensor result = tensor_over(std::move(block), layout, DType::qfloat);
  view_of(result).quantization = std::move(parameters);
  return result;
}

AnyTensor assembled_over(Ref<Block> packed, const QuantizedParts& parts) {
  Ref<QuantizationParameters> parameters = parameters_for(parts.scheme, parts.shape);
  parameters->scales = block_of_just(parts.scales);
  parameters->zero_points = block_of_just(parts.zero_points);
  return quantized_over(std::move(packed), row_major(parts.shape), std::move(parameters));
}

/// `groups` numbers the blocks of a format that has them.
AnyTensor packed_part(const AnyTensor& x, Layout groups) {
  const View& view = view_of(x);
  const QuantizationParameters& parameters = *view.quantization;
  const SchemeFormat& format = parameters.format;
  if (format.has_blocks()) {
    for (std::int64_t& stride : groups.strides) stride *= format.block_bytes;
    groups.offset *= format.block_bytes;
    groups.shape.back() *= format.block_bytes;
    groups.strides.back() = 1;
    return tensor_over(view.storage->block(), groups, DType::u8);
  }
  if (stores_i8(format)) return tensor_over(view.storage->block(), view.layout, DType::i8);
  const bool has_own_bytes =
      view.layout.offset % 2 == 0 && (x.size() % 2 == 0 || x.size() == count_of(parameters.shape));
  if (!x.is_contiguous() || !has_own_bytes) return packed_codes(format, decoded(x, DType::i8));
  return tensor_over(view.storage->block(), {{format.bytes_for(x.size())}, {1}, view.layout.offset / 2}, DType::u8);
}

}  // namespace

PackedForm packed_form(const Scheme& scheme, const Shape& shape) {
  const SchemeFormat& format = SchemeFormat::of(scheme);
  if (stores_i8(format)) return {DType::i8, shape};
  if (!format.has_blocks()) return {DType::u8, {format.bytes_for(count_of(shape))}};
  Shape rows = shape;
  rows.back() = format.bytes_for(shape.back());
  return {DType::u8, rows};
}

AnyTensor packed_codes(const SchemeFormat& format, const AnyTensor& integers) {
  if (stores_i8(format)) return in_dtype(integers, DType::i8);
  // Two adjacent codes are read as one u16, since whole vectors load far faster than every other element.
  const AnyTensor pairs = fusion::allocated({format.bytes_for(integers.size())}, DType::u16, integers.device());
  if (integers.size() > 0) {
    fusion::write(pairs.narrow(0, -1, 1), 0);
    fusion::store(integers, {fusion::array_of(pairs).memory, row_major(integers.shape()), DType::i8});
  }
  return ((pairs & 0x0F) | (binary(Op::shift_right, pairs, 4) & 0xF0)).to(DType::u8);
}

AnyTensor assembled(const QuantizedParts& parts) { return assembled_over(block_of_just(parts.packed), parts); }

AnyTensor assembled_in_place(const QuantizedParts& parts) {
  return assembled_over(view_of(parts.packed).storage->block(), parts);
}

std::optional<QuantizedParts> parts_of(const AnyTensor& x) {
  note_read(x);
  const QuantizationParameters& parameters = *view_of(x).quantization;
  const std::optional<Alignment> alignment = alignment_of(parameters, view_of(x).layout);
  if (!alignment) return std::nullopt;
  QuantizedParts parts = {alignment->scheme, x.shape(), packed_part(x, alignment->groups)};
  if (parameters.scales) parts.scales = tensor_over(parameters.scales, alignment->groups, DType::f32);
  if (parameters.zero_points) parts.zero_points = tensor_over(parameters.zero_points, alignment->groups, DType::i8);
  return parts;
}

AnyTensor quantized_copy(const AnyTensor& x) {
  const View& view = view_of(x);
  if (!alignment_of(*view.quantization, view.layout)) return fusion::copy(dequantize(x));
  // A copy of a few rows should not keep all the others alive, and no copy may refer to a mapped file.
  if (view.storage->pinned() || !x.is_contiguous() ||
      x.size() < count_of(view.quantization->shape) / small_part_divisor) {
    return assembled(*parts_of(x));
  }
  note_read(x);
  Layout layout = row_major(x.shape());
  layout.offset = view.layout.offset;
  return quantized_over(view.storage->block(), layout, view.quantization);
}

AnyTensor decoded(const AnyTensor& x, DType dtype) {
  AnyTensor result = fusion::allocated(x.shape(), dtype, x.device());
  if (x.size() > 0) launch_on(x.device(), x.size()).decode(fusion::array_of(x), dtype, fusion::array_of(result).memory);
  return result;
}

}  // namespace kiln::detail
