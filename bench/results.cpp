#include "results.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <tuple>

namespace bench {

namespace {

// Where the rows of a group have one goal each but different peers, one mean covers them all.
std::string libraries_of_mean(const std::vector<Result>& results, const Result& result, const Comparison& comparison) {
  const bool differ = std::ranges::any_of(results, [&](const Result& other) {
    return other.group == result.group && other.comparisons.size() == 1 &&
           other.comparisons[0].libraries != comparison.libraries;
  });
  return differ && result.comparisons.size() == 1 ? "each row's peers" : comparison.libraries;
}

}  // namespace

Comparison compare(const Result& result, const Goal& goal) {
  Comparison comparison = {.libraries = {}, .mean_goal = goal.mean};
  for (const Peer& peer : goal.peers) {
    if (!comparison.libraries.ends_with(peer.library)) {
      comparison.libraries += (comparison.libraries.empty() ? "" : " or ") + peer.library;
    }
    const double ratio = result.peers.at(peer.name()).median / result.kiln.median;
    if (comparison.best.empty() || ratio < comparison.ratio) {
      comparison.best = peer.name();
      comparison.ratio = ratio;
    }
  }
  if (goal.peers.size() == 1) comparison.libraries = comparison.best;
  if (goal.each > 0) {
    comparison.goal = fmt::format("{}x", goal.each);
    comparison.met = comparison.ratio >= goal.each;
  }
  if (goal.or_share > 0 && result.ceiling > 0) {
    comparison.goal += fmt::format(" or {:.0f}%", 100 * goal.or_share);
    comparison.met = comparison.met || result.rate >= goal.or_share * result.ceiling;
  }
  if (goal.most_bytes > 0) {
    comparison.goal = fmt::format("{} MB", goal.most_bytes / 1e6);
    comparison.met = result.kiln.median < goal.most_bytes;
  }
  if (goal.most_delay > 0) {
    comparison.goal = fmt::format("+{} ms", goal.most_delay * 1e3);
    comparison.met = result.kiln.median < result.peers.at(comparison.best).median + goal.most_delay;
  }
  return comparison;
}

std::vector<Result> geometric_means(const std::vector<Result>& results, const std::vector<Row>& rows) {
  std::map<std::tuple<std::string, int, std::string>, std::vector<Comparison>> groups;
  for (const Result& result : results) {
    if (result.unit != "s" || result.comparisons.empty() || result.comparisons[0].mean_goal == 0) continue;
    for (const Comparison& comparison : result.comparisons) {
      groups[{result.group, result.threads, libraries_of_mean(results, result, comparison)}].push_back(comparison);
    }
  }

  std::vector<Result> means;
  for (const auto& [key, members] : groups) {
    const auto& [group, threads, libraries] = key;
    double log_sum = 0;
    for (const Comparison& member : members) log_sum += std::log(member.ratio);
    Comparison mean = {.libraries = libraries, .best = libraries};
    mean.ratio = std::exp(log_sum / static_cast<double>(members.size()));
    if (const double goal = members[0].mean_goal;
        goal > 0 && std::ssize(members) == std::ranges::count(rows, group, &Row::group)) {
      mean.goal = fmt::format("{}x", goal);
      mean.met = mean.ratio >= goal;
    }
    if (means.empty() || means.back().group != group || means.back().threads != threads) {
      means.push_back({fmt::format("{}: geometric mean of {}", group, members.size()), group, threads});
    }
    means.back().comparisons.push_back(mean);
  }
  return means;
}

std::vector<std::string> excess_growth(const std::vector<Result>& results, const std::vector<Row>& rows) {
  std::vector<std::string> lines;
  for (const Result& large : results) {
    const auto row = std::ranges::find(rows, large.name, &Row::name);
    if (row == rows.end()) continue;
    const auto small = std::ranges::find_if(results, [&](const Result& result) {
      return result.name == row->smaller && result.threads == large.threads && result.error.empty();
    });
    if (small == results.end()) continue;
    // Time also grows as data leaves the shared cache, and memory comes in huge pages.
    const bool timed = large.unit == "s";
    const double growth = large.kiln.median / (timed ? small->kiln.median : std::max(small->kiln.median, 2e6));
    if (growth > row->work_growth * (timed ? 2 : 1.5)) {
      lines.push_back(fmt::format("{}, {} thread(s): {:.0f} times the {} where {:.0f} is due", large.name,
                                  large.threads, growth, timed ? "time" : "memory", row->work_growth));
    }
  }
  return lines;
}

}  // namespace bench
