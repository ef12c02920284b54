// A covering selection. Small trials cost little, so they take every dtype and every layout; the larger ones take the
// first dtype, and rotate through the rest.
#include "differential/trials.h"

#include <algorithm>
#include <array>

namespace kiln::differential {

std::vector<Trial> trials_for(const std::vector<DType>& dtypes, std::uint64_t seed) {
  using enum Arrangement;
  using enum Scale;
  const DType usual = dtypes.front();
  const bool floats = kind_of(usual) == Float;
  const DType precise = std::ranges::count(dtypes, DType::f64) > 0 ? DType::f64 : usual;
  const bool twice = precise == DType::f64;
  auto some_dtype = [&, turn = seed]() mutable { return dtypes[turn++ % dtypes.size()]; };
  auto some_layout = [turn = seed / 8]() mutable { return static_cast<Arrangement>(1 + turn++ % 7); };

  std::vector<Trial> trials;
  trials.push_back({.dtype = precise, .second_gradient = twice});
  for (const DType dtype : dtypes) trials.push_back({dtype, small, dtype == usual ? contiguous : mixed});
  for (const Arrangement layout : {permuted, flipped, offset, stepped, broadcast, pending, borrowed}) {
    trials.push_back({floats ? usual : some_dtype(), small, layout});
  }
  trials.push_back({usual, one});
  trials.push_back({usual, empty});
  trials.push_back({some_dtype(), empty, mixed});
  trials.push_back({usual, deferred});
  trials.push_back({usual, deferred, pending});

  if (floats) {
    trials.push_back({.dtype = precise, .arrangement = mixed, .reference_only = true, .second_gradient = twice});
    trials.push_back({.dtype = usual, .scale = empty, .reference_only = true});
    trials.push_back({.dtype = some_dtype(), .scale = deferred, .arrangement = mixed, .reference_only = true});
    for (const DType dtype : dtypes) trials.push_back({dtype, deferred, some_layout()});
    trials.push_back({usual, deferred, mixed});
    trials.push_back({some_dtype(), small, contiguous, Specials::many});
    trials.push_back({.dtype = precise, .specials = Specials::few_infinities, .reference_only = true});
    trials.push_back({.dtype = precise, .specials = Specials::few_nans, .reference_only = true});
    trials.push_back({usual, deferred, contiguous, Specials::many});
    trials.push_back({usual, deferred, contiguous, Specials::few_infinities});
    trials.push_back({some_dtype(), deferred, some_layout(), Specials::few_nans});
    trials.push_back({usual, threaded, seed % 2 == 0 ? contiguous : mixed});
  } else {
    for (int count = 0; count < 2; ++count) trials.push_back({some_dtype(), deferred, some_layout()});
    if (kind_of(usual) == Int) {
      for (const DType dtype : dtypes) trials.push_back({dtype, small, contiguous, Specials::many});
      trials.push_back({some_dtype(), deferred, contiguous, Specials::many});
    }
    trials.push_back({some_dtype(), threaded, seed % 2 == 0 ? mixed : contiguous});
  }
  std::ranges::stable_sort(trials, {}, [](const Trial& trial) { return std::max(trial.scale, small); });
  return trials;
}

const char* name_of(Arrangement arrangement) {
  constexpr std::array names = {"contiguous", "permuted", "flipped",  "offset", "stepped",
                                "broadcast",  "pending",  "borrowed", "mixed"};
  return names[static_cast<std::size_t>(arrangement)];
}

}  // namespace kiln::differential
