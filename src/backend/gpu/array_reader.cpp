// The macros that read an element of a plain or a quantized array.
#include "backend/gpu/array_reader.h"

#include "backend/gpu/block_decoders.h"
#include "backend/gpu/dialect.h"
#include "core/quantization/scheme.h"

namespace kiln::detail::gpu {
namespace {

void define_block_reader(Launch& launch, std::string_view name, const SchemeFormat& format, DType dtype) {
  launch.header("{}", block_decoder(format));
  const std::string element =
      fmt::format("{0}_bytes + (u64)({0}_offset + (p)) / {1} * {2}, (int)((u64)({0}_offset + (p)) % {1})", name,
                  format.block_values, format.block_bytes);
  if (dtype == DType::f32) {
    launch.header("#define {}(p) {}_value({})", name, format.name, element);
  } else {
    launch.header("#define {}(p) (i8){}_code({})", name, format.name, element);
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
