// The layouts of core/quantization/block_formats.h, as expressions for a single element.
#include "backend/gpu/block_decoders.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "core/quantization/block_formats.h"

namespace kiln::detail::gpu {
namespace {

/// `packed_field` reads an array of fields of `width` bits, whose first is in the low bits of the first byte.
/// `striped_field` reads one in which each `count` bytes hold their lowest fields first, and then the next higher ones.
constexpr std::string_view field_functions = R"(#ifndef BLOCK_FIELDS
#define BLOCK_FIELDS
FUNCTION int u16_at(const GLOBAL u8* b) { return b[0] | b[1] << 8; }
FUNCTION f32 half_at(const GLOBAL u8* b) { return from_f16((u16)u16_at(b)); }
FUNCTION int packed_field(const GLOBAL u8* b, int i, int width) {
  return b[i * width / 8] >> (i * width % 8) & ((1 << width) - 1);
}
FUNCTION int striped_field(const GLOBAL u8* b, int i, int width, int count) {
  return b[i / count * width / 8 * count + i % count] >> (i / count * width % 8) & ((1 << width) - 1);
}
FUNCTION f32 six_bit_multiple(const GLOBAL u8* b, int span, int kind) {
  const int packed = b[4 + 4 * kind + span % 4];
  return (f32)(span < 4 ? packed & 63 : (b[8 + span] >> (4 * kind) & 15) | (packed >> 2 & 48));
}
FUNCTION int ternary_digit(const GLOBAL u8* b, int i, int count) {
  const int power = (int)((u64)0x511B090301 >> (i / count * 8) & 255);
  return (b[i % count] * power & 255) * 3 >> 8;
}
FUNCTION int entry_byte(u64 entry, int i) { return (int)(entry >> (8 * i) & 255); }
FUNCTION int with_sign(int magnitude, int is_negative) { return is_negative != 0 ? -magnitude : magnitude; }
FUNCTION int sign_of_seven(int signs, int i) {
  const int nibble = (signs ^ (signs >> 4 & 7)) & 15;
  return (i == 7 ? 0x6996 >> nibble : signs >> i) & 1;
}
FUNCTION int sign_in_word(const GLOBAL u8* word, int i) {
  return sign_of_seven((u16_at(word) | (u16_at(word + 2) & 0xFFF) << 16) >> (i / 8 * 7), i % 8);
}
FUNCTION f32 odd_multiple(int step) { return (f32)(2 * step + 1); }
#endif
)";

template <const auto& Entries>
std::string table_text() {
  return fmt::format("{}", fmt::join(Entries, ","));
}

/// Expressions in `b` and `i`. They may use `TABLE`, an array of the `entries`, whose type is `entry_type`.
struct BlockDecoder {
  std::string_view name;
  std::string_view code;
  std::string_view scale;
  std::string_view offset = {};
  std::string_view entry_type = {};
  std::string (*entries)() = nullptr;
};

constexpr std::string_view first_half = "half_at(b)";
constexpr std::string_view six_bit_scale = "half_at(b) * six_bit_multiple(b, i / 32, 0)";
constexpr std::string_view six_bit_offset = "-half_at(b + 2) * six_bit_multiple(b, i / 32, 1)";

constexpr BlockDecoder block_decoders[] = {
    {"q8_0", "(i8)b[2 + i]", first_half},
    {"q4_0", "striped_field(b + 2, i, 4, 16) - 8", first_half},
    {"q4_1", "striped_field(b + 4, i, 4, 16)", first_half, "half_at(b + 2)"},
    {"q5_0", "striped_field(b + 6, i, 4, 16) + 16 * packed_field(b + 2, i, 1) - 16", first_half},
    {"q5_1", "striped_field(b + 8, i, 4, 16) + 16 * packed_field(b + 4, i, 1)", first_half, "half_at(b + 2)"},
    {"q2_k", "striped_field(b + 16, i, 2, 32)", "half_at(b + 80) * (f32)(b[i / 16] & 15)",
     "-half_at(b + 82) * (f32)(b[i / 16] >> 4)"},
    {"q3_k", "striped_field(b + 32, i, 2, 32) + 4 * striped_field(b, i, 1, 32) - 4",
     "half_at(b + 108) * (f32)(striped_field(b + 96, i / 16, 4, 8) + 16 * striped_field(b + 104, i / 16, 2, 4) - 32)"},
    {"q4_k", "striped_field(b + 16, i, 4, 32)", six_bit_scale, six_bit_offset},
    {"q5_k", "striped_field(b + 48, i, 4, 32) + 16 * striped_field(b + 16, i, 1, 32)", six_bit_scale, six_bit_offset},
    {"q6_k", "striped_field(b, i, 4, 64) + 16 * striped_field(b + 128, i, 2, 32) - 32",
     "half_at(b + 208) * (f32)(i8)b[192 + i / 16]"},
    {"iq4_nl", "TABLE[striped_field(b + 2, i, 4, 16)]", first_half, "", "i8", table_text<block_formats::iq4_codes>},
    {"iq4_xs", "TABLE[striped_field(b + 8, i, 4, 16)]",
     "half_at(b) * (f32)(packed_field(b + 4, i / 32, 4) + 16 * packed_field(b + 2, i / 32, 2) - 32)", "", "i8",
     table_text<block_formats::iq4_codes>},
    {"mxfp4", "TABLE[striped_field(b + 1, i, 4, 16)]", "f32_of_bits(b[0] < 2 ? 0x200000 << b[0] : (b[0] - 1) << 23)", "",
     "i8", table_text<block_formats::fp4_codes>},
    {"nvfp4", "TABLE[striped_field(b + 4, i, 4, 8)]",
     "b[i / 16] == 127 ? 0.0f : from_f16((u16)((b[i / 16] & 127) << 7)) * 128.0f", "", "i8",
     table_text<block_formats::fp4_codes>},
    {"tq1_0",
     "(i < 160 ? ternary_digit(b, i, 32) : i < 240 ? ternary_digit(b + 32, i - 160, 16) : "
     "ternary_digit(b + 48, i - 240, 4)) - 1",
     "half_at(b + 52)"},
    {"tq2_0", "striped_field(b, i, 2, 32) - 1", "half_at(b + 64)"},
    {"iq1_s",
     "entry_byte(TABLE[b[2 + i / 8] | (u16_at(b + 34 + i / 32 * 2) >> (i / 8 % 4 * 3) & 7) << 8], i % 8) - "
     "(b[35 + i / 32 * 2] >= 128 ? 9 : 7)",
     "half_at(b) * 0.125f * odd_multiple(b[35 + i / 32 * 2] >> 4 & 7)", "", "u64", table_text<block_formats::iq1_grid>},
    {"iq1_m",
     "entry_byte(TABLE[b[i / 8] | (packed_field(b + 32, i / 8, 4) & 7) << 8], i % 8) - "
     "(packed_field(b + 32, i / 8, 4) >= 8 ? 9 : 7)",
     "from_f16((u16)(b[49] >> 4 | (b[51] & 240) | b[53] >> 4 << 8 | b[55] >> 4 << 12)) * 0.125f * "
     "odd_multiple(u16_at(b + 48 + i / 64 * 2) >> (i / 16 % 4 * 3) & 7)",
     "", "u64", table_text<block_formats::iq1_grid>},
    {"iq2_xxs",
     "with_sign(entry_byte(TABLE[b[2 + i / 32 * 8 + i / 8 % 4]], i % 8), sign_in_word(b + 6 + i / 32 * 8, i % 32))",
     "half_at(b) * 0.125f * odd_multiple(b[9 + i / 32 * 8] >> 4)", "", "u64", table_text<block_formats::iq2_xxs_grid>},
    {"iq2_xs",
     "with_sign(entry_byte(TABLE[u16_at(b + 2 + i / 8 * 2) & 511], i % 8), sign_of_seven(b[3 + i / 8 * 2] >> 1, i % 8))",
     "half_at(b) * 0.125f * odd_multiple(packed_field(b + 66, i / 16, 4))", "", "u64", table_text<block_formats::iq2_xs_grid>},
    {"iq2_s",
     "with_sign(entry_byte(TABLE[b[2 + i / 8] | packed_field(b + 66, i / 8, 2) << 8], i % 8), "
     "packed_field(b + 34, i, 1))",
     "half_at(b) * 0.125f * odd_multiple(packed_field(b + 74, i / 16, 4))", "", "u64", table_text<block_formats::iq2_s_grid>},
    {"iq3_xxs", "with_sign(entry_byte(TABLE[b[2 + i / 4]], i % 4), sign_in_word(b + 66 + i / 32 * 4, i % 32))",
     "half_at(b) * 0.25f * odd_multiple(b[69 + i / 32 * 4] >> 4)", "", "u32", table_text<block_formats::iq3_xxs_grid>},
    {"iq3_s",
     "with_sign(entry_byte(TABLE[b[2 + i / 4] | packed_field(b + 66, i / 4, 1) << 8], i % 4), "
     "packed_field(b + 74, i, 1))",
     "half_at(b) * odd_multiple(packed_field(b + 106, i / 32, 4))", "", "u32", table_text<block_formats::iq3_s_grid>},
};

constexpr bool every_format_has_a_decoder() {
  bool all = true;
  block_formats::for_each([&](auto /*layout*/, std::string_view name, std::uint32_t /*gguf_type*/) {
    all = all && std::ranges::count(block_decoders, name, &BlockDecoder::name) == 1;
  });
  return all;
}
static_assert(every_format_has_a_decoder());

}  // namespace

std::string block_decoder(const SchemeFormat& format) {
  const BlockDecoder& decoder = *std::ranges::find(block_decoders, format.name, &BlockDecoder::name);
  const std::string table =
      decoder.entries == nullptr
          ? ""
          : fmt::format("CONSTANT {} {}_table[] = {{{}}};\n", decoder.entry_type, format.name, decoder.entries());
  return fmt::format(R"({fields}#ifndef DECODES_{name}
#define DECODES_{name}
#define TABLE {name}_table
{table}FUNCTION int {name}_code(const GLOBAL u8* b, int i) {{ return {code}; }}
FUNCTION f32 {name}_value(const GLOBAL u8* b, int i) {{ return ({scale}) * (f32){name}_code(b, i){plus}{offset}; }}
#undef TABLE
#endif)",
                     fmt::arg("fields", field_functions), fmt::arg("name", format.name), fmt::arg("table", table),
                     fmt::arg("code", decoder.code), fmt::arg("scale", decoder.scale),
                     fmt::arg("plus", format.has_offsets ? " + " : ""), fmt::arg("offset", decoder.offset));
}

}  // namespace kiln::detail::gpu
