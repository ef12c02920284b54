// Small requests are served here, from free lists of the calling thread; large ones by the process's block cache.
#include "core/memory/allocator.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <utility>

#include "core/counters.h"
#include "core/memory/block_cache.h"
#include "core/memory/poison.h"
#include "platform/threads.h"

namespace kiln::detail {
namespace {

constexpr std::size_t size_classes = 10;  // powers of two from one cache line
constexpr std::size_t largest_small = allocation_alignment << (size_classes - 1);
constexpr std::size_t bytes_kept_per_class = std::size_t{256} << 10;

constexpr std::size_t class_of(std::size_t bytes) {
  return static_cast<std::size_t>(std::bit_width((std::max<std::size_t>(bytes, 1) - 1) / allocation_alignment));
}

constexpr std::size_t class_bytes(std::size_t size_class) { return allocation_alignment << size_class; }

struct FreeList {
  struct Link {
    Link* next;
  };

  void* pop() {
    Link* link = head;
    head = link->next;
    ++room;
    return link;
  }

  Link* head = nullptr;
  std::size_t room = 0;
};

// The lists have no destructor, so tensors that are destroyed after the thread's other state can still use them.
constinit thread_local std::array<FreeList, size_classes> free_lists;

void close_free_lists(void* /*hook*/) {
  for (FreeList& list : free_lists) {
    while (list.head != nullptr) std::free(list.pop());
    list.room = 0;
  }
}

/// Gives this thread's lists room until the thread ends. Without room, freed memory goes straight to the system.
void open_free_lists() {
  static const ThreadExitHook hook(close_free_lists);
  if (!hook.add_this_thread()) return;
  for (std::size_t i = 0; i < size_classes; ++i) free_lists[i].room = bytes_kept_per_class / class_bytes(i);
}

[[gnu::noinline]] void* allocate_small(std::size_t size_class) {
  constinit thread_local bool has_begun = false;
  if (!std::exchange(has_begun, true)) open_free_lists();
  count_system_allocation();
  const std::size_t bytes = class_bytes(size_class);
  void* memory = bytes > largest_unaligned ? std::aligned_alloc(allocation_alignment, bytes) : std::malloc(bytes);
  if (memory == nullptr) throw_no_memory(bytes);
  poison(memory, bytes);
  return memory;
}

}  // namespace

void* allocate(std::size_t bytes) {
  if (bytes > largest_small) return allocate_large(bytes);
  const std::size_t size_class = class_of(bytes);
  FreeList& list = free_lists[size_class];
  void* memory = list.head != nullptr ? list.pop() : allocate_small(size_class);
  unpoison(memory, std::max(bytes, sizeof(FreeList::Link)));
  return memory;
}

void deallocate(void* memory, std::size_t bytes) noexcept {
  if (bytes > largest_small) {
    deallocate_large(memory, bytes);
    return;
  }
  const std::size_t size_class = class_of(bytes);
  FreeList& list = free_lists[size_class];
  if (list.room == 0) {
    std::free(memory);
    return;
  }
  auto* link = new (memory) FreeList::Link{list.head};
  list.head = link;
  --list.room;
  // The link stays readable, or LeakSanitizer would not follow it.
  poison(link + 1, class_bytes(size_class) - sizeof(*link));
}

}  // namespace kiln::detail
