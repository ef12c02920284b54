#include <kiln/kiln.h>
#include <sndfile.h>

#include <limits>
#include <numbers>
#include <string>
#include <vector>

#include "audio/sound_file.h"
#include "audio/spectrogram.h"
#include "models/config.h"
#include "tests/scratch_folder.h"

namespace audio {
namespace {

using namespace kiln;

// The expected numbers are those of transformers' `mel_filter_bank` and `spectrogram`, in f64.
TEST(MelFilters, AreWhispers) {
  const Tensor<2> filters = mel_filters(80);
  assert_tensor(filters).has_dims({80, 201});
  EXPECT_NEAR(filters(0, 1), 0.024862594, 2e-9);
  EXPECT_NEAR(filters(26, 25), 0.022114217, 2e-9);
  EXPECT_NEAR(filters(79, 192), 0.0031647117, 2e-9);
  EXPECT_NEAR(sum(filters).item<double>(), 1.9990241, 1e-6);
  EXPECT_NEAR(sum(mel_filters(128)).item<double>(), 3.1909855, 1e-6);
}

TEST(Spectrogram, OfAChirpThatSilenceFollows) {
  const Tensor<1> time = arange(1000).to<Float>().to(DType::f64);
  const std::vector<float> chirp = (sin(time * time * 1e-3) / 2).to(DType::f32).to_vector<float>();
  const Spectrogram spectrogram(chirp, 4, 10);
  EXPECT_EQ(spectrogram.length(), 10);
  const Tensor<2> expected = {{1.08239, -0.61508, 0.3181, -0.86909},
                              {0.55649, 0.84874, 0.33139, -0.86909},
                              {-0.86909, 1.07894, 0.4325, -0.86909},
                              {-0.86909, 0.78027, 0.98315, -0.86909}};
  assert_tensor(take(spectrogram.window(0), 1, arange(0, 10, 3))).is_close(expected, {.absolute = 1e-4});
}

TEST(Spectrogram, WindowsArePartsOfTheWhole) {
  // It grows so much louder that the end sets the floor of the start.
  Generator generator(1);
  const std::vector<float> samples =
      (randn({4050}, {.generator = &generator}) * exp(linspace(-14, 0, 4050))).to_vector<float>();
  const Spectrogram parts(samples, 8, 10);
  const Tensor<2> whole = pad(Spectrogram(samples, 8, 25).window(0), {{.axis = 1, .before = 0, .after = 10}});
  EXPECT_EQ(parts.length(), 25);
  for (const int start : {0, 1, 15, 24})
    assert_tensor(parts.window(start)).is_close(whole.narrow(1, start, 10), {.absolute = 1e-5});
}

class Recording : public ScratchFolder {
 protected:
  // `frames` is [time, channels].
  std::string record(const Tensor<2>& frames, int rate, int format = SF_FORMAT_WAV | SF_FORMAT_FLOAT) const {
    SF_INFO info = {};
    info.samplerate = rate;
    info.channels = static_cast<int>(frames.dim(1));
    info.format = format;
    SNDFILE* file = sf_open(path("sound").c_str(), SFM_WRITE, &info);
    EXPECT_EQ(sf_writef_float(file, frames.to_vector<float>().data(), frames.dim(0)), frames.dim(0));
    sf_close(file);
    return path("sound");
  }

  // Half a second.
  static Tensor<2> tone(double hertz, int rate) {
    const Tensor<1> seconds = arange(rate / 2).to<Float>().to(DType::f64) / rate;
    return (sin(seconds * (2 * std::numbers::pi * hertz)) / 2).to(DType::f32).unsqueeze(1);
  }

  // Near its ends, a filter also hears that the tone starts and stops.
  static void expect_tone(const std::string& file, double tolerance) {
    const Tensor<1> samples = to_tensor(read_mono(file, 16000));
    ASSERT_EQ(samples.size(), 8000);
    assert_tensor(samples.narrow(0, 500, 7000))
        .is_close(tone(440, 16000).squeeze(1).narrow(0, 500, 7000), {.absolute = tolerance});
  }
};

TEST_F(Recording, AtTheRightRateIsNotChanged) {
  const Tensor<2> frames = tone(7900, 16000);
  EXPECT_EQ(read_mono(record(frames, 16000), 16000), frames.to_vector<float>());
}

TEST_F(Recording, IsResampledWithoutDelayOrAliasing) {
  // The filter's gain is within 0.01 dB of 1.
  expect_tone(record(tone(440, 8000), 8000), 6e-4);
  for (const int rate : {22050, 44100, 44102, 96000})
    expect_tone(record(tone(440, rate) + tone(8400, rate), rate), 6e-4);
}

TEST_F(Recording, ChannelsAreAveraged) {
  const Tensor<2> other = tone(1000, 16000);
  expect_tone(record(cat({tone(440, 16000) * 3, other, -other}, 1), 16000), 1e-6);
}

TEST_F(Recording, IsReadInAnyEncoding) {
  const auto expect_format = [&](int format, double tolerance) {
    expect_tone(record(tone(440, 16000), 16000, format), tolerance);
  };
  expect_format(SF_FORMAT_WAV | SF_FORMAT_PCM_U8, 2.0 / (1 << 7));
  expect_format(SF_FORMAT_WAV | SF_FORMAT_PCM_16, 2.0 / (1 << 15));
  expect_format(SF_FORMAT_FLAC | SF_FORMAT_PCM_24, 2.0 / (1 << 23));
  expect_format(SF_FORMAT_OGG | SF_FORMAT_VORBIS, 0.05);
}

TEST_F(Recording, ThatCannotBeUsedIsRefused) {
  const auto reading = [](const std::string& file) { return [file] { read_mono(file, 16000); }; };
  EXPECT_THAT(reading(path("absent.wav")), fails_with("No such file"));
  EXPECT_THAT(reading(folder), fails_with("is a folder"));
  EXPECT_THAT(reading(write("empty.wav", "")), fails_with("is not a WAV"));
  EXPECT_THAT(reading(write("text.wav", "These are words, but they are not spoken.")), fails_with("is not a WAV"));
  EXPECT_THAT(reading(record(zeros({0, 2}), 44100)), fails_with("has no samples"));
  EXPECT_THAT(reading(record(zeros({9, 1}), 1)), fails_with("no rate for speech"));
  EXPECT_THAT(reading(record(full({9, 1}, std::numeric_limits<float>::quiet_NaN()), 16000)), fails_with("NaN"));
}

TEST_F(Recording, OfJoinedStreamsIsNotCutShort) {
  const std::string stream = models::read_file(record(tone(440, 16000), 16000, SF_FORMAT_OGG | SF_FORMAT_VORBIS));
  std::string joined;
  while (joined.size() < 100'000) joined += stream;
  EXPECT_THAT([&] { read_mono(write("joined.ogg", joined), 16000); }, fails_with("several streams"));
}

}  // namespace
}  // namespace audio
