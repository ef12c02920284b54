// Reading a recording, with libsndfile and libsoxr.
#pragma once

#include <string>
#include <vector>

namespace audio {

/// The mean of a file's channels, resampled to `rate` samples a second. Full scale is 1. "-" is the standard input.
/// Throws `kiln::FileError`, also for a file without samples.
std::vector<float> read_mono(const std::string& path, int rate);

}  // namespace audio
