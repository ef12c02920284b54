// What a library costs a program that uses it: time to compile and to start, memory, and room on the disk.
#pragma once

#include <string>
#include <vector>

#include "workers/library.h"

namespace bench {

struct Footprint {
  /// A small program that computes and prints a gradient, and the folders with the headers that it needs.
  std::string source;
  std::vector<std::string> include_folders;
  /// A built program that adds two tensors, and fails unless the sum is right.
  std::string program;
  /// A command that writes the stripped shared library to the file which is added as its last argument.
  std::vector<std::string> strip;
};

/// "compile", "start" and "strip". Their results are empty.
Operations footprint_operations(const Footprint& footprint);

}  // namespace bench
