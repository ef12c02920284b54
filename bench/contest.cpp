#include "contest.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace bench {
namespace {

void check_agreement(const Workload& workload, const std::vector<float>& ours, const std::string& peer,
                     const std::vector<float>& theirs) {
  if (ours.size() != theirs.size()) {
    throw std::runtime_error(
        fmt::format("{}: Kiln gives {} values and {} gives {}", workload.name, ours.size(), peer, theirs.size()));
  }
  float largest = 0;
  for (const float value : theirs) largest = std::max(largest, std::abs(value));
  for (std::size_t i = 0; i < ours.size(); ++i) {
    if (std::abs(ours[i] - theirs[i]) <= workload.tolerance * largest) continue;
    throw std::runtime_error(
        fmt::format("{}: value {} is {} in Kiln and {} in {}", workload.name, i, ours[i], theirs[i], peer));
  }
}

}  // namespace

Outcome run_contest(const Workload& workload, const Libraries& libraries, int threads) {
  for (const auto& library : libraries) library->set_thread_count(threads);

  Outcome outcome;
  std::vector<std::function<void()>> runs;
  std::vector<float> ours;
  for (const auto& library : libraries) {
    Task task = workload.prepare(*library);
    if (library == libraries.front()) {
      ours = task.result();
    } else if (task.run) {
      check_agreement(workload, ours, library->name(), task.result());
      outcome.peers.push_back({.name = library->name(), .timing = {}});
    } else {
      continue;
    }
    runs.push_back(std::move(task.run));
  }
  if (workload.ceiling) runs.emplace_back([&] { workload.ceiling->run(threads); });

  const std::vector<Timing> timings = time_alternating(runs);
  auto next = timings.begin();
  outcome.kiln = *next++;
  for (PeerTiming& peer : outcome.peers) peer.timing = *next++;
  if (workload.ceiling) outcome.ceiling = *next;
  return outcome;
}

}  // namespace bench
