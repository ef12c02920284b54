// The messages of `FileError`, and the text from files that goes into them.
#pragma once

#include <string>
#include <string_view>

#include "core/fail.h"

namespace kiln::detail::io {

/// Replaces control characters and invalid UTF-8 by escapes.
std::string escaped(std::string_view text);

/// Escapes `text`, puts it in double quotes, and cuts it short if it is long. Every name in a message goes through
/// this.
std::string in_quotes(std::string_view text);

template <class... Args>
using Cause = fmt::format_string<decltype(printable(std::declval<const Args&>()))...>;

/// Throws `FileError`: "load: path: cause".
template <class... Args>
[[noreturn, gnu::cold]] void fail_load(std::string_view path, Cause<Args...> cause, const Args&... args) {
  fail<FileError>("load: {}: {}", escaped(path), fmt::format(cause, printable(args)...));
}

/// Throws `FileError`: "save: path: cause".
template <class... Args>
[[noreturn, gnu::cold]] void fail_save(std::string_view path, Cause<Args...> cause, const Args&... args) {
  fail<FileError>("save: {}: {}", escaped(path), fmt::format(cause, printable(args)...));
}

}  // namespace kiln::detail::io
