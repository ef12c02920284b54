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

/// A pattern that owns a copy of `text`. Throws `PatternError` for bad syntax. Any thread may call it.
std::shared_ptr<const ParsedPattern> cached_pattern(std::string_view text);

}  // namespace kiln::detail
