// The observers of a checkpoint's two runs: the first writes the log, and the second compares itself with it.
#include "ops/gradients/replay.h"

#include <algorithm>
#include <utility>

#include "core/context.h"
#include "core/fail.h"
#include "core/memory/pool_containers.h"
#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// Numbers the views that the run reads but did not make, in the order of their first reads. Checkpoints can nest, so
/// it passes everything on to the observer of the enclosing run.
class RunObserver : public Observer {
 public:
  void made(const AnyTensor& x) final {
    if (enclosing_ != nullptr) enclosing_->made(x);
    own_.insert(view_of(x).storage.get());
  }

  void read(const AnyTensor& x) final {
    if (enclosing_ != nullptr) enclosing_->read(x);
    const View& view = view_of(x);
    if (own_.contains(view.storage.get())) return;
    auto& seen = seen_[{reinterpret_cast<std::uintptr_t>(view.storage.get()), view.layout.offset}];
    auto known = std::ranges::find(seen, view.layout, &SeenView::layout);
    if (known == seen.end()) known = seen.insert(known, {view.layout, views_++});
    const ContextScope unobserved(current_context.observer, nullptr);
    read_from_outside(x, known->number);
  }

 protected:
  RunObserver() = default;
  ~RunObserver() = default;

  virtual void read_from_outside(const AnyTensor& x, std::size_t number) = 0;

  Observer* enclosing() const { return enclosing_; }

 private:
  struct SeenView {
    Layout layout;
    std::size_t number;
  };

  Observer* enclosing_ = current_context.observer;
  /// The storages that the run has made. Their addresses are only compared: an older storage cannot have one of them.
  PoolSet<const Storage*> own_;
  /// The views that have been read, keyed by storage and offset.
  PoolMap<std::pair<std::uintptr_t, std::int64_t>, PoolVector<SeenView>> seen_;
  std::size_t views_ = 0;
};

class FirstRun final : public RunObserver {
 public:
  explicit FirstRun(RunLog& log) : log_(log) {}

  Generator::State draw(Generator& generator, std::uint64_t blocks) override {
    const ContextScope outside(current_context.observer, enclosing());
    log_.draws.push_back({generator.advance(blocks), blocks});
    return log_.draws.back().state;
  }

  bool is_replaying() const override { return enclosing() != nullptr && enclosing()->is_replaying(); }

 private:
  void read_from_outside(const AnyTensor& x, std::size_t number) override {
    if (number == log_.views.size()) log_.views.push_back(fusion::snapshot(x));
    log_.reads.push_back(number);
  }

  RunLog& log_;
};

/// A block that a snapshot holds cannot have changed, so the elements are seldom looked at.
bool matches_snapshot(const AnyTensor& x, const AnyTensor& snapshot) {
  if (x.shape() != snapshot.shape() || x.dtype() != snapshot.dtype()) return false;
  const View& now = view_of(x);
  const View& then = view_of(snapshot);
  if (fusion::contents_of(now).block.get() == &then.block() && now.layout == then.layout &&
      now.quantization.get() == then.quantization.get()) {
    return true;
  }
  const NoGrad untracked;
  return reduce_all(ReduceOp::all, (x == snapshot) | (is_nan(x) & is_nan(snapshot))).item<bool>();
}

class SecondRun final : public RunObserver {
 public:
  explicit SecondRun(const RunLog& log) : log_(log) {}

  Generator::State draw(Generator& /*generator*/, std::uint64_t blocks) override {
    if (draws_ == log_.draws.size() || log_.draws[draws_].blocks != blocks)
      throw_other_run("draws other random tensors");
    return log_.draws[draws_++].state;
  }

  bool is_replaying() const override { return true; }

  void finish() const {
    if (draws_ != log_.draws.size()) throw_other_run("draws fewer random tensors");
    if (reads_ != log_.reads.size()) throw_other_run("reads fewer tensors");
  }

 private:
  void read_from_outside(const AnyTensor& x, std::size_t number) override {
    if (reads_ == log_.reads.size()) throw_other_run("reads more tensors");
    if (number == log_.reads[reads_++] && (number < compared_ || matches_snapshot(x, log_.views[compared_++]))) return;
    fail<GradientError>(
        "checkpoint: a {} tensor that the function captures has been written to or replaced since the forward pass; "
        "pass it as an input, which keeps its value, or change it after backward",
        x.shape());
  }

  const RunLog& log_;
  std::size_t reads_ = 0;
  std::size_t compared_ = 0;
  std::size_t draws_ = 0;
};

}  // namespace

RunLog log_run(FunctionRef<void()> run) {
  RunLog log;
  log.context = current_context;
  log.context.observer = nullptr;
  FirstRun observer(log);
  const ContextScope scope(current_context.observer, &observer);
  run();
  return log;
}

void replay_run(const RunLog& log, FunctionRef<void()> run) {
  SecondRun observer(log);
  const ContextScope modes(current_context, log.context);
  const ContextScope scope(current_context.observer, &observer);
  run();
  observer.finish();
}

void throw_other_run(const char* how) {
  fail<GradientError>("checkpoint: the function {} in backward than it did in the forward pass; it must do the same",
                      how);
}

}  // namespace kiln::detail
