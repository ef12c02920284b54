// The entry point of the `kiln` command.
#include <iostream>

#include "command_line.h"
#include "kiln/memory.h"
#include "platform/terminal.h"

int main(int argc, char** argv) {
  // A command works on one tensor after another, and should not hold the memory of the large ones that it is done with.
  kiln::set_memory_cache_limit(32 << 20);
  return kiln::command::run({argv + 1, argv + argc}, {std::cout, std::cerr, kiln::command::terminal_columns()});
}
