// Parsing patterns at run time, through a cache.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "kiln/detail/pattern_parser.h"

namespace kiln::detail {

/// The most patterns that the cache holds.
inline constexpr std::size_t pattern_cache_capacity = 256;
/// The longest text that it holds, so that its bytes are bounded too.
inline constexpr std::size_t longest_cached_pattern = 1024;

/// The name of the operation.
const char* name_of(PatternUse use);

/// What an error of `einsum` adds where the pattern may be in NumPy's spelling.
inline constexpr const char* einsum_spelling = R"(; names are words separated by spaces, as in "i j, j k -> i k")";

/// A pattern that owns a copy of `text`. Throws `PatternError` unless it is sound for `use`. Any thread may call it.
std::shared_ptr<const ParsedPattern> cached_pattern(std::string_view text, PatternUse use = PatternUse::contract);

}  // namespace kiln::detail
