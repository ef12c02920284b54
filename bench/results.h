// What a run found, and how that stands against the goals.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "rows/row.h"
#include "timing.h"

namespace bench {

/// Kiln beside the best of a goal's peers.
struct Comparison {
  /// All of their libraries, such as "oneDNN or OpenBLAS", or the whole name of a lone peer.
  std::string libraries;
  /// A key of `Result::peers`.
  std::string best = {};
  double ratio = 0;
  /// In words. It is empty if the row alone has none.
  std::string goal = {};
  bool met = true;
  /// The goal for the geometric mean of the group, or zero.
  double mean_goal = 0;
};

struct Result {
  std::string name;
  std::string group = {};
  int threads = 1;
  /// "s" or "B", or empty for a mean of ratios.
  std::string unit = {};
  /// In its fastest variant.
  Measurement kiln = {};
  /// Empty unless it has several.
  std::map<std::string, Measurement> kiln_variants = {};
  std::map<std::string, Measurement> peers = {};
  std::vector<Comparison> comparisons = {};
  /// Kiln's rate and that of the row's ceiling, which is timed in the same rounds.
  std::string rate_unit = {};
  double rate = 0;
  double ceiling = 0;
  /// Why the row has no figures.
  std::string error = {};
  /// Whether it comes from a later run than the rest of its record.
  bool rerun = false;
};

Comparison compare(const Result& result, const Goal& goal);

/// One for each thread count and each group that has such a goal. A mean that lacks some of `rows` is not judged.
std::vector<Result> geometric_means(const std::vector<Result>& results, const std::vector<Row>& rows);

/// A line for each row whose time or memory has grown much faster than its work.
std::vector<std::string> excess_growth(const std::vector<Result>& results, const std::vector<Row>& rows);

}  // namespace bench
