// Where a command writes: results, messages and progress.
#pragma once

#include <chrono>
#include <cstddef>
#include <iosfwd>
#include <string_view>

namespace kiln::command {

struct Console {
  std::ostream& out;
  std::ostream& err;
  /// The width of the terminal that `err` is, or 0 if it is none.
  std::size_t terminal_columns = 0;

  /// Writes "kiln: message" to `err`, on one printable line.
  void report(std::string_view message) const;
};

/// A line on the terminal that follows the work through a file's tensors, and is gone afterwards.
class Progress {
 public:
  Progress(const Console& console, std::size_t total) : console_(console), total_(total) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  /// Shows that work on the next tensor begins.
  void start(std::string_view name);
  /// Shows a line of printable text instead.
  void draw(std::string_view line);
  /// Makes way for other output, until the next `start`.
  void clear();

 private:
  const Console& console_;
  std::size_t total_;
  std::size_t started_ = 0;
  bool visible_ = false;
  std::chrono::steady_clock::time_point drawn_;
};

}  // namespace kiln::command
