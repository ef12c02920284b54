// One workload, checked and then timed in Kiln and in each peer that takes part.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "library.h"
#include "timing.h"
#include "workloads.h"

namespace bench {

/// Kiln, and then its peers.
using Libraries = std::vector<std::unique_ptr<Library>>;

struct PeerTiming {
  std::string name;
  Timing timing;
};

struct Outcome {
  Timing kiln;
  std::vector<PeerTiming> peers;
  /// That of the workload's ceiling, which is timed in the same rounds.
  std::optional<Timing> ceiling;
};

/// Throws if a peer's result differs from Kiln's.
Outcome run_contest(const Workload& workload, const Libraries& libraries, int threads);

}  // namespace bench
