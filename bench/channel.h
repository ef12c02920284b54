// The messages between the harness and a worker, which is the process that runs one library.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "job.h"

namespace bench {

/// The file descriptor at which a worker finds its end of the channel.
constexpr int worker_descriptor = 3;

struct Request {
  enum class Command : std::uint8_t {
    /// Replies with the library's version as `text`.
    version,
    /// Takes up `job` in place of the last, and replies with its fingerprint as `text`.
    prepare,
    /// Does the job, and replies with its `values`.
    result,
    /// Repeats the job for about `seconds`, and replies with the time of one as `number`.
    time,
    /// Replies with the bytes that the job takes as `number`.
    bytes,
  };

  Command command = Command::version;
  Job job = {};
  double seconds = 0;
};

struct Reply {
  /// Empty unless the request failed.
  std::string error = {};
  std::string text = {};
  double number = 0;
  std::vector<float> values = {};
};

/// These throw if the other end is gone, but `receive_request` then gives nothing.
void send(int descriptor, const Request& request);
void send(int descriptor, const Reply& reply);
std::optional<Request> receive_request(int descriptor);
Reply receive_reply(int descriptor);

}  // namespace bench
