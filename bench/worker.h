// The harness's handle on the process that runs one library.
#pragma once

#include <sys/types.h>

#include <string>

#include "channel.h"
#include "rows/row.h"

namespace bench {

struct WorkerSettings {
  /// Whether the library is kept from instructions newer than AVX2.
  bool avx2 = false;
  /// Whether a peer's malloc keeps its pages and makes them huge, which costs memory and saves time.
  bool fast_malloc = true;
  /// For a library that must know this when it starts.
  int threads = 1;
};

/// Whether a library's instruction set can be chosen when it starts.
bool can_limit_instructions(const std::string& library);

/// Whether a library runs in Python. Its worker then keeps the thread count that it started with, and must be sent the
/// values of its operands.
bool runs_in_python(const std::string& library);

/// The process is stopped between requests, so its spinning threads take nothing from the next one to be timed.
class Worker {
 public:
  Worker(const Peer& peer, const WorkerSettings& settings);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// Throws, with the peer's name, if the request fails.
  Reply ask(const Request& request) const;

 private:
  std::string name_;
  pid_t process_ = 0;
  int descriptor_ = -1;
};

}  // namespace bench
