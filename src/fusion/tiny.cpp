// Running tiny operations at once, straight from their operands' memory.
#include "fusion/tiny.h"

#include <array>

#include "backend/backend.h"

namespace kiln::detail::fusion {

static_assert(tiny_elements <= max_apply);

AnyTensor apply_directly(const Signature& signature, std::span<const Operand> operands, std::int64_t count) {
  if (signature.op == Op::cast || (signature.dtype != signature.compute && !is_comparison(signature.op))) return {};
  std::array<Bits, 3> constants;
  std::array<Dense, 3> dense;
  std::array<Ref<Block>, 3> parts;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].tensor == nullptr) {
      constants[i] = to_bits(operands[i].scalar, signature.compute);
      dense[i] = {constants[i].bytes, true};
      continue;
    }
    const View& view = view_of(*operands[i].tensor);
    const bool is_condition = signature.op == Op::where && i == 0;
    const bool whole = view.layout.count() == count && view.layout.is_contiguous();
    if (view.dtype != signature.compute && !is_condition) return {};
    if (!whole && view.layout.distinct_count() != 1) return {};
    if ((whole ? count : 1) * view.stored_size() != view.storage->bytes()) parts[i] = contents_for_call(view);
    Block& block = parts[i] ? *parts[i] : view.block();
    if (!block.ready()) return {};
    dense[i] = {block.data() + view.layout.offset * view.stored_size(), !whole};
  }
  AnyTensor result = allocated(signature.shape, signature.dtype, signature.device);
  launch_on(signature.device, count)
      .apply(signature.op, signature.compute, signature.shape, {dense.data(), operands.size()},
             view_of(result).block().data());
  return result;
}

}  // namespace kiln::detail::fusion
