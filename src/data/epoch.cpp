#include "data/epoch.h"

#include <algorithm>
#include <utility>

#include "kiln/indexing.h"
#include "kiln/native.h"
#include "kiln/random.h"
#include "ops/random/thread_generator.h"
#include "ops/transfer.h"

namespace kiln::detail {
namespace {

/// The independent uses of an epoch's key.
enum class KeyUse : std::uint8_t { order, item, collate };

Generator generator_for(std::uint64_t key, KeyUse use, std::int64_t index) {
  return Generator(derived_seed(derived_seed(key, static_cast<std::uint64_t>(use)), static_cast<std::uint64_t>(index)));
}

/// The output function of SplitMix64: a bijection in which each bit affects all others.
std::uint64_t avalanche(std::uint64_t bits) {
  bits += 0x9E37'79B9'7F4A'7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58'476D'1CE4'E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D0'49BB'1331'11EB;
  return bits ^ (bits >> 31);
}

/// Ranks can share one order only if the options name it. What they draw, and how many loops they begin, may differ.
bool shuffles_own_items(const data::BatchOptions& options) {
  return options.shuffle && options.shard.count > 1 && !options.epoch && options.position == nullptr;
}

}  // namespace

std::uint64_t derived_seed(std::uint64_t parent, std::uint64_t number) { return avalanche(avalanche(parent) + number); }

class Epoch::Items final : public BatchItems {
 public:
  Items(const Epoch& epoch, std::int64_t batch, const std::atomic<bool>& is_cancelled)
      : epoch_(epoch),
        first_(epoch.sampler_.first_entry(batch)),
        end_(epoch.sampler_.first_entry(batch + 1)),
        next_(first_),
        is_cancelled_(is_cancelled) {}

  std::optional<std::int64_t> next() override {
    if (next_ == end_ || is_cancelled()) {
      generator_ = generator_for(epoch_.key_, KeyUse::collate, epoch_.index_of(first_));
      return {};
    }
    const std::int64_t index = epoch_.index_of(next_++);
    generator_ = generator_for(epoch_.key_, KeyUse::item, index);
    return index;
  }

  bool is_cancelled() const override { return is_cancelled_.load(std::memory_order_relaxed); }

  AnyTensor take_from(const AnyTensor& x) const override {
    const AnyTensor& rows = *std::ranges::find(epoch_.rows_, x.device(), &AnyTensor::device);
    return take(x, 0, rows.narrow(0, first_, end_ - first_));
  }

 private:
  const Epoch& epoch_;
  std::int64_t first_;
  std::int64_t end_;
  std::int64_t next_;
  const std::atomic<bool>& is_cancelled_;
  Generator generator_;
  ContextScope<Generator*> as_default_{thread_generator, &generator_};
};

Epoch::Epoch(std::shared_ptr<const BatchSource> source, const Sampler& sampler, std::uint64_t key)
    : source_(std::move(source)), sampler_(sampler), key_(key), shuffles_own_(shuffles_own_items(source_->options)) {
  const std::int64_t count = shuffles_own_ ? sampler.own_count() : sampler.item_count();
  if (source_->options.shuffle && count > 0) {
    Generator generator = generator_for(key, KeyUse::order, shuffles_own_ ? source_->options.shard.rank : 0);
    order_ = randperm(count, {.device = Device::cpu(), .generator = &generator}).buffer<const std::int64_t>();
  }
  if (!source_->tensors.empty()) list_rows();
}

AnyBatch Epoch::load(std::int64_t batch, const std::atomic<bool>& is_cancelled) const {
  Context modes = context_;
  modes.observer = current_context.observer;  // It watches one thread, for one call.
  const ContextScope scope(current_context, modes);
  Items items(*this, batch, is_cancelled);
  return source_->load(items);
}

std::int64_t Epoch::index_of(std::int64_t entry) const {
  if (!order_) return sampler_.place(entry);
  if (shuffles_own_) return sampler_.place(order_->data()[entry % sampler_.own_count()]);
  return order_->data()[sampler_.place(entry)];
}

void Epoch::list_rows() {
  const AnyTensor rows = uninitialized({sampler_.entry_count()}, DType::i64);
  {
    const Buffer<std::int64_t> indices = rows.buffer<std::int64_t>();
    for (std::int64_t entry = 0; entry < sampler_.entry_count(); ++entry) indices.data()[entry] = index_of(entry);
  }
  for (const AnyTensor& x : source_->tensors) {
    if (std::ranges::find(rows_, x.device(), &AnyTensor::device) != rows_.end()) continue;
    rows_.push_back(on_device(rows, x.device()));
  }
}

}  // namespace kiln::detail
