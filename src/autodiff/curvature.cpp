#include "autodiff/curvature.h"

#include <algorithm>
#include <atomic>

#include "fusion/fusion.h"

namespace kiln::detail {
namespace {

// While there are none, no pass needs to look for them.
constinit std::atomic<std::int64_t> curvature_records{0};
constinit std::atomic<std::int64_t> curvature_requests{0};
constinit thread_local bool computing_curvature = false;

bool must_look_for(const std::atomic<std::int64_t>& count) {
  return count.load(std::memory_order_relaxed) != 0 && !computing_curvature;
}

struct CurvatureRequest final : Record {
  CurvatureRequest() { curvature_requests.fetch_add(1, std::memory_order_relaxed); }
  ~CurvatureRequest() override { curvature_requests.fetch_sub(1, std::memory_order_relaxed); }

  void differentiate(const JointBackward& step) const override { step.give(0, step.gradient); }
};

}  // namespace

CurvatureRecord::CurvatureRecord() { curvature_records.fetch_add(1, std::memory_order_relaxed); }

CurvatureRecord::~CurvatureRecord() { curvature_records.fetch_sub(1, std::memory_order_relaxed); }

AnyTensor needing_curvature(const AnyTensor& result) {
  const AnyTensor* const inputs[] = {&result};
  return attach_record(with_layout(result, view_of(result).layout), inputs, make_ref<CurvatureRequest>(),
                       Keeps::nothing);
}

const CurvatureRecord* wanting_curvature(const Record& record) {
  return must_look_for(curvature_records) ? dynamic_cast<const CurvatureRecord*>(&record) : nullptr;
}

CurvatureScope::CurvatureScope() : ContextScope(computing_curvature, true) {}

AnyTensor hidden_from_curvature(const AnyTensor& gradient) {
  if (!is_tracked(gradient)) return gradient;
  return record_jointly(with_layout(gradient, view_of(gradient).layout), {&gradient}, Keeps::nothing,
                        [](const JointBackward& step) {
                          if (!computing_curvature) step.give(0, step.gradient);
                        });
}

void CurvaturePlan::add(Node& root, std::uint64_t first) {
  if (!must_look_for(curvature_requests)) return;
  PoolMap<std::uint64_t, Ref<Record>> graph;
  PoolVector<Node*> waiting = {&root};
  while (!waiting.empty()) {
    Node* node = waiting.back();
    waiting.pop_back();
    if (node == nullptr || node->order() < first || graph.contains(node->order())) continue;
    Ref<Record> record = node->take_record(true);
    if (!record) continue;
    if (dynamic_cast<const CurvatureRequest*>(record.get()) != nullptr) nodes_.try_emplace(record->inputs[0]->order());
    for (const Ref<Node>& input : record->inputs) waiting.push_back(input.get());
    graph.emplace(node->order(), std::move(record));
  }
  const auto is_planned = [&](const Ref<Node>& input) { return input && tracks_gradient_of(*input); };
  for (const auto& [order, record] : graph) {
    if (std::any_of(record->inputs.begin(), record->inputs.end(), is_planned)) nodes_[order] = true;
  }
}

AnyTensor CurvaturePlan::gradient_for(const Node& node, const AnyTensor& gradient) const {
  if (!is_pending() || tracks_gradient_of(node) || node_of(gradient) == nullptr) return gradient;
  return fusion::snapshot(gradient);
}

bool CurvaturePlan::records_rule_of(const Node& node) const {
  const auto found = nodes_.find(node.order());
  return found != nodes_.end() && found->second;
}

void CurvaturePlan::finish(const Ref<Node>& node, bool consumes) {
  if (consumes) finished_.push_back(node);
  if (node->order() != nodes_.begin()->first) return;
  for (const Ref<Node>& each : finished_) each->take_record(false);
  finished_.clear();
  nodes_.clear();
}

}  // namespace kiln::detail
