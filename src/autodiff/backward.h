// The backward pass, and the table of gradients that it returns.
#pragma once

#include "autodiff/graph.h"
#include "core/memory/pool_containers.h"
#include "kiln/autodiff.h"

namespace kiln::detail {

/// The tensor operations that the pass itself needs. They belong to src/ops, the layer above, which passes them in.
struct GradientArithmetic {
  /// The sum is in the dtype of arithmetic, as are those of `conform` and `add_part`.
  AnyTensor (*add)(const AnyTensor& a, const AnyTensor& b);
  /// Undoes broadcasting and promotion, but does not round to f16 or bf16.
  AnyTensor (*conform)(const AnyTensor& gradient, const Shape& shape, DType dtype);
  AnyTensor (*in_dtype)(const AnyTensor& x, DType dtype);
  /// Adds `values` in place to the row-major positions `part` of `total`. If `total` has no value, it starts as zeros
  /// of `shape`.
  AnyTensor (*add_part)(const AnyTensor& total, const Shape& shape, const AnyTensor& values, const Layout& part);
};

/// The gradients, keyed by their nodes' `order`, the latest node first.
struct GradientTable {
  struct Entry {
    Ref<Node> node;
    AnyTensor gradient;
    /// During the pass, this is the sum of the gradients from `give_part`. No one else can reach its storage.
    AnyTensor parts;
    /// For an f16 or bf16 leaf after arithmetic on `Gradients`, the f32 values that `gradient` was rounded from.
    AnyTensor unrounded;
    /// The block that they were rounded to. A write to `gradient` moves it to another.
    Ref<Block> rounded;
  };

  PoolMap<std::uint64_t, Entry, std::greater<>> entries;
};

/// Gives access to the table of a `Gradients`, which its copies share until one of them changes.
struct GradientAccess {
  static const GradientTable& table(const Gradients& gradients);
  /// Returns the table for writing. If copies share it, `gradients` first gets its own, with independent tensors.
  static GradientTable& own_table(Gradients& gradients);
  /// Takes the `gradient` of each entry as exact, and drops what it was rounded from.
  static Gradients adopt(GradientTable table);
};

/// When the backward pass will be done with one leaf.
struct LeafCompletion {
  /// The `order` of the earliest node that reads the leaf. Its gradient is complete once the pass is below that node.
  std::uint64_t last_reader = 0;
  /// The number of nodes that the pass has visited by then.
  std::int64_t nodes_visited = 0;
};

/// Those of all leaves that `root` depends on, keyed by their `order`. It walks the graph, and consumes nothing.
PoolMap<std::uint64_t, LeafCompletion> leaf_completions(Node& root);

/// Takes the gradients of leaves out of a backward pass while that goes on.
class GradientHook {
 public:
  /// Removes the gradient of a leaf from the pass. It has no value if the leaf has got none.
  using Take = FunctionRef<AnyTensor(const Node& leaf)>;

  /// Called with the `order` of each node before its rule runs, and with 0 at the end.
  virtual void before_node(std::uint64_t order, Take take) = 0;

 protected:
  ~GradientHook() = default;
};

/// A gradient that the rule of `node` gives one of its inputs.
struct GivenGradient {
  const Node& node;
  const Record& record;
  /// The gradient of the node's own tensor, from which the rule has computed `gradient`.
  const AnyTensor& incoming;
  const AnyTensor& gradient;
};

/// Confines a backward pass to part of the graph, and may change the gradients on their way.
class GradientFilter {
 public:
  /// If not, the rules take `input` for an untracked one.
  virtual bool wants(Node& input) = 0;
  /// What is handed on in place of `given.gradient`. It does not see the gradients of `give_part`.
  virtual AnyTensor amended(const GivenGradient& given) = 0;

 protected:
  ~GradientFilter() = default;
};

/// Runs the backward pass from `root`, whose gradient is `seed`, and returns the gradients of the leaves. A node whose
/// order is below `boundary` counts as a leaf. The gradients may share storage, and those of f16 and bf16 leaves may be
/// in f32.
GradientTable propagate(Node& root, const AnyTensor& seed, const BackwardOptions& options,
                        const GradientArithmetic& arithmetic, std::uint64_t boundary = 0, GradientHook* hook = nullptr,
                        GradientFilter* filter = nullptr);

}  // namespace kiln::detail
