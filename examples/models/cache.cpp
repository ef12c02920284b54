#include "models/cache.h"

#include <fmt/core.h>
#include <kiln/error.h>

using namespace kiln;

namespace models {

void Cache::truncate(std::int64_t count) {
  for (KeyValueCache& layer : layers) layer.truncate(count);
}

void Cache::check_room(std::int64_t count, std::int64_t context) const {
  if (count > 0 && length() + count <= context) return;
  throw ValueError(
      fmt::format("cannot add {} tokens to {}, where the model sees at most {}", count, length(), context));
}

}  // namespace models
