// A whole run, as the JSON file holds it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "results.h"

namespace bench {

/// What has to be the same for results to belong in one table.
struct Conditions {
  std::string processor;
  int cores = 0;
  /// Whether the processor has bf16 instructions.
  bool has_bf16 = false;
  std::string compiler;
  bool sweep = false;
  bool avx2 = false;
  int busy_threads = 0;

  bool operator==(const Conditions&) const = default;
};

struct Record {
  Conditions conditions;
  std::map<std::string, std::string> versions = {};
  std::vector<Result> results = {};
  std::vector<Result> means = {};
};

/// With all but the options of the run filled in.
Conditions this_machine();

Record read_record(const std::string& path);
void write_record(const std::string& path, const Record& record);

}  // namespace bench
