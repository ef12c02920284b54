// What a language model keeps from one token to the next.
#pragma once

#include <kiln/key_value_cache.h>

#include <cstdint>
#include <vector>

namespace models {

/// A language model's keys and values of the tokens so far.
struct Cache {
  std::vector<kiln::KeyValueCache> layers;

  std::int64_t length() const { return layers.at(0).length(); }
  /// Forgets all but the first `count` tokens.
  void truncate(std::int64_t count);
  /// Throws `kiln::ValueError` unless `count` tokens, and at least one, can follow within the model's `context`.
  void check_room(std::int64_t count, std::int64_t context) const;
};

}  // namespace models
