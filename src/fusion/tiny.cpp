// Running tiny operations at once, straight from their operands' memory.
#include "fusion/tiny.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "backend/backend.h"
#include "fusion/observer.h"
#include "platform/floating_point_mode.h"
#include "platform/fork.h"

namespace kiln::detail::fusion {
namespace {

/// Holding a small block itself is cheaper than an alias, and at worst makes a thread that writes the rest copy it.
[[gnu::noinline]] Ref<Block> block_of_part(const View& view) {
  return view.storage->read(view.storage->bytes() <= tiny_elements * view.stored_size()).block;
}

/// Other threads may write the rest of a storage and move it meanwhile, so for a view of a part `holder` keeps the
/// block.
const Block& held_block(const View& view, Ref<Block>& holder) {
  if (view.is_whole()) [[likely]] {
    return view.block();
  }
  holder = block_of_part(view);
  return *holder;
}

ArrayRef elements_of(const View& view, const Block& ready) {
  const std::int64_t offset = view.is_whole() ? 0 : view.layout.offset * view.stored_size();
  return {ready.ready_data() + offset, &view.layout, view.contiguous_count, view.dtype};
}

/// `allocated`, for `count` elements on the CPU. It also gives their address, which is three loads from the handle.
[[gnu::flatten, gnu::noinline]] AnyTensor new_tiny_tensor(const Shape& shape, std::int64_t count, DType dtype,
                                                          std::byte*& elements) {
  Memory memory = allocate_host(count * element_size(dtype));
  elements = memory.data();
  return row_major_over(make_ref<Block>(std::move(memory), Device::cpu()), shape, dtype);
}

/// The operands of one call of `Backend::apply`, in a scope that has the default floating-point mode.
template <std::size_t Arity>
class DirectCall {
 public:
  DirectCall(Op op, DType compute) : op_(op), compute_(compute) {}

  /// Returns false if the operand cannot be read directly.
  bool set(std::size_t i, const Operand& operand) {
    if (operand.tensor == nullptr) {
      if (operand.scalar.dtype() == DType::c128) return false;
      static constexpr Layout no_axes = {};
      numbers_[i] = to_bits(operand.scalar, compute_, mode_);
      operands_[i] = {numbers_[i].bytes, &no_axes, 1, compute_};
      return true;
    }
    const View& view = view_of(*operand.tensor);
    if (view.dtype == DType::qfloat) return false;
    const Block& block = held_block(view, holders_[i]);
    if (!block.ready()) return false;
    operands_[i] = elements_of(view, block);
    return true;
  }

  void run(const ArrayRef& out, std::int64_t elements) {
    launch_on(Device::cpu(), elements, mode_).apply(op_, compute_, operands_, out);
  }

  /// Writes to a new tensor.
  AnyTensor run(const Shape& shape, std::int64_t elements, DType dtype) {
    std::byte* memory = nullptr;
    AnyTensor result = new_tiny_tensor(shape, elements, dtype, memory);
    run({memory, &Access::view(result)->layout, elements, dtype}, elements);
    return result;
  }

 private:
  DefaultFloatingPointMode mode_;
  Op op_;
  DType compute_;
  std::array<ArrayRef, Arity> operands_;
  std::array<Bits, Arity> numbers_;
  std::array<Ref<Block>, Arity> holders_;
};

/// A matrix as it is, or a vector as a matrix whose axis `added` has size 1. Inlined after many early returns, it
/// would count as cold for GCC, which would then copy the layout with a slow `rep movs`.
[[gnu::noinline]] Array as_matrix(const View& view, const Block& ready, int added) {
  Array matrix = {ready.ready_data(), view.layout, view.dtype};
  if (Layout& layout = matrix.layout; layout.rank() == 1) {
    layout.add_axis(layout.shape[0], layout.strides[0]);
    layout.shape[added] = 1;
  }
  return matrix;
}

template <std::size_t Arity>
AnyTensor apply_with_arity(const Signature& signature, std::span<const Operand> operands, std::int64_t count) {
  DirectCall<Arity> call(signature.op, signature.compute);
  for (std::size_t i = 0; i < Arity; ++i) {
    if (!call.set(i, operands[i])) return {};
  }
  return call.run(signature.shape, count, signature.dtype);
}

}  // namespace

AnyTensor apply_directly(const Signature& signature, std::span<const Operand> operands, std::int64_t count) {
  if (operands.size() == 1) return apply_with_arity<1>(signature, operands, count);
  if (operands.size() == 2) return apply_with_arity<2>(signature, operands, count);
  return apply_with_arity<3>(signature, operands, count);
}

[[gnu::flatten]] AnyTensor apply_to_floats(Op op, const AnyTensor& x) {
  if (current_context.observer != nullptr) return {};
  const View& view = view_of(x);
  DirectCall<1> call(op, view.dtype);
  if (!call.set(0, x)) return {};
  return call.run(view.layout.shape, view.count, view.dtype);
}

[[gnu::flatten]] AnyTensor apply_to_floats(Op op, const Operand& a, const Operand& b) {
  const View* larger = &view_of(*(a.tensor != nullptr ? a : b).tensor);
  if (a.tensor != nullptr && b.tensor != nullptr) {
    const View* smaller = &view_of(*b.tensor);
    if (smaller->dtype != larger->dtype || !is_tiny_float(*smaller)) return {};
    if (smaller->count > larger->count) std::swap(smaller, larger);
    if (!broadcasts_to(smaller->layout.shape, larger->layout.shape)) return {};
  }
  if (current_context.observer != nullptr) return {};
  DirectCall<2> call(op, larger->dtype);
  if (!call.set(0, a) || !call.set(1, b)) return {};
  return call.run(larger->layout.shape, larger->count, is_comparison(op) ? DType::boolean : larger->dtype);
}

bool store_directly(const AnyTensor& source, const Array& out) {
  const std::int64_t count = out.layout.count();
  if (!is_tiny(count, source.device())) return false;
  DirectCall<1> call(Op::cast, out.dtype);
  if (!call.set(0, source)) return false;
  call.run({first_element(out), &out.layout, out.layout.contiguous_count(), out.dtype}, count);
  return true;
}

bool update_directly(Op op, const AnyTensor& x, const Operand& value) {
  const View& view = view_of(x);
  if (view.count == 0 || !is_tiny(view.count, view.storage->device())) return false;
  if (current_context.observer != nullptr || !may_overwrite(x)) return false;
  if (value.tensor != nullptr && view_of(*value.tensor).storage.get() == view.storage.get()) return false;
  DirectCall<2> call(op, arithmetic_dtype(view.dtype));
  if (!call.set(0, x) || !call.set(1, value)) return false;
  const ForkDelay whole;  // A child must not find `x` half written.
  call.run(elements_of(view, view.block()), view.count);
  return true;
}

[[gnu::flatten]] AnyTensor multiply_directly(const AnyTensor& a, const AnyTensor& b) {
  const View& left = view_of(a);
  const View& right = view_of(b);
  const DType dtype = left.dtype;
  if (right.dtype != dtype || (dtype != DType::f32 && dtype != DType::f64)) return {};
  if (left.layout.rank() > 2 || right.layout.rank() > 2 || left.count == 0 || right.count == 0) return {};
  // A large operand may be a weight that is worth keeping packed, which only `product` allows.
  if (std::max(left.count, right.count) > 16 * tiny_elements) return {};
  Shape shape;
  if (left.layout.rank() == 2) shape.push_back(left.layout.shape[0]);
  if (right.layout.rank() == 2) shape.push_back(right.layout.shape[1]);
  // Each size is checked first, since their product could overflow.
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size > tiny_elements; })) return {};
  const std::int64_t count = count_of(shape);
  if (!is_tiny(count, left.storage->device()) || right.storage->device().type() != DeviceType::cpu) return {};

  std::array<Ref<Block>, 2> holders;
  const Block& left_block = held_block(left, holders[0]);
  const Block& right_block = held_block(right, holders[1]);
  if (!left_block.ready() || !right_block.ready()) return {};
  note_read(a);
  note_read(b);
  std::byte* out = nullptr;
  AnyTensor result = new_tiny_tensor(shape, count, dtype, out);
  launch_on(Device::cpu())
      .matmul(as_matrix(left, left_block, 0), as_matrix(right, right_block, 1), current_context.precision, nullptr,
              out);
  return result;
}

}  // namespace kiln::detail::fusion
