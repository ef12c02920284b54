#include "platform/system_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "platform/linux/control_group.h"

namespace kiln::detail {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;

}  // namespace

void* system_allocate(std::size_t bytes) {
  if (bytes < huge_page) return std::aligned_alloc(cache_line_bytes, bytes);
  // Only aligned ranges get huge pages, so map one page more and trim both ends.
  void* mapped = ::mmap(nullptr, bytes + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const std::size_t padding = (huge_page - reinterpret_cast<std::uintptr_t>(mapped) % huge_page) % huge_page;
  std::byte* memory = static_cast<std::byte*>(mapped) + padding;
  if (padding > 0) ::munmap(mapped, padding);
  ::munmap(memory + bytes, huge_page - padding);
#ifdef MADV_HUGEPAGE
  ::madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

void system_free(void* memory, std::size_t bytes) noexcept {
  if (bytes < huge_page) {
    std::free(memory);
  } else {
    ::munmap(memory, bytes);
  }
}

void trim_heap() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

std::int64_t usable_memory_bytes() {
  const std::int64_t machine = std::int64_t{::sysconf(_SC_PHYS_PAGES)} * ::sysconf(_SC_PAGESIZE);
  return std::min(machine, ControlGroups().memory_bytes());
}

}  // namespace kiln::detail
