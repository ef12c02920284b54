#include "contest.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <span>
#include <stdexcept>

#include "workers/values.h"

namespace bench {
namespace {

using Ask = Request::Command;

void check_agreement(const std::vector<float>& ours, const std::string& peer, const std::vector<float>& theirs,
                     double tolerance) {
  if (ours.size() != theirs.size()) {
    throw std::runtime_error(fmt::format("Kiln gives {} values and {} gives {}", ours.size(), peer, theirs.size()));
  }
  float largest = 0;
  for (const float value : theirs) largest = std::max(largest, std::abs(value));
  if (std::isinf(largest)) throw std::runtime_error(peer + " gives an infinite value, so nothing can be checked");
  for (std::size_t i = 0; i < ours.size(); ++i) {
    if (std::abs(ours[i] - theirs[i]) <= tolerance * largest) continue;
    throw std::runtime_error(fmt::format("value {} is {} in Kiln and {} in {}", i, ours[i], theirs[i], peer));
  }
}

void put_values(Job& job) {
  for (std::size_t i = 0; i < job.operands.size(); ++i) {
    const Floats values = values_of(job, i);
    job.operands[i].values.assign(values.get(), values.get() + size_of(job.operands[i].shape));
  }
}

// Kiln keeps a weight packed only once it has been used four times. Peers that keep theirs pack them when they prepare.
// Together with the call for the result this makes at least five, unless they are long.
void let_kiln_pack(const Sampler& kiln) {
  constexpr double long_call = 0.5;
  for (int calls = 1; calls < 5; ++calls) {
    if (kiln(0) > long_call) return;
  }
}

// The first call wakes the processor's wide units, or takes the memory.
double time_ceiling(const Ceiling& ceiling, int threads) {
  ceiling.run(threads);
  const auto start = std::chrono::steady_clock::now();
  ceiling.run(threads);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Result Contest::run(const Row& row, int threads, double budget) {
  Result result = {row.name, row.group, threads, row.measure == Measure::bytes ? "B" : "s"};
  try {
    if (row.measure == Measure::bytes) workers_.clear();
    measure(row, budget * row.patience, result);
  } catch (const std::exception& error) {
    result = {.name = row.name, .group = row.group, .threads = threads, .error = error.what()};
  }
  if (row.measure == Measure::bytes || !result.error.empty()) workers_.clear();
  return result;
}

const Worker& Contest::worker(const Peer& peer, Measure measure, int threads) {
  const WorkerSettings settings = {.avx2 = avx2_, .fast_malloc = measure != Measure::bytes, .threads = threads};
  const std::string key = runs_in_python(peer.library) ? fmt::format("{} {}", peer.name(), threads) : peer.name();
  const auto [entry, added] = workers_.try_emplace(key, peer, settings);
  if (added) versions_[peer.library] = entry->second.ask({Ask::version}).text;
  return entry->second;
}

void Contest::measure(const Row& row, double budget, Result& result) {
  std::vector<Peer> sides(row.variants.size());
  std::ranges::transform(row.variants, sides.begin(), [](const std::string& variant) { return Peer{"Kiln", variant}; });
  for (const Goal& goal : row.goals) sides.insert(sides.end(), goal.peers.begin(), goal.peers.end());

  Request preparation = {Ask::prepare, row.job};
  preparation.job.threads = result.threads;
  if (row.load) row.load(preparation.job);

  std::string fingerprint;
  std::vector<float> ours;
  std::vector<Sampler> samplers;
  samplers.reserve(sides.size() + 1);
  for (const Peer& side : sides) {
    const Worker& process = worker(side, row.measure, result.threads);
    if (runs_in_python(side.library)) put_values(preparation.job);
    preparation.job.variant = side.variant;
    const std::string held = process.ask(preparation).text;
    std::vector<float> values = row.measure == Measure::time ? process.ask({Ask::result}).values : std::vector<float>();
    if (samplers.empty()) {
      fingerprint = held;
      ours = std::move(values);
    } else {
      if (held != fingerprint) throw std::runtime_error("Kiln and " + side.name() + " hold different weights");
      check_agreement(ours, side.name(), values, row.tolerance);
    }
    samplers.emplace_back([&process, command = row.measure == Measure::bytes ? Ask::bytes : Ask::time](double seconds) {
      return process.ask({.command = command, .seconds = seconds}).number;
    });
  }
  if (row.ceiling) samplers.emplace_back([&](double) { return time_ceiling(*row.ceiling, result.threads); });

  std::vector<Measurement> measurements(samplers.size());
  if (row.measure == Measure::time) {
    for (std::size_t i = 0; i < row.variants.size(); ++i) let_kiln_pack(samplers[i]);
    measurements = time_alternating(samplers, budget);
  } else {
    std::ranges::transform(samplers, measurements.begin(), [](const Sampler& once) { return summarize({once(0)}); });
  }

  const std::size_t variants = row.variants.size();
  result.kiln = std::ranges::min(std::span(measurements).first(variants), {}, &Measurement::median);
  for (std::size_t i = 0; variants > 1 && i < variants; ++i) result.kiln_variants[row.variants[i]] = measurements[i];
  for (std::size_t i = variants; i < sides.size(); ++i) result.peers[sides[i].name()] = measurements[i];
  if (row.ceiling) {
    result.rate_unit = row.ceiling->unit;
    result.rate = row.amount / result.kiln.median / 1e9;
    result.ceiling = row.ceiling->amount / measurements.back().median / 1e9;
  }
  result.comparisons.reserve(row.goals.size());
  for (const Goal& goal : row.goals) result.comparisons.push_back(compare(result, goal));
}

}  // namespace bench
