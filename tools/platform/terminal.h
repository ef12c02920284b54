// What the command needs from the operating system.
#pragma once

#include <cstddef>

namespace kiln::command {

/// The width of the terminal that standard error goes to, or 0 if that is no terminal or cannot erase a line.
std::size_t terminal_columns();

}  // namespace kiln::command
