// The macros that read an element of a plain or a quantized array.
#include "backend/gpu/array_reader.h"

#include "backend/gpu/dialect.h"
#include "core/quantization/scheme.h"

namespace kiln::detail::gpu {
namespace {

/// The decoders of block_formats.h, for element `i` of the block at `b`. One set of functions serves all the formats:
/// it takes the numbers in a format's row of the table, which say where the bits of the levels and the scales are.
constexpr std::string_view block_functions = R"(#ifndef BLOCK_FUNCTIONS
#define BLOCK_FUNCTIONS
FUNCTION f32 half_at(const GLOBAL u8* b) { return from_f16((u16)(b[0] | b[1] << 8)); }
FUNCTION int block_level(const GLOBAL u8* b, int i, int bits, int values, int bytes) {
  if (bits == 8) return b[2 + i] ^ 0x80;
  if (values == 32) {
    const int low = b[bytes - 16 + i % 16] >> (i / 16 * 4) & 15;
    return bits == 4 ? low : low | (b[bytes - 20 + i / 8] >> (i % 8) & 1) << 4;
  }
  if (bits == 6) {
    const int low = b[i / 128 * 64 + i % 64] >> (i % 128 / 64 * 4) & 15;
    return low | (b[128 + i / 128 * 32 + i % 32] >> (i % 128 / 32 * 2) & 3) << 4;
  }
  const int low = b[bytes - 128 + i / 64 * 32 + i % 32] >> (i / 32 % 2 * 4) & 15;
  return bits == 4 ? low : low | (b[16 + i % 32] >> (i / 32) & 1) << 4;
}
FUNCTION f32 block_multiple(const GLOBAL u8* b, int span, int kind) {
  const int packed = b[4 + 4 * kind + span % 4];
  return (f32)(span < 4 ? packed & 63 : (b[8 + span] >> (4 * kind) & 15) | (packed >> 2 & 48));
}
FUNCTION f32 block_value(const GLOBAL u8* b, int i, int bits, int values, int bytes, int bias) {
  const f32 code = (f32)(block_level(b, i, bits, values, bytes) - bias);
  if (values == 32) return bias != 0 ? half_at(b) * code : half_at(b) * code + half_at(b + 2);
  if (bits == 6) return half_at(b + 208) * (f32)(i8)b[192 + i / 16] * code;
  return half_at(b) * block_multiple(b, i / 32, 0) * code + -half_at(b + 2) * block_multiple(b, i / 32, 1);
}
#endif)";

void define_block_reader(Launch& launch, std::string_view name, const SchemeFormat& format, DType dtype) {
  launch.header("{}", block_functions);
  const std::string block = fmt::format(
      "{0}_bytes + (u64)({0}_offset + (p)) / {1} * {2}, (int)((u64)({0}_offset + (p)) % {1}), {3}, {1}, {2}", name,
      format.block_values, format.block_bytes, format.bits);
  if (dtype == DType::f32) {
    launch.header("#define {}(p) block_value({}, {})", name, block, format.bias);
  } else {
    launch.header("#define {}(p) (i8)(block_level({}) - {})", name, block, format.bias);
  }
}

void define_integer_reader(Launch& launch, std::string_view name, const QuantizationParameters& parameters,
                           DType dtype) {
  const auto code = parameters.format.bits == 8
                        ? "(i8){0}_bytes[{0}_offset + (p)]"
                        : "(i8)((({0}_bytes[({0}_offset + (p)) >> 1] >> (({0}_offset + (p)) & 1) * 4 & 15) ^ 8) - 8)";
  const std::string read_code = fmt::format(fmt::runtime(code), name);
  if (dtype == DType::i8) {
    launch.header("#define {}(p) {}", name, read_code);
    return;
  }
  const std::string group = fmt::format("({0}_offset + (p)) / {0}_run % {0}_groups", name);
  const std::string zero = parameters.zero_points ? fmt::format("{}_zeros[{}]", name, group) : "0";
  launch.header("#define {0}(p) ((f32)({1} - {2}) * {0}_scales[{3}])", name, read_code, zero, group);
}

}  // namespace

void declare_reader(Launch& launch, std::string_view name, const Array& array, DType dtype) {
  const auto named = [&](const char* part) { return launch.name("{}_{}", name, part); };
  if (array.dtype != DType::qfloat) {
    launch.pointer(type_name(dtype), named("first"), first_element(array)).header("#define {0}(p) {0}_first[p]", name);
    return;
  }
  launch.pointer("u8", named("bytes"), array.memory).integer(named("offset"), array.layout.offset);
  const QuantizationParameters& parameters = *array.quantization;
  if (!parameters.format.has_blocks() && dtype != DType::i8) {
    launch.integer(named("run"), parameters.run).integer(named("groups"), parameters.count);
    launch.pointer("f32", named("scales"), parameters.scales->data());
    if (parameters.zero_points) launch.pointer("i8", named("zeros"), parameters.zero_points->data());
  }
  if (!launch.needs_text()) return;
  if (parameters.format.has_blocks()) return define_block_reader(launch, name, parameters.format, dtype);
  define_integer_reader(launch, name, parameters, dtype);
}

void add_reader_to_key(ProgramKey& key, const Array& array) {
  key.add(array.dtype);
  if (array.dtype != DType::qfloat) return;
  key.add(&array.quantization->format).add(static_cast<bool>(array.quantization->zero_points));
}

}  // namespace kiln::detail::gpu
