// GGUF's reader and writer, and the constants of the format that they share.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

#include "io/common/entry.h"
#include "io/common/sink.h"
#include "io/common/source.h"
#include "kiln/dtype.h"
#include "kiln/metadata.h"

namespace kiln::detail::io {

/// Reads one file, even if it is a part of a split model.
Contents read_gguf(const Source& source);

/// Reads only the metadata, and so does not check where the tensors lie.
Metadata read_gguf_metadata(const Source& source);

/// Reads a part of a split model other than the first. Only the first has the metadata on how tensors are stored.
Contents read_later_gguf_part(const Source& source, const Metadata& of_first);

void write_gguf(Sink& sink, const LazyTensors& tensors, const Metadata& metadata);

inline constexpr std::string_view gguf_magic = "GGUF";
inline constexpr const char* gguf_alignment_key = "general.alignment";
inline constexpr std::uint32_t gguf_default_alignment = 32;
/// This is the size of a huge page. It bounds the padding that metadata from another file can ask for.
inline constexpr std::uint32_t largest_gguf_alignment = 2 << 20;
inline constexpr const char* gguf_quantization_key = "general.quantization_version";
inline constexpr std::uint32_t gguf_quantization_version = 2;

inline constexpr std::size_t longest_gguf_key = 65'535;

/// The key must already be known to be UTF-8.
constexpr bool is_writable_gguf_key(std::string_view key) {
  return !key.empty() && key.size() <= longest_gguf_key && key.find('\0') == std::string_view::npos;
}

/// Whether both the specification and ggml accept this alignment.
inline bool is_writable_gguf_alignment(const MetadataValue& value) {
  const std::uint32_t alignment = value.type() == MetadataType::u32 ? value.as<std::uint32_t>() : 0;
  return alignment >= 8 && alignment <= largest_gguf_alignment && std::has_single_bit(alignment);
}

/// A row of a tensor is a whole number of blocks.
struct GgufType {
  std::uint32_t id;
  std::string_view name;
  std::int64_t block_values;
  std::int64_t block_bytes;
  std::optional<DType> dtype = {};
};

inline constexpr GgufType gguf_types[] = {{0, "F32", 1, 4, DType::f32},
                                          {1, "F16", 1, 2, DType::f16},
                                          {2, "Q4_0", 32, 18},
                                          {3, "Q4_1", 32, 20},
                                          {6, "Q5_0", 32, 22},
                                          {7, "Q5_1", 32, 24},
                                          {8, "Q8_0", 32, 34},
                                          {9, "Q8_1", 32, 36},
                                          {10, "Q2_K", 256, 84},
                                          {11, "Q3_K", 256, 110},
                                          {12, "Q4_K", 256, 144},
                                          {13, "Q5_K", 256, 176},
                                          {14, "Q6_K", 256, 210},
                                          {15, "Q8_K", 256, 292},
                                          {16, "IQ2_XXS", 256, 66},
                                          {17, "IQ2_XS", 256, 74},
                                          {18, "IQ3_XXS", 256, 98},
                                          {19, "IQ1_S", 256, 50},
                                          {20, "IQ4_NL", 32, 18},
                                          {21, "IQ3_S", 256, 110},
                                          {22, "IQ2_S", 256, 82},
                                          {23, "IQ4_XS", 256, 136},
                                          {24, "I8", 1, 1, DType::i8},
                                          {25, "I16", 1, 2, DType::i16},
                                          {26, "I32", 1, 4, DType::i32},
                                          {27, "I64", 1, 8, DType::i64},
                                          {28, "F64", 1, 8, DType::f64},
                                          {29, "IQ1_M", 256, 56},
                                          {30, "BF16", 1, 2, DType::bf16},
                                          {34, "TQ1_0", 256, 54},
                                          {35, "TQ2_0", 256, 66},
                                          {39, "MXFP4", 32, 17},
                                          {40, "NVFP4", 64, 36},
                                          {41, "Q1_0", 128, 18},
                                          {42, "Q2_0", 64, 18}};

/// The bytes from `position` to the next multiple of `alignment`.
constexpr std::uint64_t gguf_padding(std::uint64_t position, std::uint64_t alignment) {
  return (alignment - position % alignment) % alignment;
}

}  // namespace kiln::detail::io
