#include "backend/cpu/matmul/packed_weight.h"

#include <algorithm>

#include "core/memory/block_cache.h"
#include "core/memory/packing_cache.h"

namespace kiln::detail::cpu {

std::shared_ptr<const std::byte> kept_packing(const Array& weight, Packing packing,
                                              std::initializer_list<std::int64_t> parameters, std::int64_t bytes,
                                              FunctionRef<void(std::byte*)> pack) {
  // A smaller weight is packed in about the time that it takes to look it up.
  constexpr std::int64_t min_bytes = 8192;
  // A quantized weight would grow several times, and its scales are not in its block.
  if (weight.packings == nullptr || bytes < min_bytes || weight.dtype == DType::qfloat) return nullptr;
  const Layout& layout = weight.layout;
  static_assert(4 + 2 * max_rank + 12 <= std::tuple_size_v<PackingKey>);
  PackingKey key = {static_cast<std::int64_t>(packing) << 8 | static_cast<std::int64_t>(weight.dtype), bytes,
                    layout.offset, layout.rank()};
  auto* rest = std::ranges::copy(layout.shape, key.data() + 4).out;
  rest = std::ranges::copy(layout.strides, rest).out;
  std::ranges::copy(parameters, rest);
  return weight.packings->find(key, static_cast<std::size_t>(bytes), packing_limit(), pack);
}

}  // namespace kiln::detail::cpu
