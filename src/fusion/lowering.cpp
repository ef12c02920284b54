// The rules that decide which pending operands are fused into a program, and which become stages before it.
#include "fusion/lowering.h"

#include <algorithm>

#include "fusion/limits.h"

namespace kiln::detail {
namespace {

/// The most operations in one program. `max_expression_nodes` does not bound that, since an expression that is read
/// through several views is fused once for each.
constexpr int max_fused = 2 * max_expression_nodes;
static_assert(2 * max_fused + 4 <= max_program_leaves, "each operation adds at most two leaves");
static_assert(max_fused + 8 <= max_side_outputs);

/// Divides a graph into stages.
class GraphLowering {
 public:
  /// Lowers the reductions that `arguments` depend on.
  GraphLowering(LoweredGraph& result, std::span<const Argument> arguments);

  LoweredGraph& result() { return result_; }

  /// The buffer in which an earlier stage leaves `block`, if one does.
  std::optional<std::size_t> buffer_of(const Block* block) const;

  /// Whether computing `block` means reading the results of an earlier stage.
  bool follows_a_stage(const Block* block) const { return std::ranges::count(followers_, block) > 0; }

  /// Appends the stage that computes `expression`, which is that of `block`, and returns its buffer.
  std::size_t add_stage(const Expression& expression, Block* block);

  /// Returns the buffer for an output of the stage that is being finished.
  std::size_t add_output(LoweredGraph::Output output, std::int64_t bytes);

  void finish() {
    if (!whole_.entries().empty()) result_.graphs.push_back(std::move(whole_));
  }

 private:
  bool stage_reductions(std::span<const Argument> arguments);
  bool will_be_read_again(const ExpressionGraph::Entry& entry) const;

  LoweredGraph& result_;
  /// The whole graph, if it has reductions.
  ExpressionGraph whole_;
  PoolVector<const Block*> visited_;
  PoolVector<const Block*> followers_;
};

/// Builds the program of one stage. A pending operand is fused into it, provided that the view through which it is read
/// composes with the layouts of its own operands. If other readers need that operand too, it becomes a side output. An
/// operand is computed first instead if fusing it would compute its elements more than once.
class StageLowering {
 public:
  StageLowering(GraphLowering& graph, std::span<const Argument> arguments, const Shape& shape)
      : lowering_(graph),
        graph_(arguments, [&](const Block* block) { return graph.buffer_of(block).has_value(); }),
        stage_{BoundProgram(shape)} {
    lowered_.reserve(8);
    outputs_.reserve(4);
  }

  // Each of these four lowers the whole stage, appends it, and returns the buffer of its result.

  std::size_t lower_elements(const Argument& source, DType dtype) && {
    outputs_.push_back({});
    convert(read(source, source.layout, std::nullopt), dtype);
    return finish(0);
  }

  std::size_t lower_pair(std::span<const Argument, 2> parts, DType dtype) && {
    outputs_.push_back({});
    BoundProgram& program = stage_.program;
    // Multiplying by 1 gives each part an instruction of its own, even if it is a load or a step of the other.
    const ValueId one = program.constant(to_bits(1, dtype), dtype);
    const auto own_value = [&](const Argument& part) {
      return program.emit({Op::multiply, dtype, {convert(read(part, part.layout, std::nullopt), dtype), one}});
    };
    program.add_side_output(own_value(parts[1]), nullptr);
    own_value(parts[0]);
    return finish(0);
  }

  std::size_t lower_reduction(const Expression& expression, Block* block) && {
    outputs_.push_back({&expression, block});
    stage_.reduction = expression.reduction;
    stage_.dims = expression.dims;
    convert(read(expression.arguments[0], expression.arguments[0].layout, std::nullopt), expression.compute);
    return finish(bytes_for(expression.shape, expression.dtype));
  }

  /// Only the last stage, which has no block, may take over an operand's memory or be the epilogue of a product.
  std::size_t lower_elementwise(const Expression& expression, Block* block) && {
    outputs_.push_back({&expression, block});
    if (block == nullptr) root_ = &expression;
    apply(expression, row_major(expression.shape), block == nullptr && expression.unique() ? Owner(0) : std::nullopt);
    return finish(bytes_for(expression.shape, expression.dtype));
  }

 private:
  /// A view of a block that already has a value in the program.
  struct LoweredView {
    const Block* block;
    Layout layout;
    ValueId value;
  };

  /// The index of the output that owns an argument, if nothing else can reach that argument.
  using Owner = std::optional<std::size_t>;

  ValueId convert(ValueId value, DType dtype);
  ValueId load(std::byte* memory, const Layout& layout, DType dtype);
  void remember(const Block* block, const Layout& layout, ValueId value);
  /// Returns the value of `argument` as viewed through `layout`, which has the program's shape.
  ValueId read(const Argument& argument, const Layout& layout, Owner owner);
  /// These three return nothing if the expression cannot be fused.
  std::optional<ValueId> fuse(const ExpressionGraph::Entry& entry, const Layout& layout, Owner owner);
  std::optional<ValueId> fuse_as_side_output(const ExpressionGraph::Entry& entry, const Layout& layout);
  std::optional<ValueId> apply(const Expression& expression, const Layout& layout, Owner owner);
  std::size_t finish(std::int64_t result_bytes);

  GraphLowering& lowering_;
  ExpressionGraph graph_;
  Stage stage_;
  PoolVector<LoweredView> lowered_;
  /// The result, and then the side outputs.
  PoolVector<LoweredGraph::Output> outputs_;
  int fused_ = 0;
  const Expression* root_ = nullptr;
};

GraphLowering::GraphLowering(LoweredGraph& result, std::span<const Argument> arguments) : result_(result) {
  const auto has_reduction = [](const Argument& argument) {
    const Ref<const Expression> expression = argument.block ? pending_expression(*argument.block) : nullptr;
    return expression && expression->footprint.has_reduction;
  };
  if (std::ranges::none_of(arguments, has_reduction)) return;
  // A reduction with one row has to be complete before its reader can begin, so it is a launch of its own.
  PoolVector<Ref<Block>> single_rows;
  const auto is_single_row = [&](Block* block) {
    const Ref<const Expression> expression = pending_expression(*block);
    if (!expression || !expression->reduction || expression->dims.outer > 1) return false;
    single_rows.emplace_back(block);
    return true;
  };
  whole_ = ExpressionGraph(arguments, is_single_row);
  if (!single_rows.empty()) {
    whole_ = {};
    for (const Ref<Block>& block : single_rows) evaluate_operand(*block);
    whole_ = ExpressionGraph(arguments);
  }
  if (!stage_reductions(arguments)) whole_ = {};
}

/// Gives each reduction its stage after those that it reads, and returns whether `arguments` depend on any.
bool GraphLowering::stage_reductions(std::span<const Argument> arguments) {
  bool has_stage = false;
  for (const Argument& argument : arguments) {
    Block* block = argument.block.get();
    const Expression* expression = block == nullptr || block->ready() ? nullptr : whole_[block].expression.get();
    if (expression == nullptr) continue;
    if (std::ranges::count(visited_, block) == 0) {
      visited_.push_back(block);
      if (stage_reductions(expression->operands()) || expression->reduction) followers_.push_back(block);
      if (expression->reduction && !block->ready()) add_stage(*expression, block);
    }
    has_stage = has_stage || follows_a_stage(block);
  }
  return has_stage;
}

std::optional<std::size_t> GraphLowering::buffer_of(const Block* block) const {
  const auto found = std::ranges::find(result_.outputs, block, &LoweredGraph::Output::block);
  if (found == result_.outputs.end()) return std::nullopt;
  return static_cast<std::size_t>(found - result_.outputs.begin());
}

[[gnu::noinline]] std::size_t GraphLowering::add_stage(const Expression& expression, Block* block) {
  if (expression.reduction) {
    return StageLowering(*this, expression.operands(), expression.arguments[0].layout.shape)
        .lower_reduction(expression, block);
  }
  return StageLowering(*this, expression.operands(), expression.shape).lower_elementwise(expression, block);
}

bool GraphLowering::will_be_read_again(const ExpressionGraph::Entry& entry) const {
  if (entry.block->uses() > entry.references) return true;
  const Expression& expression = *entry.expression;
  if (!expression.reduction) return false;
  // A live handle alone is a reason only where the results are few, and computing them again would be a whole pass.
  // Those of broadcast inputs, such as pairwise distances, can be many even so.
  const bool are_few =
      expression.dims.length >= long_reduction && entry.block->bytes() <= expression.footprint.kept_bytes;

  // A value such as `mean(x, 1) * 2` is too cheap to be written out, so each of its readers needs the reduction.
  PoolVector<const Block*> derived = {entry.block};
  for (std::size_t i = 0; i < derived.size(); ++i) {
    if (are_few && derived[i]->storages() > 0) return true;
    for (const ExpressionGraph::Entry& other : whole_.entries()) {
      const Expression* reader = other.expression.get();
      const auto is_derived = [&](const Argument& argument) { return argument.block.get() == derived[i]; };
      if (reader == nullptr || reader->reduction || std::ranges::none_of(reader->operands(), is_derived) ||
          count_of(reader->shape) > count_of(expression.shape) || std::ranges::count(derived, other.block) > 0) {
        continue;
      }
      if (reader->footprint.cost < expensive_cost && other.block->uses() > other.references) return true;
      derived.push_back(other.block);
    }
  }
  return false;
}

std::size_t GraphLowering::add_output(LoweredGraph::Output output, std::int64_t bytes) {
  const ExpressionGraph::Entry* entry = output.block != nullptr ? whole_.find(output.block) : nullptr;
  if (entry != nullptr && entry->expression) output.has_other_readers = will_be_read_again(*entry);
  output.stage = result_.pipeline.stages.size();
  result_.outputs.push_back(output);
  result_.pipeline.buffers.push_back({bytes});
  return result_.outputs.size() - 1;
}

std::size_t StageLowering::finish(std::int64_t result_bytes) {
  for (LoweredGraph::Output& output : outputs_) {
    // An expression that is fused through two views reads its inputs twice, the second time perhaps after the write.
    if (root_ == nullptr || std::ranges::count(lowered_, output.donor, &LoweredView::block) != 1)
      output.donor = nullptr;
  }
  for (const LoweredGraph::Output& side : std::span(outputs_).subspan(1)) {
    // A stage that was made in the middle of this one may have the same side output.
    if (!lowering_.buffer_of(side.block)) lowering_.add_output(side, side.block->bytes());
  }
  stage_.result = lowering_.add_output(outputs_[0], result_bytes);
  LoweredGraph& result = lowering_.result();
  result.graphs.push_back(std::move(graph_));
  return result.pipeline.stages.emplace_back(std::move(stage_)).result;
}

// `read`, `fuse` and `apply` call each other once for each operation. Functions that hold a layout on the stack are not
// inlined, so that those three have small frames.

/// Finds the layouts through which the arguments of `expression` are read when it is read through `layout`.
[[gnu::noinline]] bool compose_with_operands(const Expression& expression, const Layout& layout,
                                             PoolVector<Layout>& viewed) {
  for (const Argument& argument : expression.operands()) {
    const std::optional<Layout> through = argument.block ? composed(layout, argument.layout) : layout;
    if (!through) return false;
    viewed.push_back(*through);
  }
  return true;
}

ValueId StageLowering::convert(ValueId value, DType dtype) {
  const DType from = stage_.program.code[value].dtype;
  if (from == dtype) return value;
  if (is_half(from) ? dtype != DType::f32 : is_half(dtype) && from != DType::f32) value = convert(value, DType::f32);
  return stage_.program.emit({Op::cast, dtype, {value}});
}

[[gnu::noinline]] ValueId StageLowering::load(std::byte* memory, const Layout& layout, DType dtype) {
  return stage_.program.load({memory, layout, dtype}, dtype);
}

[[gnu::noinline]] void StageLowering::remember(const Block* block, const Layout& layout, ValueId value) {
  lowered_.emplace_back(block, layout, value);
}

ValueId StageLowering::read(const Argument& argument, const Layout& layout, Owner owner) {
  Block* block = argument.block.get();
  // Equal scalars are not merged, since the program would then depend on their values.
  if (block == nullptr) return stage_.program.constant(argument.constant, argument.dtype);
  ExpressionGraph::Entry& entry = graph_[block];
  bool is_in_program = false;
  for (const LoweredView& lowered : lowered_) {
    if (lowered.block != block) continue;
    if (lowered.layout == layout) return lowered.value;
    is_in_program = entry.has_several_views = true;
  }
  if (!block->unique()) owner.reset();
  std::optional<std::size_t> buffer = lowering_.buffer_of(block);
  std::optional<ValueId> value = buffer ? std::nullopt : fuse(entry, layout, owner);
  if (!value && !buffer && entry.expression && !block->ready() && lowering_.follows_a_stage(block)) {
    buffer = lowering_.add_stage(*entry.expression, block);
  }
  if (buffer) {
    stage_.links.push_back({stage_.program.inputs.size(), *buffer});
    value = load(nullptr, layout, argument.dtype);
  } else if (!value) {
    if (!is_in_program) entry.expression = nullptr;  // so that it can take over its own inputs' memory
    evaluate_operand(*block);
    value = load(block->data(), layout, argument.dtype);
    if (owner && block->owns_memory() && argument.dtype == outputs_[*owner].expression->dtype &&
        covers_in_order(*block, layout, argument.dtype)) {
      outputs_[*owner].donor = block;
    }
  }
  remember(block, layout, *value);
  return *value;
}

std::optional<ValueId> StageLowering::fuse(const ExpressionGraph::Entry& entry, const Layout& layout, Owner owner) {
  if (!entry.expression || entry.expression->reduction || entry.block->ready() || fused_ == max_fused)
    return std::nullopt;
  const Expression& expression = *entry.expression;
  const int cost = expression.footprint.cost;
  const bool repeats = layout.count() > std::min(layout.distinct_count(), count_of(expression.shape));
  if ((cost > 0 && repeats) || (cost >= expensive_cost && entry.has_several_views)) return std::nullopt;
  const std::int64_t other_uses = owner ? 0 : entry.block->uses() - entry.references;
  if (cost > 0 && other_uses > (cost >= expensive_cost ? 0 : max_recomputations))
    return fuse_as_side_output(entry, layout);
  if (!expression.is_product) return apply(expression, layout, owner);

  LoweredGraph& result = lowering_.result();
  if (root_ == nullptr || result.product != nullptr || expression.dtype != root_->dtype ||
      !covers_in_order(*entry.block, layout, expression.dtype)) {
    return std::nullopt;
  }
  result.product = &expression;
  result.product_input = stage_.program.inputs.size();
  return load(nullptr, layout, expression.dtype);
}

std::optional<ValueId> StageLowering::fuse_as_side_output(const ExpressionGraph::Entry& entry, const Layout& layout) {
  const Expression& expression = *entry.expression;
  const bool has_no_instruction = expression.op == Op::cast && expression.arguments[0].dtype == expression.dtype;
  if (expression.is_product || has_no_instruction || !covers_in_order(*entry.block, layout, expression.dtype)) {
    return std::nullopt;
  }
  const std::size_t index = outputs_.size();
  outputs_.push_back({&expression, entry.block});
  const std::optional<ValueId> value = apply(expression, layout, index);
  if (value) {
    outputs_[index].side_value = value;
  } else {
    outputs_.pop_back();
  }
  return value;
}

std::optional<ValueId> StageLowering::apply(const Expression& expression, const Layout& layout, Owner owner) {
  const std::span<const Argument> arguments = expression.operands();
  const bool has_own_layout = layout.shape == expression.shape && layout.is_contiguous();
  PoolVector<Layout> viewed;
  if (!has_own_layout && !compose_with_operands(expression, layout, viewed)) return std::nullopt;
  ++fused_;

  Instruction instruction{expression.op, is_comparison(expression.op) ? DType::boolean : expression.compute};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const ValueId operand = read(arguments[i], has_own_layout ? arguments[i].layout : viewed[i], owner);
    instruction.operands[i] = expression.op == Op::where && i == 0 ? operand : convert(operand, expression.compute);
  }
  return convert(expression.op == Op::cast ? instruction.operands[0] : stage_.program.emit(instruction),
                 expression.dtype);
}

}  // namespace

LoweredGraph lower(const Expression& root) {
  LoweredGraph result;
  GraphLowering lowering(result, root.operands());
  lowering.add_stage(root, nullptr);
  lowering.finish();
  return result;
}

LoweredGraph lower(const Argument& source, DType dtype) {
  LoweredGraph result;
  GraphLowering lowering(result, {&source, 1});
  StageLowering(lowering, {&source, 1}, source.layout.shape).lower_elements(source, dtype);
  lowering.finish();
  return result;
}

LoweredGraph lower(std::span<const Argument, 2> parts, DType dtype) {
  LoweredGraph result;
  GraphLowering lowering(result, parts);
  StageLowering(lowering, parts, parts[0].layout.shape).lower_pair(parts, dtype);
  lowering.finish();
  return result;
}

}  // namespace kiln::detail
