#include "report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <string_view>

namespace bench {
namespace {

std::string format_measurement(const Measurement& measurement, std::string_view unit) {
  double value = measurement.median;
  if (unit == "B") return fmt::format("{:.1f} MB     ", value / 1e6);
  for (const std::string_view smaller : {"ms", "us", "ns"}) {
    if (value >= 1) break;
    value *= 1000;
    unit = smaller;
  }
  const std::string spread = measurement.samples > 1 ? fmt::format("±{:>2.0f}%", 100 * measurement.spread) : "    ";
  return fmt::format("{:.2f} {:<2} {}", value, unit, spread);
}

struct ReportLine {
  std::string name = {};
  std::string threads = {};
  std::string kiln = {};
  std::string peer = {};
  std::string theirs = {};
  std::string ratio = {};
  std::string goal = {};
  std::string rate = {};

  void print(std::size_t name_width) const {
    const std::string line = fmt::format("{:<{}}{:>4}{:>16}  {:<24}{:>15}{:>9}  {:<21}{}", name, name_width, threads,
                                         kiln, peer, theirs, ratio, goal, rate);
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
    std::fflush(stdout);
  }
};

}  // namespace

Report::Report(const Conditions& conditions, const std::vector<Row>& rows) {
  for (const Row& row : rows) name_width_ = std::max(name_width_, row.name.size());
  fmt::print("{}, {} cores, {}\n", conditions.processor, conditions.cores, conditions.compiler);
  fmt::print("Times are medians ± half the interquartile range. A ratio is the peer's figure over Kiln's.\n\n");
  ReportLine{"", "thr", "Kiln", "best peer", "", "ratio", "goal", "Kiln's rate"}.print(name_width_);
}

void Report::print(const Result& result) const {
  ReportLine line = {.name = result.name, .threads = std::to_string(result.threads)};
  if (!result.error.empty()) line.peer = "FAILED: " + result.error;
  if (!result.unit.empty()) line.kiln = format_measurement(result.kiln, result.unit);
  if (result.ceiling > 0) {
    line.rate = fmt::format("{:.1f} {}, {:.0f}% of {:.1f}", result.rate, result.rate_unit,
                            100 * result.rate / result.ceiling, result.ceiling);
  }
  for (const auto& [variant, measurement] : result.kiln_variants) {
    line.rate += fmt::format("{} {}  ", variant, format_measurement(measurement, result.unit));
  }
  if (result.comparisons.empty()) line.print(name_width_);
  for (const Comparison& comparison : result.comparisons) {
    line.peer = comparison.best;
    if (!result.unit.empty()) line.theirs = format_measurement(result.peers.at(comparison.best), result.unit);
    line.ratio = fmt::format("{:.2f}x", comparison.ratio);
    if (!comparison.goal.empty()) line.goal = comparison.goal + (comparison.met ? " met" : " MISSED");
    line.print(name_width_);
    line = {};
  }
}

void Report::finish(const Record& record, const std::vector<Row>& rows) const {
  fmt::print("\n");
  for (const Result& mean : record.means) print(mean);
  for (const auto& [library, version] : record.versions) fmt::print("{} {}; ", library, version);

  std::vector<Result> short_of_goal = record.results;
  short_of_goal.insert(short_of_goal.end(), record.means.begin(), record.means.end());
  std::erase_if(short_of_goal, [](const Result& result) {
    return result.error.empty() && std::ranges::all_of(result.comparisons, &Comparison::met);
  });
  fmt::print("{} measured, {} failed or short of a goal.\n", record.results.size(), short_of_goal.size());
  // In a table of one screen they are plain already.
  if (record.results.size() > 20) {
    for (const Result& result : short_of_goal) print(result);
  }
  for (const std::string& line : excess_growth(record.results, rows)) fmt::print("GROWTH: {}\n", line);
}

}  // namespace bench
