// Rows, checked and then measured in Kiln and in each peer that takes part.
#pragma once

#include <map>
#include <string>

#include "results.h"
#include "rows/row.h"
#include "worker.h"

namespace bench {

class Contest {
 public:
  explicit Contest(bool avx2) : avx2_(avx2) {}

  /// Times the row for about `budget` seconds. If a library fails, or its result differs, that is the result's error.
  Result run(const Row& row, int threads, double budget);

  /// Of the libraries that have taken part.
  const std::map<std::string, std::string>& versions() const { return versions_; }

 private:
  const Worker& worker(const Peer& peer, Measure measure, int threads);
  void measure(const Row& row, double budget, Result& result);

  bool avx2_;
  std::map<std::string, Worker> workers_;
  std::map<std::string, std::string> versions_;
};

}  // namespace bench
