/// \file
/// The settings of `data::batches`.
#pragma once

#include <cstdint>
#include <optional>

#include "kiln/detail/named_only.h"
#include "kiln/generator.h"

namespace kiln::data {

class Position;

/// One process's part of the data: `.shard = {world.rank(), world.size()}`.
///
/// The ranks take the items in turn. Each item goes to exactly one rank, all ranks get the same number of batches, and
/// no batch is empty. If the items do not divide evenly, some ranks get one item fewer than the others.
///
/// With `seed`, and `epoch` or `position`, the ranks shuffle all items alike and then take their turns. Otherwise they
/// take their turns first and each shuffles its own items, for which they need not agree on anything.
struct Shard {
  int rank = 0;
  /// The number of ranks.
  int count = 1;
  /// If true, those ranks repeat an item from the start of the epoch, so that batches have the same size on all ranks.
  bool repeat = false;
};

/// The settings of `batches`.
struct BatchOptions {
  detail::NamedOnly named = {};
  /// The most items in a batch, on each rank.
  std::int64_t size = 1;
  bool shuffle = false;
  /// Leaves out the items at the end that do not fill a batch on every rank.
  bool drop_last = false;
  /// With a seed, the order and the items' random numbers depend only on it and on the epoch. All ranks give the same.
  std::optional<std::uint64_t> seed = {};
  /// The epoch for `seed`. By default it is that of `position`, or else the number of earlier loops over the result.
  std::optional<std::int64_t> epoch = {};
  /// Without a seed, each loop draws one from this. The default is `default_generator()`.
  Generator* generator = nullptr;
  /// Shuffled shards that have a `position` need a `seed`, so that one position can serve all ranks.
  Shard shard = {};
  /// The number of threads that load ahead, which changes no result. With 0, the loop's own thread loads each batch.
  int workers = 0;
  /// At most `prefetch * workers` batches are waiting or being loaded.
  int prefetch = 2;
  /// A loop starts here, and keeps it up to date. It must outlive the loop.
  Position* position = nullptr;
};

}  // namespace kiln::data
