// More containers over Kiln's allocator. `PoolVector` is in kiln/detail/pool.h.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "core/memory/allocator.h"

namespace kiln::detail {

template <class Key, class Value, class Order = std::less<>>
using PoolMap = std::map<Key, Value, Order, PoolAllocator<std::pair<const Key, Value>>>;

template <class Key>
using PoolSet = std::set<Key, std::less<>, PoolAllocator<Key>>;

using PoolString = std::basic_string<char, std::char_traits<char>, PoolAllocator<char>>;

}  // namespace kiln::detail
