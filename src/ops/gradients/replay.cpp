#include "ops/gradients/replay.h"

#include <algorithm>
#include <map>
#include <unordered_set>
#include <utility>

#include "autodiff/backward.h"
#include "core/fail.h"
#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

class ObserverScope {
 public:
  explicit ObserverScope(Observer* observer) : previous_(std::exchange(current_observer, observer)) {}
  ~ObserverScope() { current_observer = previous_; }
  ObserverScope(const ObserverScope&) = delete;
  ObserverScope& operator=(const ObserverScope&) = delete;

 private:
  Observer* previous_;
};

/// Finds the first read of each view from outside. Runs nest, and the enclosing one sees all that this one does.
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
    std::vector<Layout>& seen = seen_[{reinterpret_cast<std::uintptr_t>(view.storage.get()), view.layout.offset}];
    if (std::find(seen.begin(), seen.end(), view.layout) != seen.end()) return;
    seen.push_back(view.layout);
    const ObserverScope unobserved(nullptr);
    read_from_outside(x);
  }

 protected:
  RunObserver() = default;
  ~RunObserver() = default;

  virtual void read_from_outside(const AnyTensor& x) = 0;

  Observer* enclosing() const { return enclosing_; }

 private:
  Observer* enclosing_ = current_observer;
  /// Only compared: a storage that is older than the run cannot have the address of one that the run made.
  std::unordered_set<const Storage*> own_;
  /// By storage and offset.
  std::map<std::pair<std::uintptr_t, std::int64_t>, std::vector<Layout>> seen_;
};

class FirstRun final : public RunObserver {
 public:
  explicit FirstRun(RunLog& log) : log_(log) {}

  Generator::State draw(Generator& generator, std::uint64_t blocks) override {
    const ObserverScope outside(enclosing());
    log_.draws.push_back({generator.advance(blocks), blocks});
    return log_.draws.back().state;
  }

 private:
  void read_from_outside(const AnyTensor& x) override { log_.reads.push_back(fusion::snapshot(x)); }

  RunLog& log_;
};

/// A block that a snapshot holds cannot have changed, so the elements are seldom looked at.
bool matches_snapshot(const AnyTensor& x, const AnyTensor& snapshot) {
  if (x.shape() != snapshot.shape() || x.dtype() != snapshot.dtype()) return false;
  const View& now = view_of(x);
  const View& then = view_of(snapshot);
  if (&now.block() == &then.block() && now.layout == then.layout && now.quantization.get() == then.quantization.get()) {
    return true;
  }
  const RecordingScope untracked(false);
  return reduce_all(Fold::all, (x == snapshot) | ((x != x) & (snapshot != snapshot))).item<bool>();
}

class SecondRun final : public RunObserver {
 public:
  explicit SecondRun(const RunLog& log) : log_(log) {}

  Generator::State draw(Generator& /*generator*/, std::uint64_t blocks) override {
    if (draws_ == log_.draws.size() || log_.draws[draws_].blocks != blocks)
      throw_other_run("draws other random tensors");
    return log_.draws[draws_++].state;
  }

  void finish() const {
    if (draws_ != log_.draws.size()) throw_other_run("draws fewer random tensors");
    if (reads_ != log_.reads.size()) throw_other_run("reads fewer tensors");
  }

 private:
  void read_from_outside(const AnyTensor& x) override {
    if (reads_ == log_.reads.size()) throw_other_run("reads more tensors");
    if (matches_snapshot(x, log_.reads[reads_++])) return;
    fail<GradientError>(
        "checkpoint: a {} tensor that the function captures has been written to or replaced since the forward pass; "
        "pass it as an input, which keeps its value, or change it after backward",
        x.shape());
  }

  const RunLog& log_;
  std::size_t reads_ = 0;
  std::size_t draws_ = 0;
};

}  // namespace

RunLog log_run(FunctionRef<void()> run) {
  RunLog log;
  FirstRun observer(log);
  const ObserverScope scope(&observer);
  run();
  return log;
}

void replay_run(const RunLog& log, FunctionRef<void()> run) {
  SecondRun observer(log);
  const ObserverScope scope(&observer);
  run();
  observer.finish();
}

void throw_other_run(const char* how) {
  fail<GradientError>("checkpoint: the function {} in backward than it did in the forward pass; it must do the same",
                      how);
}

}  // namespace kiln::detail
