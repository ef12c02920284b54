// The cache in which a back end keeps what it has compiled from a program.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

#include "backend/program.h"
#include "core/memory/ref.h"
#include "platform/flag_lock.h"

namespace kiln::detail {

/// A program, and the options that a back end compiles it with, such as the kind of stride of each input. The program
/// must outlive the key.
class ProgramKey {
 public:
  explicit ProgramKey(const Program& program) : program_(&program), hash_(program.hash()) { options_.reserve(16); }

  /// Appends an option, which is an integer, an enumerator or a pointer.
  template <class Option>
  ProgramKey& add(Option option) {
    if constexpr (std::is_pointer_v<Option>) {
      options_.push_back(reinterpret_cast<std::uintptr_t>(option));
    } else {
      options_.push_back(static_cast<std::uint64_t>(option));
    }
    hash_ = combine_hash(hash_, options_.back());
    return *this;
  }

  const Program& program() const { return *program_; }
  const PoolVector<std::uint64_t>& options() const { return options_; }
  std::uint64_t hash() const { return hash_; }

 private:
  const Program* program_;
  PoolVector<std::uint64_t> options_;
  std::uint64_t hash_;
};

/// A set-associative cache of at most `capacity` entries, in which a full set drops its oldest entry. Any thread may
/// use it, and so may a child of `fork`. It is meant to last as long as the process, and has no destructor, so that it
/// still works while static objects are destroyed.
template <class Compiled>
class ProgramCache {
  static constexpr int set_bits = 7;
  /// A set then fills one cache line.
  static constexpr std::size_t ways = 7;

 public:
  static constexpr std::size_t capacity = ways << set_bits;

  /// An entry stays valid for whoever holds it, even after the cache has dropped it.
  ///
  /// Entries use the standard allocator, and so should `Compiled`. Blocks that they kept from Kiln's free lists would
  /// be missing in the next step of a loop, which would then ask the system for memory although it is warm.
  class Entry final : public RefCounted {
   public:
    Entry(const ProgramKey& key, Compiled its_compiled) : compiled(std::move(its_compiled)), hash_(key.hash()) {
      // This stops compiling when `Program` gains a member that the entry does not copy.
      const auto& [instructions, side_outputs] = key.program();
      instructions_.assign(instructions.begin(), instructions.end());
      side_outputs_.assign(side_outputs.begin(), side_outputs.end());
      options_.assign(key.options().begin(), key.options().end());
    }

    static void* operator new(std::size_t bytes) { return ::operator new(bytes); }
    static void operator delete(void* memory) { ::operator delete(memory); }

    bool matches(const ProgramKey& key) const {
      return hash_ == key.hash() && have_same_bytes(instructions_, key.program().instructions) &&
             have_same_bytes(side_outputs_, key.program().side_outputs) && have_same_bytes(options_, key.options());
    }

    Compiled compiled;

   private:
    template <class T>
    static bool have_same_bytes(const std::vector<T>& a, const PoolVector<T>& b) {
      static_assert(std::has_unique_object_representations_v<T>);
      return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0);
    }

    std::uint64_t hash_;
    std::vector<Instruction> instructions_;
    std::vector<ValueId> side_outputs_;
    std::vector<std::uint64_t> options_;
  };

  /// Returns null if `key` is not in the cache.
  Ref<const Entry> find(const ProgramKey& key) {
    Set& set = set_of(key);
    const SpinLock lock(set.lock);
    return Ref<const Entry>(set.find(key));
  }

  /// Returns the entry for `key`, which is another thread's if that was quicker.
  Ref<const Entry> insert(const ProgramKey& key, Compiled compiled) {
    Ref<const Entry> entry = or_memory_error([&] { return make_ref<Entry>(key, std::move(compiled)); });
    insertions_.fetch_add(1, std::memory_order_relaxed);
    Ref<const Entry> dropped;  // Declared before the lock, so that it is freed after the lock is released.
    Set& set = set_of(key);
    const SpinLock lock(set.lock);
    if (const Entry* earlier = set.find(key)) return Ref<const Entry>(earlier);
    entry->retain();
    dropped = Ref<const Entry>::adopt(set.entries[set.insertions++ % ways].exchange(entry.get()));
    return entry;
  }

  /// The number of calls of `insert` so far, which is how often a program was compiled.
  std::int64_t insertions() const { return insertions_.load(std::memory_order_relaxed); }

  /// The number of entries now.
  std::size_t size() const {
    std::size_t count = 0;
    for (const Set& set : sets_) {
      for (const auto& entry : set.entries) count += entry.load() != nullptr ? 1U : 0U;
    }
    return count;
  }

 private:
  /// One atomic store publishes an entry, so a set is consistent even if `fork` copies it while it is locked.
  struct alignas(allocation_alignment) Set {
    const Entry* find(const ProgramKey& key) const {
      for (const auto& way : entries) {
        const Entry* entry = way.load(std::memory_order_relaxed);
        if (entry != nullptr && entry->matches(key)) return entry;
      }
      return nullptr;
    }

    std::array<std::atomic<const Entry*>, ways> entries = {};
    std::uint32_t insertions = 0;
    SpinFlag lock{0};
  };

  Set& set_of(const ProgramKey& key) { return sets_[key.hash() >> (64 - set_bits)]; }

  std::array<Set, std::size_t{1} << set_bits> sets_ = {};
  std::atomic<std::int64_t> insertions_{0};
};

}  // namespace kiln::detail
