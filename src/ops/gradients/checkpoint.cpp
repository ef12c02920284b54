// Gradient checkpointing. The function runs with recording on, since only its graph tells which tracked tensors it has
// captured. That graph is then replaced by one node whose inputs are those tensors. When the backward pass reaches the
// node, the function runs again and rebuilds the graph.
#include "kiln/checkpoint.h"

#include <algorithm>

#include "autodiff/curvature.h"
#include "autodiff/graph.h"
#include "core/memory/pool_containers.h"
#include "fusion/fusion.h"
#include "ops/gradients/pullback.h"
#include "ops/gradients/replay.h"

namespace kiln::detail {
namespace {

TensorList saved_inputs(const TensorList& inputs) {
  TensorList copies;
  for (const AnyTensor& input : inputs) copies.push_back(saved(input));
  return copies;
}

struct Recomputation final : Record {
  Recomputation(TensorFunction called, TensorList given) : function(std::move(called)), arguments(std::move(given)) {
    takes = Takes::unrounded;
  }

  /// Each run gets tensors of its own, which it may write to.
  AnyTensor run() const { return function(saved_inputs(arguments)); }

  void differentiate(const JointBackward& step) const override {
    const std::uint64_t boundary = next_order();
    AnyTensor again;
    replay_run(log, [&] { again = run(); });
    if (again.shape() != step.gradient.shape() || again.dtype() != dtype) {
      throw_other_run("returns another shape or dtype");
    }
    if (!std::ranges::equal(sources_of(again, boundary), inputs, {}, &Ref<Node>::get, &Ref<Node>::get)) {
      throw_other_run("depends on other tracked tensors");
    }
    step.defer_to(*node_of(again));
  }

  TensorFunction function;
  TensorList arguments;
  RunLog log;
  /// The dtype of the first run's result.
  DType dtype = DType::f32;
};

}  // namespace

AnyTensor checkpoint(const TensorFunction& function, const TensorList& inputs) {
  Ref<Recomputation> record = make_ref<Recomputation>(function, saved_inputs(inputs));
  if (!recording_enabled()) return record->run().detach();

  const std::uint64_t boundary = next_order();
  AnyTensor result;
  record->log = log_run([&] { result = record->run(); });
  record->inputs = sources_of(result, boundary);
  // With no sources it may still depend on a leaf that the function has made, and then keeps its graph.
  if (record->inputs.empty()) return result.clone();
  // So does one that needs a curvature: what comes after it must be recorded, and a replay would tell that too late.
  CurvaturePlan plan;
  plan.add(*node_of(result), boundary);
  if (plan.is_pending()) return result.clone();
  record->dtype = result.dtype();
  result = result.detach();
  // Left pending, it would keep the values that it is computed from.
  result.eval();
  Ref<Node> node = make_ref<Node>(result, std::move(record), Keeps::captures);
  return attached(std::move(result), std::move(node));
}

}  // namespace kiln::detail
