#include "text/training_text.h"

#include <kiln/kiln.h>

#include <string>

#include "tests/scratch_folder.h"
#include "text/unicode.h"

namespace text {
namespace {

using TrainingText = ScratchFolder;

TEST_F(TrainingText, IsReadInAKnownEncodingOrRefused) {
  const auto read = [&](const std::string& bytes) { return read_training_text(write("text", bytes)); };
  EXPECT_EQ(read("\xEF\xBB\xBFn\xC3\xA9\r\nb"), "n\xC3\xA9\nb");
  EXPECT_EQ(read({"\xFF\xFEh\0i\0", 6}), "hi");
  EXPECT_THAT([&] { read(""); }, fails_with("holds no text"));
  EXPECT_THAT([&] { read("\xEF\xBB\xBF \r\n"); }, fails_with("holds no text"));
  EXPECT_THAT([&] { read("a\nn\xE9 ici"); }, fails_with("line 2 has bytes of another encoding"));
  EXPECT_THAT([&] { read({"h\0i\0", 4}); }, fails_with("line 1 has a zero byte"));
}

TEST_F(TrainingText, WindowsPredictEveryTokenButTheFirst) {
  const auto values = [](const Tokens& document) { return windows(document, 3).to_vector<std::int64_t>(); };
  EXPECT_EQ(values({10, 11, 12, 13, 14, 15, 16}), (Tokens{10, 11, 12, 13, 13, 14, 15, 16}));
  EXPECT_EQ(values({10, 11, 12, 13, 14}), (Tokens{10, 11, 12, 13, 11, 12, 13, 14}));
  EXPECT_EQ(windows({10, 11}, 3).shape(), (kiln::Shape{1, 2}));
  EXPECT_THAT([&] { values({10}); }, fails_with<kiln::ValueError>("too few tokens"));
}

TEST_F(TrainingText, ExcerptsAreWholeCharactersFromThroughout) {
  std::string euros;
  for (int i = 0; i < 30'001; ++i) euros += "\xE2\x82\xAC";
  EXPECT_THAT(excerpts(euros, 100'000), testing::ElementsAre(euros));
  const std::vector<std::string_view> parts = excerpts(euros, 20'000);
  ASSERT_EQ(parts.size(), 2U);
  EXPECT_EQ(parts[1].data() - euros.data(), 45'003);
  for (const std::string_view part : parts) EXPECT_EQ(valid_utf8(part), part);

  std::string words;
  for (int i = 0; i < 30'001; ++i) words += " word";
  for (const std::string_view part : excerpts(words, 20'000))
    EXPECT_TRUE(part.starts_with(" w") && part.ends_with("d"));
}

}  // namespace
}  // namespace text
