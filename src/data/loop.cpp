// A loop over batches: its checks, its key, and its progress through an epoch.
#include <array>
#include <atomic>
#include <utility>

#include "core/fail.h"
#include "data/epoch.h"
#include "data/position_access.h"
#include "data/prefetcher.h"
#include "data/sampler.h"
#include "kiln/data/batches.h"
#include "platform/fork.h"

namespace kiln::detail {
namespace {

void check_batch_options(const data::BatchOptions& options) {
  constexpr int max_workers = 1024;
  if (options.workers < 0 || options.workers > max_workers) {
    fail<ValueError>("batches: {} workers: the number must be from 0 to {}", options.workers, max_workers);
  }
  if (options.prefetch < 1) fail<ValueError>("batches: a prefetch of {} is not positive", options.prefetch);
  if (options.seed && options.generator != nullptr) fail<ValueError>("batches: give a seed or a generator, not both");
  if (options.epoch) {
    if (!options.seed) fail<ValueError>("batches: epoch {} has no effect without a seed", *options.epoch);
    if (options.position != nullptr) fail<ValueError>("batches: give an epoch or a position, not both");
  }
  if (options.shuffle && options.shard.count > 1 && options.position != nullptr && !options.seed) {
    fail<ValueError>(
        "batches: {} shuffled shards with a position need the same seed on all ranks, or one rank's position would "
        "resume the others in another order",
        options.shard.count);
  }
}

std::int64_t common_row_count(const std::vector<AnyTensor>& tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].rank() == 0) fail<ShapeError>("batches: tensor {} is []: it needs an axis of items", i);
    if (tensors[i].dim(0) != tensors[0].dim(0)) {
      fail<ShapeError>("batches: tensor 0 is {} and tensor {} is {}: their first sizes must be equal",
                       tensors[0].shape(), i, tensors[i].shape());
    }
  }
  return tensors[0].dim(0);
}

Sampler checked_sampler(const BatchSource& source) {
  const Sampler sampler(source.options,
                        source.tensors.empty() ? source.item_count() : common_row_count(source.tensors));
  check_batch_options(source.options);
  return sampler;
}

/// The key of an epoch that has no batches yet. Tensors in their own order need none, and leave the generator alone.
std::uint64_t new_epoch_key(const BatchSource& source, std::int64_t epoch) {
  const data::BatchOptions& options = source.options;
  if (options.seed) {
    if (options.position == nullptr) epoch = options.epoch ? *options.epoch : std::atomic_ref(source.loops)++;
    return derived_seed(*options.seed, static_cast<std::uint64_t>(epoch));
  }
  if (!options.shuffle && !source.tensors.empty()) return 0;
  const Generator::State drawn = (options.generator != nullptr ? *options.generator : default_generator()).advance(1);
  return derived_seed(drawn.seed, drawn.offset);
}

/// The state with which a loop starts from `position`. Throws if that is within an epoch of other batches.
PositionState starting_state(const BatchSource& source, const Sampler& sampler, PositionState position) {
  const data::BatchOptions& options = source.options;
  constexpr std::array names = {"number of items", "size", "shuffle", "drop_last", "shard.count", "shard.repeat"};
  const auto flag = [](bool value) { return std::int64_t{value ? 1 : 0}; };
  const std::array<std::int64_t, names.size()> settings = {sampler.item_count(),  options.size,
                                                           flag(options.shuffle), flag(options.drop_last),
                                                           options.shard.count,   flag(options.shard.repeat)};
  if (position.batches == 0) {
    position.settings = settings;
    position.key = new_epoch_key(source, position.epoch);
    return position;
  }
  for (std::size_t i = 0; i < settings.size(); ++i) {
    if (position.settings[i] == settings[i]) continue;
    fail<ValueError>("batches: the position is within an epoch whose {} was {}, not {}; change that between epochs",
                     names[i], position.settings[i], settings[i]);
  }
  if (options.seed && position.key != new_epoch_key(source, position.epoch)) {
    fail<ValueError>("batches: the position is within an epoch whose seed was not {}", *options.seed);
  }
  if (position.batches > sampler.batch_count()) {
    fail<ValueError>("batches: the position is after {} batches, but an epoch has {}", position.batches,
                     sampler.batch_count());
  }
  return position;
}

}  // namespace

std::int64_t checked_batch_count(const BatchSource& source) { return checked_sampler(source).batch_count(); }

class BatchLoop::State {
 public:
  State(const std::shared_ptr<const BatchSource>& source, const Sampler& sampler)
      : position_(source->options.position),
        start_(starting_state(*source, sampler,
                              position_ != nullptr ? PositionAccess::state(*position_) : PositionState{})),
        epoch_(source, sampler, start_.key),
        batch_(start_.batches),
        end_(sampler.batch_count()) {
    const data::BatchOptions& options = source->options;
    if (is_done()) {
      finish_epoch();
    } else if (options.workers > 0) {
      prefetcher_ = std::make_unique<Prefetcher>(epoch_, batch_, end_, options.workers, options.prefetch);
    }
  }
  ~State() { abandon_workers_of_parent(); }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  bool is_done() const { return batch_ == end_; }

  void* current() {
    check_not_done();
    if (!current_) current_ = has_workers() ? prefetcher_->take() : try_to_load(epoch_, batch_, false);
    if (current_->error) std::rethrow_exception(current_->error);
    count_current();
    return current_->batch.get();
  }

  void advance() {
    check_not_done();
    if (!current_ && has_workers()) prefetcher_->take();
    current_.reset();
    count_current();
    if (++batch_ == end_) finish_epoch();
  }

 private:
  void check_not_done() const {
    if (is_done()) fail<IndexError>("batches: the iterator is past the last of {} batches", end_);
  }

  void count_current() {
    if (position_ == nullptr) return;
    PositionState& state = PositionAccess::state(*position_) = start_;
    state.batches = batch_ + 1;
    state.steps += state.batches - start_.batches;
  }

  void finish_epoch() {
    if (position_ == nullptr) return;
    PositionState& state = PositionAccess::state(*position_);
    state = {.epoch = state.epoch + 1, .steps = state.steps};
  }

  bool has_workers() {
    abandon_workers_of_parent();
    return prefetcher_ != nullptr && prefetcher_->has_workers();
  }

  /// A child of `fork` has none of the threads, so it can neither wait for them nor destroy what they were using.
  void abandon_workers_of_parent() {
    if (generation_ != process_generation) std::ignore = prefetcher_.release();
  }

  data::Position* position_;
  PositionState start_;
  Epoch epoch_;
  std::int64_t batch_;
  std::int64_t end_;
  std::optional<LoadedBatch> current_;
  std::uint8_t generation_ = process_generation;
  std::unique_ptr<Prefetcher> prefetcher_;
};

BatchLoop::BatchLoop(const std::shared_ptr<const BatchSource>& source)
    : state_(std::make_unique<State>(source, checked_sampler(*source))) {}
BatchLoop::BatchLoop(BatchLoop&& other) noexcept = default;
BatchLoop& BatchLoop::operator=(BatchLoop&& other) noexcept = default;
BatchLoop::~BatchLoop() = default;

bool BatchLoop::is_done() const { return state_->is_done(); }
void* BatchLoop::current() const { return state_->current(); }
void BatchLoop::advance() { state_->advance(); }

}  // namespace kiln::detail
