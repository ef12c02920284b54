#include "report.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string_view>

namespace bench {
namespace {

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  return "unknown processor";
}

std::string format_timing(const Timing& timing) {
  double value = timing.median;
  std::string_view unit = "s";
  for (const std::string_view smaller : {"ms", "us", "ns"}) {
    if (value >= 1) break;
    value *= 1000;
    unit = smaller;
  }
  return fmt::format("{:.2f} {:<2} ±{:>2.0f}%", value, unit, 100 * timing.spread);
}

std::string format_ratio(double ratio) { return fmt::format("{:.2f}x", ratio); }

double billions_per_second(double amount, const Timing& timing) { return amount / timing.median / 1e9; }

struct Row {
  std::string workload = {};
  std::string kiln = {};
  std::string peer = {};
  std::string peer_time = {};
  std::string ratio = {};
  std::string rate = {};
};

void print_row(const Row& row) {
  const std::string line = fmt::format("{:<36}{:>15}  {:<13}{:>15}{:>9}  {}", row.workload, row.kiln, row.peer,
                                       row.peer_time, row.ratio, row.rate);
  fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  std::fflush(stdout);
}

}  // namespace

void print_preamble(const Libraries& libraries) {
  fmt::print("{} ({})", processor_name(), ceiling_target());
  for (const auto& library : libraries) fmt::print(", {} {}", library->name(), library->version());
  fmt::print("\nTimes are medians ± half the interquartile range. A ratio is the peer's time over Kiln's.\n");
  if (!std::getenv("GLIBC_TUNABLES")) fmt::print("libtorch is not at its best: start this with scripts/bench.\n");
}

Table::Table(int threads) {
  fmt::print("\n");
  print_row({.workload = fmt::format("{} thread{}", threads, threads == 1 ? "" : "s"),
             .kiln = "Kiln",
             .peer = "peer",
             .peer_time = "peer's time",
             .ratio = "ratio",
             .rate = "rate"});
}

void Table::add(const Ceiling& ceiling, const Timing& timing) {
  print_row({.workload = fmt::format("the machine's {}", ceiling.name),
             .rate = fmt::format("{:.1f} {} ±{:.0f}%", billions_per_second(ceiling.amount, timing), ceiling.unit,
                                 100 * timing.spread)});
}

void Table::add(const Workload& workload, const Outcome& outcome) {
  Row row = {.workload = workload.name, .kiln = format_timing(outcome.kiln)};
  if (outcome.ceiling) {
    const double rate = billions_per_second(workload.amount, outcome.kiln);
    const double limit = billions_per_second(workload.ceiling->amount, *outcome.ceiling);
    row.rate = fmt::format("{:.1f} {}, {:.0f}% of {:.1f}", rate, workload.ceiling->unit, 100 * rate / limit, limit);
  }
  if (outcome.peers.empty()) print_row(row);
  for (const auto& [name, timing] : outcome.peers) {
    const double ratio = timing.median / outcome.kiln.median;
    if (!workload.group.empty()) ratios_[{workload.group, name}].push_back(ratio);
    row.peer = name;
    row.peer_time = format_timing(timing);
    row.ratio = format_ratio(ratio);
    print_row(std::exchange(row, {}));
  }
}

void Table::finish() const {
  for (const auto& [key, ratios] : ratios_) {
    const auto& [group, peer] = key;
    double log_sum = 0;
    for (const double ratio : ratios) log_sum += std::log(ratio);
    print_row({.workload = fmt::format("{}, geometric mean of {}", group, ratios.size()),
               .peer = peer,
               .ratio = format_ratio(std::exp(log_sum / static_cast<double>(ratios.size())))});
  }
}

}  // namespace bench
