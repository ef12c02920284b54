// Pack, Unpack and DequantizePacked.
#include "onnx/operators/bit_packing.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "io/common/errors.h"
#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/floating_point.h"
#include "kiln/joining.h"
#include "kiln/padding.h"
#include "kiln/reduction.h"
#include "onnx/operators/codes.h"
#include "onnx/operators/families.h"
#include "ops/quantization/packing.h"

namespace kiln::onnx {
namespace {

/// A group of codes is stored as the number whose digits they are.
struct DigitGroups {
  explicit DigitGroups(const Attributes& attributes) {
    if (attributes.has("bits") == attributes.has("radix") || attributes.has("radix") != attributes.has("group_size"))
      fail<ValueError>("it needs either bits, or radix and group_size");
    const std::int64_t code_bits = attributes.integer("bits", 1);
    if (code_bits < 1 || code_bits > 8) fail<ValueError>("bits is {}, and must be from 1 to 8", code_bits);
    radix = attributes.integer("radix", std::int64_t{1} << code_bits);
    if (radix < 2 || radix > 256) fail<ValueError>("radix is {}, and must be from 2 to 256", radix);
    size = attributes.integer("group_size", 1);
    if (size < 1) fail<ValueError>("group_size is {}, and must be positive", size);
    std::int64_t numbers = 1;
    for (std::int64_t digit = 0; digit < size; ++digit, numbers *= radix) {
      if (numbers > std::numeric_limits<std::int64_t>::max() / radix)
        fail<ValueError>("{} digits of radix {} do not fit in 63 bits", size, radix);
      places.push_back(numbers);
    }
    bits = 64 - std::countl_zero(static_cast<std::uint64_t>(numbers - 1));
  }

  std::int64_t words_for(std::int64_t count, std::int64_t word_bits) const {
    if (count < 0 || count > std::int64_t{1} << 56) fail<ValueError>("a count of {} is out of range", count);
    return blocks_covering(blocks_covering(count, size) * bits, word_bits);
  }

  std::int64_t radix = 0;
  std::int64_t size = 0;
  std::int64_t bits = 0;
  Integers places;
};

AnyTensor bit_positions(std::int64_t count, Device device) {
  return arange(count, {.dtype = DType::i64, .device = device});
}

/// Cuts or lengthens the rows of a matrix to `count` runs of `length`, which become a new axis.
AnyTensor in_runs(const AnyTensor& rows, std::int64_t count, std::int64_t length) {
  return pad(rows, {{.axis = 1, .before = 0, .after = count * length - rows.dim(1)}})
      .reshape({rows.dim(0), count, length});
}

/// Reads the rows of a matrix as streams of `from` bits for each element, and gives `count` numbers of `to` bits.
AnyTensor regrouped_bits(const AnyTensor& rows, std::int64_t from, std::int64_t count, std::int64_t to) {
  const AnyTensor bits = ((rows.to(DType::i64).unsqueeze(2) >> bit_positions(from, rows.device())) & 1).to(DType::u8);
  return sum(in_runs(bits.flatten(1, 2), count, to).to(DType::i64) << bit_positions(to, rows.device()), 2);
}

/// Applies `change` to the runs along the node's axis, as the rows of a matrix. They become `length` long.
AnyTensor changed_along_axis(const Call& c, std::int64_t length, DType dtype, const auto& change) {
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", -1), c[0].rank());
  const AnyTensor x = c[0].movedim(axis, -1);
  Shape shape = x.shape();
  shape.back() = length;
  if (x.size() == 0) return zeros<Int>(shape, c.options(dtype)).movedim(-1, axis);
  return change(x.reshape({-1, x.dim(-1)})).to(dtype).reshape(shape).movedim(-1, axis);
}

std::int64_t length_along_axis(const Call& c) {
  return c[0].dim(checked_axis(c.attributes.integer("axis", -1), c[0].rank()));
}

std::int64_t bits_of_word(DType dtype) {
  if (dtype != DType::u8 && dtype != DType::u32) fail<TypeError>("the words are {}, and must be u8 or u32", dtype);
  return dtype == DType::u8 ? 8 : 32;
}

Outputs run_pack(const Call& c) {
  const DigitGroups groups(c.attributes);
  const DType dtype = dtype_named(c.attributes.integer("output_type", 2));
  const std::int64_t count = length_along_axis(c);
  const std::int64_t words = groups.words_for(count, bits_of_word(dtype));
  return changed_along_axis(c, words, dtype, [&](const AnyTensor& rows) {
    const AnyTensor digits = in_runs(rows, blocks_covering(count, groups.size), groups.size).to(DType::i64);
    const AnyTensor numbers = sum(digits * host_vector(groups.places).to(c.device()), 2);
    return regrouped_bits(numbers, groups.bits, words, bits_of_word(dtype));
  });
}

Outputs run_unpack(const Call& c) {
  const DigitGroups groups(c.attributes);
  const std::int64_t word_bits = bits_of_word(c[0].dtype());
  const std::int64_t count = c.integer(1);
  if (const std::int64_t words = groups.words_for(count, word_bits); words != length_along_axis(c))
    fail<ShapeError>("{} codes take {} words, and the input is {}", count, words, c[0].shape());
  return changed_along_axis(c, count, DType::u8, [&](const AnyTensor& rows) {
    const AnyTensor numbers = regrouped_bits(rows, word_bits, blocks_covering(count, groups.size), groups.bits);
    const AnyTensor digits =
        floor_divide(numbers.unsqueeze(2), host_vector(groups.places).to(c.device())) % groups.radix;
    return digits.to(DType::u8).flatten(1, 2).narrow(1, 0, count);
  });
}

/// A format of GGUF that Kiln has no scheme for. A block starts with its scale, and has a run of codes.
struct SimpleBlocks {
  std::string_view name;
  std::int64_t values;
  std::int64_t bytes;
  std::int64_t scale_bytes;
  std::int64_t first_code;
  std::int64_t bits;
};

constexpr SimpleBlocks simple_block_formats[] = {
    {"gguf:q8_1", 32, 36, 2, 4, 8},
    {"gguf:q8_k", 256, 292, 4, 4, 8},
    {"gguf:q1_0", 128, 18, 2, 2, 1},
    {"gguf:q2_0", 64, 18, 2, 2, 2},
};

const SimpleBlocks* find_simple_blocks(std::string_view name) {
  const auto* found = std::ranges::find(simple_block_formats, name, &SimpleBlocks::name);
  return found != std::end(simple_block_formats) ? found : nullptr;
}

const detail::SchemeFormat* find_gguf_format(std::string_view name) {
  for (const detail::SchemeFormat& format : detail::SchemeFormat::all()) {
    if (format.has_blocks() && name == std::string("gguf:") + format.name) return &format;
  }
  return nullptr;
}

AnyTensor decoded_simple_blocks(const SimpleBlocks& format, const AnyTensor& blocks) {
  const AnyTensor word = regrouped_bits(blocks.narrow(1, 0, format.scale_bytes), 8, 1, 8 * format.scale_bytes);
  const AnyTensor scale = format.scale_bytes == 2 ? bit_cast<Float>(word.to(DType::u16), DType::f16)
                                                  : bit_cast<Float>(word.to(DType::u32), DType::f32);
  const AnyTensor bytes = blocks.narrow(1, format.first_code, format.values * format.bits / 8);
  if (format.bits == 8) return values_of_codes(bit_cast(bytes, DType::i8), scale, {});
  return (unpacked_bytes(bytes, format.bits).to(DType::f32) * (format.bits == 1 ? 2 : 1) - 1) * scale.to(DType::f32);
}

Outputs run_dequantize_packed(const Call& c) {
  return values_of_gguf_blocks(c.attributes, c[0]).to(dtype_named(c.attributes.integer("output_dtype", 1)));
}

std::string refuse_packed_format(const Node& node) {
  const std::string_view name = node.attributes.text("format");
  if (find_simple_blocks(name) != nullptr || find_gguf_format(name) != nullptr) return {};
  return "the format " + detail::io::in_quotes(name);
}

constexpr Operator bit_packing_table[] = {
    {"Pack", 29, run_pack, "axis bits group_size output_type radix"},
    {"Unpack", 29, run_unpack, "axis bits group_size radix", {1}},
    {.type = "DequantizePacked",
     .since = 29,
     .run = run_dequantize_packed,
     .attributes = "format output_dtype shape",
     .refusal = refuse_packed_format},
};

}  // namespace

AnyTensor unpacked_bytes(const AnyTensor& bytes, std::int64_t bits) {
  if (bytes.dtype() != DType::u8) fail<TypeError>("the packed codes are {}, and must be u8", bytes.dtype());
  if (bits == 8) return bytes;
  std::vector<AnyTensor> codes;
  for (std::int64_t shift = 0; shift < 8; shift += bits) codes.push_back((bytes >> shift) & ((1 << bits) - 1));
  return stack(codes, -1).flatten(-2, -1);
}

AnyTensor values_of_gguf_blocks(const Attributes& attributes, const AnyTensor& bytes) {
  const SimpleBlocks* simple = find_simple_blocks(attributes.text("format"));
  const detail::SchemeFormat* known = find_gguf_format(attributes.text("format"));
  const std::int64_t block_values = simple != nullptr ? simple->values : known->block_values;
  const std::int64_t block_bytes = simple != nullptr ? simple->bytes : known->block_bytes;
  const Shape shape = attributes.integers("shape");
  if (shape.empty() || std::ranges::min(shape) < 0 || shape.back() % block_values != 0)
    fail<ShapeError>("the shape {} must end in whole blocks of {}", shape, block_values);
  if (bytes.dtype() != DType::u8) fail<TypeError>("the input is {}, and must be u8", bytes.dtype());
  const std::int64_t blocks = element_count(shape) / block_values;
  if (bytes.rank() != 1 || bytes.size() % block_bytes != 0 || bytes.size() / block_bytes != blocks)
    fail<ShapeError>("the input is {}, and must be {} blocks of {} bytes", bytes.shape(), blocks, block_bytes);
  if (blocks == 0) return zeros(shape, {.dtype = DType::f32, .device = bytes.device()});
  if (simple != nullptr) return decoded_simple_blocks(*simple, bytes.reshape({blocks, block_bytes})).reshape(shape);
  return detail::assembled({known->scheme(), shape, bytes.reshape(detail::packed_form(known->scheme(), shape).shape)});
}

Family bit_packing_operators() { return bit_packing_table; }

}  // namespace kiln::onnx
