// Small requests are served here, from free lists of the calling thread; large ones by the process's block cache.
#include "core/memory/allocator.h"

#include <cstdlib>
#include <utility>

#include "core/counters.h"
#include "core/memory/free_lists.h"
#include "core/memory/poison.h"
#include "platform/threads.h"

namespace kiln::detail {
namespace free_lists {
namespace {

constexpr std::size_t bytes_kept_per_class = std::size_t{256} << 10;

void close_lists(void* /*hook*/) {
  for (List& list : of_thread) {
    while (list.head != nullptr) std::free(list.pop());
    list.room = 0;
  }
}

/// Gives this thread's lists room until the thread ends. Without room, freed memory goes straight to the system.
void open_lists() {
  static const ThreadExitHook hook(close_lists);
  if (!hook.add_this_thread()) return;
  for (std::size_t i = 0; i < size_classes; ++i) of_thread[i].room = bytes_kept_per_class / class_bytes(i);
}

}  // namespace

[[gnu::noinline]] void* take_fresh(std::size_t size_class) {
  constinit thread_local bool has_begun = false;
  if (!std::exchange(has_begun, true)) open_lists();
  count_system_allocation();
  const std::size_t bytes = class_bytes(size_class);
  void* memory = bytes > largest_unaligned ? std::aligned_alloc(allocation_alignment, bytes) : std::malloc(bytes);
  if (memory == nullptr) throw_no_memory(bytes);
  poison(memory, bytes);
  return memory;
}

}  // namespace free_lists

void* allocate(std::size_t bytes) { return free_lists::take(bytes); }

void deallocate(void* memory, std::size_t bytes) noexcept { free_lists::give(memory, bytes); }

}  // namespace kiln::detail
