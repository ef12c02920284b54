// Text for a terminal, from names and numbers that may be anything.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::command {

bool is_utf8(std::string_view text);

/// Returns `text` with an escape for each byte that is not UTF-8, and for each character that controls a terminal,
/// reorders text or is invisible.
std::string printable(std::string_view text);

/// As `printable`, with backslashes doubled, so that different names never look the same.
std::string escaped(std::string_view name);

/// Makes the ASCII capitals of `text` small.
std::string lower_case(std::string text);

/// The columns that printable text takes.
std::size_t display_width(std::string_view text);

/// Printable text, cut to `width` columns with "..." if it is wider.
std::string shortened(std::string_view text, std::size_t width);

/// Returns text such as "1,234,567".
std::string grouped(std::uint64_t count);

/// Returns text such as "1 tensor" or "1,200 tensors".
std::string counted(std::uint64_t count, std::string_view noun);

/// Returns text such as "12 B" or "1.5 KiB".
std::string byte_text(std::uint64_t bytes);

/// Returns text such as "12.345 ms".
std::string time_text(double seconds);

/// The first few names, escaped, and how many more there are.
std::string brief_list(const std::vector<std::string>& names);

/// The name that someone who typed `wanted` most likely meant, or null if none is near.
const std::string* nearest_name(std::string_view wanted, const std::vector<std::string>& names);

}  // namespace kiln::command
