// What a worker's library supplies.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "job.h"

namespace bench {

/// One library's way of doing a job, with its operands in place.
struct Task {
  /// Does the work once, evaluation included. This is what is timed.
  std::function<void()> run;
  /// Does the same, and returns the result in row-major order.
  std::function<std::vector<float>()> result;
  /// The bytes to report, if they are not the growth of this process during `run`.
  std::function<double()> bytes = {};
  /// Of what the library made of the operands, where that has to be the same in all.
  std::string fingerprint = {};
};

using Operations = std::map<std::string, std::function<Task(const Job&)>>;

struct Library {
  std::string version;
  /// Called before each job is prepared. It may be empty.
  std::function<void(int)> set_thread_count;
  Operations operations;
};

/// Each worker defines this.
Library make_library();

}  // namespace bench
