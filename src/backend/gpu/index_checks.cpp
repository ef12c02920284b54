// Tracking which ranges of a device's memory depend on indices that have not been checked.
#include "backend/gpu/index_checks.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "core/fail.h"

namespace kiln::detail::gpu {
namespace {

/// Unlike a `std::thread::id`, it is never given to a later thread.
std::uint64_t thread_number() {
  constinit static std::atomic<std::uint64_t> threads = 0;
  thread_local const std::uint64_t number = ++threads;
  return number;
}

}  // namespace

IndexChecks::IndexChecks(Driver& driver, Device device)
    : driver_(driver), device_(device), flags_(driver.allocate(flag_count)) {
  if (flags_ == nullptr) fail<MemoryError>("{} has no memory left", to_string(device));
  const std::vector<std::byte> lowered(flag_count);
  driver_.upload(lowered.data(), flag_count, flags_);
}

void IndexChecks::run(std::int64_t axis_size, std::initializer_list<Extent> inputs, const Extent& output,
                      FunctionRef<void(std::byte* flag)> launch) {
  const auto own = std::make_shared<Taint>();
  const std::size_t flag = reserve_flag(axis_size);
  own->unknown.set(flag);
  try {
    launch(flags_ + flag);
  } catch (...) {
    const std::lock_guard lock(mutex_);
    launched_.set(flag);  // The next fetch frees it.
    throw;
  }
  const std::lock_guard lock(mutex_);
  launched_.set(flag);
  write(output, joined(taint_of(inputs), own));
}

void IndexChecks::propagate(std::initializer_list<Extent> inputs, const Extent& output) {
  const std::lock_guard lock(mutex_);
  write(output, taint_of(inputs));
}

void IndexChecks::propagate(const BoundProgram& program, const Extent& output) {
  const std::lock_guard lock(mutex_);
  if (ranges_.empty()) return;
  PoolVector<SharedTaint> taints;
  taints.reserve(program.code.size());
  for (const Instruction& instruction : program.code.instructions) {
    SharedTaint taint;
    if (instruction.op == Op::load) taint = taint_of({Extent(program.inputs[instruction.operands[0]])});
    for (int k = 0; k < arity(instruction.op); ++k) {
      taint = joined(taint, taints[instruction.operands[static_cast<std::size_t>(k)]]);
    }
    taints.push_back(std::move(taint));
  }
  for (std::size_t i = 0; i < program.side_memory.size(); ++i) {
    write(Extent(program.side_output(i)), taints[program.code.side_outputs[i]]);
  }
  write(output, taints.back());
}

void IndexChecks::clear(const Extent& extent) { propagate({}, extent); }

void IndexChecks::check(const Extent& extent) {
  std::unique_lock lock(mutex_);
  if (taint_of({extent}) == nullptr) return;
  lock.unlock();
  fetch_flags();
  lock.lock();
  const SharedTaint taint = taint_of({extent});
  if (taint == nullptr || !taint->bad_axis_size) return;
  untold_.erase(thread_number());
  fail<IndexError>(
      "these elements on {} come from a gather or scatter whose index was out of range for an axis of size {}; run "
      "with KILN_SYNCHRONOUS=1 to have that call throw",
      to_string(device_), *taint->bad_axis_size);
}

std::optional<std::int64_t> IndexChecks::take_own_error() {
  fetch_flags();
  const std::lock_guard lock(mutex_);
  const auto entry = untold_.extract(thread_number());
  return entry ? std::optional(entry.mapped()) : std::nullopt;
}

IndexChecks::SharedTaint IndexChecks::joined(const SharedTaint& a, const SharedTaint& b) {
  if (a == nullptr || a == b) return b;
  if (b == nullptr || a->bad_axis_size) return a;
  if (b->bad_axis_size) return b;
  const Flags both = a->unknown | b->unknown;
  if (both == a->unknown) return a;
  return both == b->unknown ? b : std::make_shared<Taint>(Taint{both, {}});
}

std::size_t IndexChecks::reserve_flag(std::int64_t axis_size) {
  std::unique_lock lock(mutex_);
  while (reserved_.all()) {
    lock.unlock();
    fetch_flags();
    lock.lock();
  }
  while (reserved_[next_flag_]) next_flag_ = (next_flag_ + 1) % flag_count;
  reserved_.set(next_flag_);
  users_[next_flag_] = {thread_number(), axis_size};
  return next_flag_;
}

void IndexChecks::fetch_flags() {
  const std::lock_guard one_at_a_time(fetch_mutex_);
  std::unique_lock lock(mutex_);
  const Flags fetched = launched_;
  lock.unlock();
  if (fetched.none()) return;
  std::vector<std::byte> values(flag_count);
  driver_.download(flags_, flag_count, values.data());
  std::vector<std::size_t> raised;
  for (std::size_t flag = 0; flag < flag_count; ++flag) {
    if (values[flag] != std::byte{0} && fetched[flag]) raised.push_back(flag);
  }

  lock.lock();
  for (const std::size_t flag : raised) untold_.emplace(users_[flag].thread, users_[flag].axis_size);
  const Flags still_unknown = ~fetched;
  for (auto range = ranges_.begin(); range != ranges_.end();) {
    Taint& taint = *range->second.taint;
    const auto cause = std::ranges::find_if(raised, [&](std::size_t flag) { return taint.unknown.test(flag); });
    if (cause != raised.end()) taint.bad_axis_size = users_[*cause].axis_size;
    taint.unknown &= still_unknown;
    range = taint.bad_axis_size || taint.unknown.any() ? std::next(range) : ranges_.erase(range);
  }
  lock.unlock();

  const std::byte lowered = {};
  for (const std::size_t flag : raised) driver_.upload(&lowered, 1, flags_ + flag);
  lock.lock();
  launched_ &= still_unknown;
  reserved_ &= still_unknown;
}

IndexChecks::SharedTaint IndexChecks::taint_of(std::initializer_list<Extent> extents) const {
  SharedTaint taint;
  for (const Extent& extent : extents) {
    auto range = ranges_.upper_bound(extent.begin);
    if (range != ranges_.begin() && std::prev(range)->second.end > extent.begin) --range;
    for (; range != ranges_.end() && range->first < extent.end; ++range) taint = joined(taint, range->second.taint);
  }
  return taint;
}

IndexChecks::Ranges::iterator IndexChecks::cut_at(const std::byte* address) {
  const auto next = ranges_.lower_bound(address);
  if (next == ranges_.begin()) return next;
  Range& before = std::prev(next)->second;
  if (before.end <= address) return next;
  const auto rest = ranges_.emplace_hint(next, address, before);
  before.end = address;
  return rest;
}

void IndexChecks::write(const Extent& output, const SharedTaint& taint) {
  if (output.begin == output.end || (output.has_gaps && taint == nullptr)) return;
  const auto last = cut_at(output.end);
  auto range = cut_at(output.begin);
  // The elements in the gaps keep their taint, and cannot be told from those that were written.
  if (!output.has_gaps) range = ranges_.erase(range, last);
  if (taint == nullptr) return;
  const std::byte* done = output.begin;
  for (; range != last; ++range) {
    if (done < range->first) ranges_.emplace_hint(range, done, Range{range->first, taint});
    range->second.taint = joined(range->second.taint, taint);
    done = range->second.end;
  }
  if (done < output.end) ranges_.emplace_hint(last, done, Range{output.end, taint});
}

}  // namespace kiln::detail::gpu
