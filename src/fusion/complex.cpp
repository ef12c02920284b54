#include "fusion/complex.h"

#include <array>
#include <utility>

#include "backend/backend.h"
#include "fusion/observer.h"

namespace kiln::detail::fusion {
namespace {

/// The positions of one part of the elements of `layout`, counted in real numbers.
Layout layout_of_part(Layout layout, int which) {
  for (std::int64_t& stride : layout.strides) stride *= 2;
  layout.offset = layout.count() == 0 ? 0 : 2 * layout.offset + which;
  return layout;
}

Array array_of_part(const Array& array, int which) {
  return {array.memory, layout_of_part(array.layout, which), real_dtype(array.dtype)};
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
    const Array out = {memory.data(), row_major(first.shape()), dtype};
    store(parts_[0], array_of_part(out, 0));
    store(parts_[1], array_of_part(out, 1));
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
  Ref<const Work> work = make_ref<Interleave>(copy(real), copy(imaginary));
  return row_major_over(make_ref<Block>(std::move(work), bytes, real.device()), real.shape(), dtype);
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
  Layout layout = layout_of_part(view_of(own).layout, 0);
  layout.add_axis(2, 1);
  return tensor_over(view_of(own).storage->block(), layout, real_dtype(z.dtype()));
}

AnyTensor elementwise_by_parts(const Signature& signature, std::span<const Operand> operands) {
  if (signature.op != Op::cast && signature.op != Op::where) throw_not_real(signature.dtype);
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
  const bool is_real = source.kind() != Complex;
  const AnyTensor real = is_real ? source : part(source, 0);
  const AnyTensor imaginary = is_real ? converted(0, {}, real_dtype(out.dtype), source.device()) : part(source, 1);
  store(real, array_of_part(out, 0));
  store(imaginary, array_of_part(out, 1));
}

}  // namespace kiln::detail::fusion
