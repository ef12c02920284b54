// The frequencies of rotary position embeddings, and the ways of lowering them for a longer context.
#pragma once

#include <cstdint>
#include <vector>

namespace models {

/// The angle by which each pair of a head turns from one position to the next.
using Frequencies = std::vector<double>;

Frequencies rope_frequencies(std::int64_t head_size, double base);

/// Divides all by `factor` (Chen et al., 2023).
void scale_linearly(Frequencies& frequencies, double factor);

/// A pair that turns fewer than `low_turns` times in the original context is slowed by `factor`, and one that turns
/// more than `high_turns` times is kept. Those between get a blend.
struct BandScaling {
  double factor = 1;
  double original_context = 0;
  double low_turns = 0;
  double high_turns = 0;
};

/// Llama 3.1 blends by the number of turns.
void scale_as_llama3(Frequencies& frequencies, const BandScaling& scaling);

/// YaRN (Peng et al., 2023) blends by the index of the pair. With `truncate`, the band is widened to whole indices.
void scale_as_yarn(Frequencies& frequencies, const BandScaling& scaling, double base, bool truncate);

/// What YaRN multiplies the queries and the keys by.
double yarn_magnitude(double factor, double weight = 1);

}  // namespace models
