#include "backend/gpu/driver_use.h"

#include <atomic>
#include <cstdint>

#include "platform/fork.h"

namespace kiln::detail::gpu {
namespace {

constinit std::atomic<std::int64_t> driver_uses = 0;
/// The `process_generation` of the process that added the uses.
constinit std::atomic<std::uint8_t> driver_generation = 0;

}  // namespace

void add_driver_use() noexcept {
  driver_generation = process_generation.load();
  ++driver_uses;
}

void remove_driver_use() noexcept { --driver_uses; }

bool is_driver_in_use() noexcept { return driver_uses > 0; }

bool is_forked_child() noexcept { return is_driver_in_use() && driver_generation != process_generation; }

}  // namespace kiln::detail::gpu
