#include "fusion/complex.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "backend/backend.h"
#include "fusion/evaluation.h"
#include "fusion/expression.h"
#include "fusion/limits.h"
#include "fusion/observer.h"
#include "fusion/tiny.h"

namespace kiln::detail::fusion {
namespace {

/// The positions of one part of the elements of `layout`, counted in real numbers.
Layout layout_of_part(Layout layout, int which) {
  // The strides of an empty tensor address nothing, and may be too large to double.
  if (layout.count() == 0) return {layout.shape, layout.strides, 0};
  for (std::int64_t& stride : layout.strides) stride *= 2;
  layout.offset = 2 * layout.offset + which;
  return layout;
}

Array array_of_part(const Array& array, int which) {
  return {array.memory, layout_of_part(array.layout, which), real_dtype(array.dtype)};
}

/// The positions of both parts, along a new last axis.
Layout layout_of_pairs(const Layout& layout) {
  Layout pairs = layout_of_part(layout, 0);
  pairs.add_axis(2, 1);
  return pairs;
}

/// `x`, broadcast to `shape`, as an operand of one call.
Argument argument_for_call(const AnyTensor& x, const Shape& shape) {
  const View& view = view_of(x);
  return Argument::of(view, contents_for_call(view), broadcast(view.layout, shape));
}

void store_parts(const AnyTensor& real, const AnyTensor& imaginary, const Array& out) {
  const Device device = real.device();
  if (device != Device::cpu() || is_tiny(out.layout.count(), device) || !out.layout.is_contiguous()) {
    store(real, array_of_part(out, 0));
    return store(imaginary, array_of_part(out, 1));
  }
  note_read(real);
  note_read(imaginary);
  const std::array parts = {argument_for_call(real, out.layout.shape), argument_for_call(imaginary, out.layout.shape)};
  for (const Argument& argument : parts) argument.block->add_use();
  store_pairs(parts, out);
}

/// Whether `z` can be copied to `dtype` as the bytes that it is in memory.
bool is_plain_copy(const AnyTensor& z, DType dtype) {
  if (z.dtype() != dtype) return false;
  // An observer must see the same reads whether or not `z` has been evaluated.
  if (current_context.observer != nullptr) z.eval();
  return contents_for_call(view_of(z))->ready();
}

/// An element of c64 moves as one integer if it is aligned as one, and any other as a row of two reals. So `out` must
/// have room for another axis.
void copy_elements(const AnyTensor& z, const Array& out) {
  note_read(z);
  const ContextScope unobserved(current_context.observer, nullptr);
  const Argument source = argument_for_call(z, out.layout.shape);
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(source.block->data()) | reinterpret_cast<std::uintptr_t>(out.memory);
  if (out.dtype == DType::c64 && addresses % 8 == 0) {
    return store(tensor_over(source.block, source.layout, DType::i64), {out.memory, out.layout, DType::i64});
  }
  const DType dtype = real_dtype(out.dtype);
  store(tensor_over(source.block, layout_of_pairs(source.layout), dtype),
        {out.memory, layout_of_pairs(out.layout), dtype});
}

bool is_too_long_together(const AnyTensor& real, const AnyTensor& imaginary) {
  if (view_of(real).block().ready() || view_of(imaginary).block().ready()) return false;
  const std::array parts = {argument_for_call(real, real.shape()), argument_for_call(imaginary, real.shape())};
  const ExpressionGraph graph(parts);
  return std::ranges::count_if(graph.entries(), [](const auto& entry) { return bool{entry.expression}; }) >
         max_pair_nodes;
}

/// The work of a pending complex block.
class Interleave final : public Work {
 public:
  Interleave(AnyTensor real, AnyTensor imaginary) : Work(false), parts_{std::move(real), std::move(imaginary)} {}

  Memory run() const override {
    const ContextScope unobserved(current_context.observer, nullptr);
    const AnyTensor& first = parts_[0];
    const DType dtype = complex_dtype(first.dtype());
    Memory memory = backend_for(first.device()).allocate(bytes_for(first.shape(), dtype));
    store_parts(parts_[0], parts_[1], {memory.data(), row_major(first.shape()), dtype});
    return memory;
  }

  /// One part of the elements that `layout` picks from the block.
  AnyTensor part(int which, Layout layout) const {
    const AnyTensor& whole = parts_[static_cast<std::size_t>(which)];
    layout.offset += view_of(whole).layout.offset;
    return with_layout(whole, layout);
  }

 private:
  /// They are row-major, and nothing else can reach their storages.
  std::array<AnyTensor, 2> parts_;
};

}  // namespace

AnyTensor part_view(const AnyTensor& z, int which) {
  const View& view = view_of(z);
  return Access::adopt(new View(view.storage, layout_of_part(view.layout, which), real_dtype(view.dtype)));
}

AnyTensor part(const AnyTensor& z, int which) {
  const View& view = view_of(z);
  const Ref<const Work> work = contents_for_call(view)->pending_work();
  if (const auto* pair = dynamic_cast<const Interleave*>(work.get())) {
    // An observer must see the same reads whether or not `z` has been evaluated.
    if (current_context.observer == nullptr) return pair->part(which, view.layout);
    // No expression may hold a pending pair, since the limits on pending work cannot see through one.
    z.eval();
  }
  return part_view(z, which);
}

AnyTensor interleaved(const AnyTensor& real, const AnyTensor& imaginary) {
  const DType dtype = complex_dtype(real.dtype());
  if (real.size() == 0) return allocated(real.shape(), dtype, real.device());
  const std::int64_t bytes = bytes_for(real.shape(), dtype);
  AnyTensor first = copy(real);
  AnyTensor second = copy(imaginary);
  const bool may_wait = real.device() != Device::cpu() || !is_too_long_together(first, second);
  Ref<const Work> work = make_ref<Interleave>(std::move(first), std::move(second));
  AnyTensor result = row_major_over(make_ref<Block>(std::move(work), bytes, real.device()), real.shape(), dtype);
  return may_wait ? result : result.eval();
}

AnyTensor pairs_as_complex(const AnyTensor& x) {
  AnyTensor pairs = copy(x);
  if (!view_of(pairs).is_whole()) pairs = converted(pairs, x.shape(), x.dtype(), x.device());
  Shape shape;
  for (int axis = 0; axis + 1 < x.rank(); ++axis) shape.push_back(x.shape()[axis]);
  return row_major_over(view_of(pairs).storage->block(), shape, complex_dtype(x.dtype()));
}

AnyTensor complex_as_pairs(const AnyTensor& z) {
  // It is evaluated, since no expression may hold a pending pair.
  const AnyTensor own = copy(z).eval();
  return tensor_over(view_of(own).storage->block(), layout_of_pairs(view_of(own).layout), real_dtype(z.dtype()));
}

AnyTensor elementwise_by_parts(const Signature& signature, std::span<const Operand> operands) {
  if (signature.op != Op::cast && signature.op != Op::where) throw_not_real(signature.dtype);
  if (const AnyTensor* source = operands[0].tensor;
      signature.op == Op::cast && source != nullptr &&
      view_of(*source).layout.distinct_count() == count_of(signature.shape) && source->size() > 0 &&
      signature.shape.rank() < max_rank && is_plain_copy(*source, signature.dtype)) {
    AnyTensor result = allocated(signature.shape, signature.dtype, signature.device);
    copy_elements(*source, array_of(result));
    return result;
  }
  const DType dtype = real_dtype(signature.dtype);
  const auto result_part = [&](int which) {
    std::array<AnyTensor, 3> parts;
    std::array<Operand, 3> reals = {0, 0, 0};
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Operand& operand = operands[i];
      if (operand.tensor == nullptr) {
        reals[i] = which == 0 ? operand.scalar.real() : operand.scalar.imag();
      } else if (operand.tensor->kind() == Complex) {
        reals[i] = parts[i] = part(*operand.tensor, which);
      } else if (which == 0 || (signature.op == Op::where && i == 0)) {
        reals[i] = operand;
      }
    }
    return elementwise({signature.op, dtype, dtype, signature.shape, signature.device},
                       {reals.data(), operands.size()});
  };
  return interleaved(result_part(0), result_part(1));
}

void store_by_parts(const AnyTensor& source, const Array& out) {
  if (out.layout.rank() < max_rank && is_plain_copy(source, out.dtype)) return copy_elements(source, out);
  const bool is_real = source.kind() != Complex;
  const AnyTensor real = is_real ? source : part(source, 0);
  const AnyTensor imaginary = is_real ? converted(0, {}, real_dtype(out.dtype), source.device()) : part(source, 1);
  store_parts(real, imaginary, out);
}

}  // namespace kiln::detail::fusion
