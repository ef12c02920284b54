#include "console.h"

#include <fmt/format.h>

#include <ostream>
#include <utility>

#include "text.h"

namespace kiln::command {

constexpr std::string_view erase_line = "\r\x1b[K";

void Console::report(std::string_view message) const { err << fmt::format("kiln: {}\n", printable(message)); }

void Progress::start(std::string_view name) {
  ++started_;
  if (visible_ && std::chrono::steady_clock::now() - drawn_ < std::chrono::milliseconds(50)) return;
  draw(fmt::format("[{}/{}] {}", started_, total_, escaped(name)));
}

void Progress::draw(std::string_view line) {
  if (console_.terminal_columns == 0) return;
  // A line that reached the last column would wrap, and could not be erased.
  console_.err << fmt::format("{}{}", erase_line, shortened(line, console_.terminal_columns - 1)) << std::flush;
  visible_ = true;
  drawn_ = std::chrono::steady_clock::now();
}

void Progress::clear() {
  if (std::exchange(visible_, false)) console_.err << erase_line << std::flush;
}

}  // namespace kiln::command
