// A message is a block of JSON, followed by a block for each array of values. A block is a count and the elements.
// workers/python/serve.py reads and writes the same format.
#include "channel.h"

#include <sys/socket.h>

#include <cerrno>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Operand, shape, type, fill, scale, axes, step)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Job, operation, operands, setting, gradients, autocast, path, variant, threads)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, command, job, seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reply, error, text, number)

namespace {

struct Hangup : std::runtime_error {
  Hangup() : std::runtime_error("its process has ended") {}
};

// Being stopped and continued can cut either call short.
template <class Byte>
void transfer(auto call, int descriptor, Byte* bytes, std::size_t size) {
  while (size > 0) {
    const ssize_t done = call(descriptor, bytes, size, MSG_NOSIGNAL);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) throw Hangup();
    bytes += done;
    size -= done;
  }
}

void send_block(int descriptor, const auto& block) {
  const std::size_t count = block.size();
  transfer(::send, descriptor, reinterpret_cast<const char*>(&count), sizeof count);
  transfer(::send, descriptor, reinterpret_cast<const char*>(block.data()), count * sizeof block[0]);
}

template <class Block>
Block receive_block(int descriptor) {
  std::size_t count = 0;
  transfer(::recv, descriptor, reinterpret_cast<char*>(&count), sizeof count);
  Block block(count, {});
  transfer(::recv, descriptor, reinterpret_cast<char*>(block.data()), count * sizeof block[0]);
  return block;
}

}  // namespace

void send(int descriptor, const Request& request) {
  send_block(descriptor, nlohmann::json(request).dump());
  for (const Operand& operand : request.job.operands) send_block(descriptor, operand.values);
}

void send(int descriptor, const Reply& reply) {
  send_block(descriptor, nlohmann::json(reply).dump());
  send_block(descriptor, reply.values);
}

std::optional<Request> receive_request(int descriptor) try {
  auto request = nlohmann::json::parse(receive_block<std::string>(descriptor)).get<Request>();
  for (Operand& operand : request.job.operands) operand.values = receive_block<std::vector<float>>(descriptor);
  return request;
} catch (const Hangup&) {
  return std::nullopt;
}

Reply receive_reply(int descriptor) {
  auto reply = nlohmann::json::parse(receive_block<std::string>(descriptor)).get<Reply>();
  reply.values = receive_block<std::vector<float>>(descriptor);
  return reply;
}

}  // namespace bench
