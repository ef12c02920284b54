// The main loop of every worker: it answers the harness's requests with the library that it is linked with.
#include <malloc.h>

#include <chrono>
#include <fstream>
#include <stdexcept>

#include "channel.h"
#include "workers/library.h"

namespace bench {
namespace {

// The mean time of as many calls as fill `seconds`. The batches grow so that the clock is seldom read.
double time_calls(const Task& task, double seconds) {
  const auto start = std::chrono::steady_clock::now();
  for (int calls = 0;;) {
    const int batch = calls / 4 + 1;
    for (int i = 0; i < batch; ++i) task.run();
    calls += batch;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (elapsed.count() >= seconds) return elapsed.count() / calls;
  }
}

double time_of(const Task& task, double seconds) {
  // Waking threads and filling caches is lost in a long call, so there the warm-up serves as the sample.
  constexpr double long_call = 0.1;
  const double warm_up = time_calls(task, seconds / 4);
  return warm_up > long_call ? warm_up : time_calls(task, seconds * 3 / 4);
}

double status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return 1024 * std::stod(line.substr(field.size()));
  }
  throw std::runtime_error("/proc/self/status has no " + field);
}

double peak_growth(const Task& task) {
  // What was freed in preparing the task would otherwise be there for it to take unseen.
  malloc_trim(0);
  if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush)) {
    throw std::runtime_error("the peak of resident memory cannot be reset through /proc/self/clear_refs");
  }
  const double before = status_bytes("VmRSS:");
  task.run();
  return status_bytes("VmHWM:") - before;
}

Reply answer(const Request& request, const Library& library, Task& task) {
  switch (request.command) {
    case Request::Command::version:
      return {.text = library.version};
    case Request::Command::prepare:
      task = {};
      if (!library.operations.contains(request.job.operation)) return {.error = "it has no " + request.job.operation};
      if (library.set_thread_count) library.set_thread_count(request.job.threads);
      task = library.operations.at(request.job.operation)(request.job);
      return {.text = task.fingerprint};
    case Request::Command::result:
      return {.values = task.result()};
    case Request::Command::time:
      return {.number = time_of(task, request.seconds)};
    case Request::Command::bytes:
      break;
  }
  return {.number = task.bytes ? task.bytes() : peak_growth(task)};
}

}  // namespace
}  // namespace bench

int main() {
  const bench::Library library = bench::make_library();
  bench::Task task;
  while (const auto request = bench::receive_request(bench::worker_descriptor)) {
    bench::Reply reply;
    try {
      reply = bench::answer(*request, library, task);
    } catch (const std::exception& error) {
      reply.error = error.what();
    }
    bench::send(bench::worker_descriptor, reply);
  }
}
