// Each thread's lists of freed small allocations. Their use is inline, because a tiny operation makes four allocations,
// and three of them have a size that the compiler knows.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <new>

#include "core/memory/block_cache.h"
#include "core/memory/poison.h"
#include "platform/system_memory.h"

namespace kiln::detail::free_lists {

inline constexpr std::size_t size_classes = 10;  // powers of two from one cache line

constexpr std::size_t class_of(std::size_t bytes) {
  constexpr std::size_t within_line = cache_line_bytes - 1;
  const std::size_t last = std::max<std::size_t>(bytes, 1) - 1;
  return static_cast<std::size_t>(std::bit_width(last | within_line) - std::bit_width(within_line));
}

constexpr std::size_t class_bytes(std::size_t size_class) { return cache_line_bytes << size_class; }

inline constexpr std::size_t largest_small = class_bytes(size_classes - 1);

struct List {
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
inline constinit thread_local std::array<List, size_classes> of_thread;

/// Asks the system for memory, when the list of `size_class` is empty.
void* take_fresh(std::size_t size_class);

/// The body of `allocate`.
inline void* take(std::size_t bytes) {
  if (bytes > largest_small) return allocate_large(bytes);
  const std::size_t size_class = class_of(bytes);
  List& list = of_thread[size_class];
  void* memory = list.head != nullptr ? list.pop() : take_fresh(size_class);
  unpoison(memory, std::max(bytes, sizeof(List::Link)));
  return memory;
}

/// The body of `deallocate`.
inline void give(void* memory, std::size_t bytes) noexcept {
  if (bytes > largest_small) return deallocate_large(memory, bytes);
  const std::size_t size_class = class_of(bytes);
  List& list = of_thread[size_class];
  if (list.room == 0) [[unlikely]] {
    std::free(memory);
    return;
  }
  auto* link = new (memory) List::Link{list.head};
  list.head = link;
  --list.room;
  // The link stays readable, or LeakSanitizer would not follow it.
  poison(link + 1, class_bytes(size_class) - sizeof(*link));
}

}  // namespace kiln::detail::free_lists
