// Parsing the command line, and running the subcommand that it names.
#pragma once

#include <string>
#include <vector>

#include "console.h"

namespace kiln::command {

/// Runs `kiln` with the arguments after the program's name, and gives its exit status.
int run(const std::vector<std::string>& arguments, const Console& console);

}  // namespace kiln::command
