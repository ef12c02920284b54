// The benchmark's output.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "contest.h"

namespace bench {

/// The processor, the versions, and how to read the tables.
void print_preamble(const Libraries& libraries);

/// The results for one thread count, printed row by row as they come.
class Table {
 public:
  explicit Table(int threads);

  void add(const Ceiling& ceiling, const Timing& timing);
  void add(const Workload& workload, const Outcome& outcome);
  /// Adds the geometric mean for each group and peer.
  void finish() const;

 private:
  std::map<std::pair<std::string, std::string>, std::vector<double>> ratios_;
};

}  // namespace bench
