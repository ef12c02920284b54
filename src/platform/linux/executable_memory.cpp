#include "platform/executable_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

namespace kiln::detail {
namespace {

constinit std::atomic<bool> execution_was_denied{false};

}  // namespace

void ExecutableMemoryDeleter::operator()(std::byte* memory) const noexcept { ::munmap(memory, bytes); }

ExecutableMemory make_executable(std::span<const std::byte> code) {
  void* mapped = ::mmap(nullptr, code.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  ExecutableMemory memory(static_cast<std::byte*>(mapped), {code.size()});
  std::ranges::copy(code, memory.get());
  if (::mprotect(mapped, code.size(), PROT_READ | PROT_EXEC) == 0) return memory;
  if (errno != ENOMEM) execution_was_denied.store(true, std::memory_order_relaxed);
  return nullptr;
}

bool is_executable_memory_denied() { return execution_was_denied.load(std::memory_order_relaxed); }

}  // namespace kiln::detail
