// What the blocks of the manual take for granted, and the check of what they print.
#pragma once

#include <kiln/kiln.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <sstream>
#include <string>
#include <system_error>

namespace manual {

/// While it lives, the program works in an empty folder of its own, and `std::cout` is captured.
class Page {
 public:
  Page() {
    std::string name = std::filesystem::absolute("scratch-XXXXXX");
    if (::mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category(), name);
    folder_ = name;
    std::filesystem::current_path(folder_);
    terminal_ = std::cout.rdbuf(&printed_);
  }
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;
  ~Page() {
    std::cout.rdbuf(terminal_);
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
    if (failed_) std::_Exit(EXIT_FAILURE);
  }

  void begin_block() { printed_.str(""); }

  /// `shown` starts with the line break after its fence.
  void expect_output(const char* file, int line, const std::string& shown) {
    if (matches(shown.substr(1), printed_.str())) return;
    std::cerr << file << ':' << line << ": the page shows" << shown << "but the block prints\n" << printed_.str();
    failed_ = true;
  }

 private:
  static bool matches(const std::string& shown, const std::string& printed) {
    const std::string ellipsis = "…";
    std::istringstream shown_lines(shown);
    std::istringstream printed_lines(printed);
    std::string actual;
    for (std::string expected; std::getline(shown_lines, expected);) {
      if (!std::getline(printed_lines, actual)) return false;
      const bool is_open = expected.ends_with(ellipsis);
      if (is_open) expected.resize(expected.size() - ellipsis.size());
      if (is_open ? !actual.starts_with(expected) : actual != expected) return false;
    }
    return !std::getline(printed_lines, actual);
  }

  /// From a precompiled header, Clang may construct a `Page` before the standard streams.
  std::ios_base::Init streams_;
  std::filesystem::path folder_;
  std::stringbuf printed_;
  std::streambuf* terminal_ = nullptr;
  bool failed_ = false;
};

inline Page page;

}  // namespace manual
