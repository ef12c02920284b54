// What a file may ask of its reader. Each limit is far above what real models need; docs/files.md lists them.
#pragma once

#include <cstdint>

namespace kiln::detail::io {

/// The size of a safetensors header, an index of shards, or a checkpoint's pickle. This is safetensors' own limit.
inline constexpr std::uint64_t max_header_bytes = 100'000'000;

/// The header of an .npy. NumPy by default reads no more than 10,000.
inline constexpr std::uint64_t max_npy_header_bytes = 1 << 20;

/// All that precedes the data of a GGUF file. The largest vocabularies take about 15 MB.
inline constexpr std::uint64_t max_gguf_header_bytes = 1 << 28;

/// The tensors in one file or sharded model, and the members of a zip archive.
inline constexpr std::uint64_t max_tensors = 1'000'000;

/// Keys of metadata, and arrays within its arrays.
inline constexpr std::uint64_t max_metadata_entries = 1'000'000;

/// The strings in all the arrays of a GGUF file. The largest vocabularies have under a million, with their merges.
inline constexpr std::uint64_t max_metadata_strings = 10'000'000;

/// The axes of a tensor that is only described, since it has more than `max_rank`. NumPy allows as many.
inline constexpr std::uint64_t max_stored_rank = 64;

/// Containers within containers.
inline constexpr int max_nesting = 64;

/// One compressed member of an archive, once inflated.
inline constexpr std::uint64_t max_inflated_bytes = std::uint64_t{1} << 36;

/// Deflate cannot do better, so a member that claims to is damaged.
inline constexpr std::uint64_t max_inflation_ratio = 1032;

/// A view in a checkpoint that is larger than its storage, because it repeats elements.
inline constexpr std::uint64_t max_expanded_bytes = std::uint64_t{1} << 32;

}  // namespace kiln::detail::io
