#include "audio/sound_file.h"

#include <fmt/core.h>
#include <kiln/error.h>
#include <sndfile.h>
#include <soxr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>
#include <numeric>
#include <span>

using kiln::FileError;

namespace audio {
namespace {

using SoundFile = std::unique_ptr<SNDFILE, decltype(&sf_close)>;

SoundFile open_sound(const std::string& path, int descriptor, SF_INFO& info) {
  SoundFile file(sf_open_fd(descriptor, SFM_READ, &info, SF_FALSE), sf_close);
  if (file == nullptr && sf_error(nullptr) == SF_ERR_UNRECOGNISED_FORMAT) {
    throw FileError(fmt::format(
        "{} is not a WAV, FLAC, Ogg, MP3 or other file that libsndfile reads; ffmpeg converts M4A and video", path));
  }
  if (file == nullptr) throw FileError(fmt::format("libsndfile cannot read {}: {}", path, sf_strerror(nullptr)));
  if (info.samplerate < 1000 || info.samplerate > 10'000'000)
    throw FileError(fmt::format("{} has {} samples a second, which is no rate for speech", path, info.samplerate));
  return file;
}

// libsndfile stops without a word after the first of several joined streams, and where it guesses that an MP3 ends.
void check_read_to_end(const std::string& path, int descriptor, const SF_INFO& info) {
  const int container = info.format & SF_FORMAT_TYPEMASK;
  if (container != SF_FORMAT_MPEG && container != SF_FORMAT_OGG) return;
  constexpr off_t room_for_tags = 4096;
  const off_t reached = lseek(descriptor, 0, SEEK_CUR);
  const off_t size = lseek(descriptor, 0, SEEK_END);
  if (size - reached <= room_for_tags) return;
  throw FileError(fmt::format(
      "libsndfile reads only {} of the {} bytes of {}, which has several streams or does not state its length; "
      "ffmpeg converts it to a WAV that can be read whole",
      reached, size, path));
}

// A band-limited filter that takes its input a block at a time. Between equal rates it changes nothing.
class Resampler {
 public:
  Resampler(int from, int to) : state_(soxr_create(from, to, 1, &error_, nullptr, nullptr, nullptr), soxr_delete) {}

  // Appends what is ready to `output`. An empty block ends the input, and brings out the rest.
  void process(std::span<const float> block, std::vector<float>& output) {
    const bool is_end = block.empty();
    std::array<float, 4096> ready = {};
    std::size_t made = 0;
    while (error_ == nullptr) {
      std::size_t used = 0;
      error_ = soxr_process(state_.get(), is_end ? nullptr : block.data(), block.size(), &used, ready.data(),
                            ready.size(), &made);
      output.insert(output.end(), ready.data(), ready.data() + made);
      block = block.subspan(used);
      if (error_ == nullptr && (is_end ? made == 0 : block.empty())) return;
    }
    throw kiln::ValueError(fmt::format("cannot resample: {}", error_));
  }

 private:
  soxr_error_t error_ = nullptr;
  std::unique_ptr<soxr, decltype(&soxr_delete)> state_;
};

}  // namespace

std::vector<float> read_mono(const std::string& path, int rate) {
  if (std::filesystem::is_directory(path)) throw FileError(fmt::format("{} is a folder, not a recording", path));
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(
      path == "-" ? fdopen(dup(STDIN_FILENO), "rb") : std::fopen(path.c_str(), "rb"), std::fclose);
  if (stream == nullptr) throw FileError(fmt::format("cannot read {}: {}", path, std::strerror(errno)));
  SF_INFO info = {};
  const SoundFile file = open_sound(path, fileno(stream.get()), info);
  Resampler resampler(info.samplerate, rate);
  std::vector<float> samples;
  // The header's length is only a hint: a stream does not know its own.
  const double expected = static_cast<double>(info.frames) * rate / info.samplerate;
  if (expected > 0 && expected < 24.0 * 3600 * rate) samples.reserve(static_cast<std::size_t>(expected) + 1);

  constexpr sf_count_t block_length = 4096;
  std::vector<float> interleaved(block_length * info.channels);
  std::vector<float> block;
  do {
    block.resize(sf_readf_float(file.get(), interleaved.data(), block_length));
    if (sf_error(file.get()) != SF_ERR_NO_ERROR)
      throw FileError(fmt::format("{} is damaged: {}", path, sf_strerror(file.get())));
    for (std::size_t i = 0; i < block.size(); ++i) {
      const float* frame = &interleaved[i * info.channels];
      block[i] = std::accumulate(frame, frame + info.channels, 0.0F) / static_cast<float>(info.channels);
    }
    // Some programs write floats on the scale of 32-bit integers. Far beyond that, a spectrum's squares overflow.
    if (!std::ranges::all_of(block, [](float sample) { return std::abs(sample) < 1e12F; }))
      throw FileError(fmt::format("{} is damaged: it has a sample that is NaN, infinite or huge", path));
    resampler.process(block, samples);
  } while (!block.empty());
  check_read_to_end(path, fileno(stream.get()), info);
  if (samples.empty()) throw FileError(fmt::format("{} has no samples", path));
  return samples;
}

}  // namespace audio
