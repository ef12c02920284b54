#include "fusion/lowering.h"

#include <algorithm>
#include <cstring>

#include "backend/backend.h"
#include "fusion/limits.h"

namespace kiln::detail {
namespace {

/// An expression read through several views is fused once for each, so the limit on expressions does not bound this.
constexpr int max_fused = 2 * max_expression_nodes;
static_assert(2 * max_fused + 3 <= max_program_leaves, "each operation adds at most two leaves");

/// A cheap expression may be computed again by this many other readers before it is written out.
constexpr int max_recomputations = 3;

void multiply(const Expression& product, const Program* epilogue, std::byte* out) {
  launch_on(product.device).matmul(product.arguments[0].array(), product.arguments[1].array(), epilogue, out);
}

}  // namespace

Lowering::Lowering(const Argument& source, DType dtype) : survey_({&source, 1}) {
  program_.shape = source.layout.shape;
  convert(read(source, source.layout, false), dtype);
}

Lowering::Lowering(const Expression& root) : survey_(root.operands()), root_(&root) {
  program_.shape = root.shape;
  program_.code.reserve(16);
  program_.inputs.reserve(4);
  known_.reserve(8);
  apply(root, row_major(root.shape), root.unique());
}

Lowering::Value Lowering::emit(const Instruction& instruction) {
  program_.code.push_back(instruction);
  return static_cast<Value>(program_.code.size() - 1);
}

Lowering::Value Lowering::convert(Value value, DType dtype) {
  const DType from = program_.code[value].dtype;
  if (from == dtype) return value;
  if (is_half(from) ? dtype != DType::f32 : is_half(dtype) && from != DType::f32) value = convert(value, DType::f32);
  return emit({Op::cast, dtype, {value}});
}

Lowering::Value Lowering::constant(const Argument& argument) {
  for (std::size_t i = 0; i < program_.code.size(); ++i) {
    const Instruction& other = program_.code[i];
    if (other.op == Op::constant && other.dtype == argument.dtype &&
        std::memcmp(other.constant.bytes, argument.constant.bytes, sizeof(Bits)) == 0) {
      return static_cast<Value>(i);
    }
  }
  return emit({Op::constant, argument.dtype, {}, argument.constant});
}

Lowering::Value Lowering::load(const Array& array) {
  program_.inputs.push_back(array);
  return emit({Op::load, array.dtype, {static_cast<Value>(program_.inputs.size() - 1)}});
}

bool Lowering::matches_result(const Block& block, const Layout& layout, DType dtype) const {
  return root_ != nullptr && dtype == root_->dtype && layout.is_contiguous() &&
         block.bytes() == layout.count() * element_size(dtype);
}

Lowering::Value Lowering::read(const Argument& argument, const Layout& layout, bool sole) {
  Block* block = argument.block.get();
  if (block == nullptr) return constant(argument);
  for (const Known& known : known_) {
    if (known.block == block && known.layout == layout) return known.value;
  }
  sole = sole && block->unique();
  std::optional<Value> value = fuse(survey_[block], layout, sole);
  if (!value) {
    value = load({block->data(), layout, argument.dtype});
    if (sole && block->owns_memory() && matches_result(*block, layout, argument.dtype)) donor_ = block;
  }
  known_.push_back({block, layout, *value});
  return *value;
}

std::optional<Lowering::Value> Lowering::fuse(const Survey::Entry& entry, const Layout& layout, bool sole) {
  if (!entry.expression || entry.block->ready() || fused_ == max_fused) return std::nullopt;
  const Expression& expression = *entry.expression;
  const int cost = expression.weight.cost;
  const std::int64_t other_uses = entry.block->uses() - entry.references;
  const bool repeats = layout.count() > std::min(layout.distinct_count(), count_of(expression.shape));
  if (cost > 0 && (repeats || other_uses > (cost >= expensive_cost ? 0 : max_recomputations))) return std::nullopt;
  if (!expression.is_product) return apply(expression, layout, sole);

  if (product_ != nullptr || !matches_result(*entry.block, layout, expression.dtype)) return std::nullopt;
  product_ = &expression;
  product_input_ = program_.inputs.size();
  return load({nullptr, layout, expression.dtype});
}

std::optional<Lowering::Value> Lowering::apply(const Expression& expression, const Layout& layout, bool sole) {
  const std::span<const Argument> arguments = expression.operands();
  const bool as_it_is = layout.shape == expression.shape && layout.is_contiguous();
  PoolVector<Layout> viewed;
  for (std::size_t i = 0; i < arguments.size() && !as_it_is; ++i) {
    const std::optional<Layout> through = arguments[i].block ? composed(layout, arguments[i].layout) : layout;
    if (!through) return std::nullopt;
    viewed.push_back(*through);
  }
  ++fused_;

  Instruction instruction{expression.op, is_comparison(expression.op) ? DType::boolean : expression.compute};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Value operand = read(arguments[i], as_it_is ? arguments[i].layout : viewed[i], sole);
    instruction.operands[i] = expression.op == Op::where && i == 0 ? operand : convert(operand, expression.compute);
  }
  return convert(expression.op == Op::cast ? instruction.operands[0] : emit(instruction), expression.dtype);
}

Memory Expression::run() const {
  const auto allocate = [this] { return backend_for(device).allocate(bytes_for(shape, dtype)); };
  if (is_product) {
    Memory memory = allocate();
    multiply(*this, nullptr, memory.data());
    return memory;
  }

  Lowering lowering(*this);
  if (lowering.product_ != nullptr) {
    Memory memory = allocate();
    lowering.program_.inputs[lowering.product_input_].memory = memory.data();
    multiply(*lowering.product_, lowering.program_.code.size() > 1 ? &lowering.program_ : nullptr, memory.data());
    return memory;
  }

  // A copy has nothing to do in place, and would overlap itself.
  Block* donor = lowering.donor_;
  if (donor != nullptr && lowering.program_.code.size() == 1) return donor->take_memory();
  Memory memory = donor == nullptr ? allocate() : Memory();
  const Array out = {donor == nullptr ? memory.data() : donor->data(), row_major(shape), dtype};
  launch_on(device, count_of(shape)).run(lowering.program_, out);
  return donor == nullptr ? std::move(memory) : donor->take_memory();
}

}  // namespace kiln::detail
