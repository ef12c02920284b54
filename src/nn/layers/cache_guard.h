// Keeps a step of decoding that throws from leaving its tokens in some of the caches.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "kiln/key_value_cache.h"

namespace kiln::detail {

/// When it is destroyed, it undoes the appends to the caches that it watches, unless they have been committed.
class CacheGuard {
 public:
  CacheGuard() = default;
  CacheGuard(const CacheGuard&) = delete;
  CacheGuard& operator=(const CacheGuard&) = delete;
  ~CacheGuard() {  // NOLINT(bugprone-exception-escape): a cache can always be truncated to an earlier length
    for (Watched& watched : watched_) {
      if (watched.length == 0) {
        *watched.cache = std::move(watched.empty);
      } else {
        watched.cache->truncate(watched.length);
      }
    }
  }

  KeyValueCache& watch(KeyValueCache& cache) {
    // A copy of a cache with rows could make the next append move them all.
    watched_.push_back({&cache, cache.length(), cache.length() == 0 ? cache : KeyValueCache()});
    return cache;
  }

  void commit() { watched_.clear(); }

 private:
  struct Watched {
    KeyValueCache* cache;
    std::int64_t length;
    /// The cache as it was if that was empty, since the first append also fixes its sizes.
    KeyValueCache empty;
  };

  std::vector<Watched> watched_;
};

}  // namespace kiln::detail
