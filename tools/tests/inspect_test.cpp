#include <nlohmann/json.hpp>

#include "command_test.h"
#include "pieces.h"
#include "summary.h"

namespace kiln::command {
namespace {

TEST_F(Command, InspectAlignsAndEscapes) {
  save("a.gguf", {{"重み", zeros({32, 16})}, {"a\nb", of<std::int8_t>({1})}},
       {.metadata = {{"note\x1b", std::string(80, 'x')}, {"tokens", std::vector<std::string>{"a", "\t"}}}});
  EXPECT_EQ(kiln({"inspect", "a.gguf"}), (Outcome{0, R"(gguf: 2 tensors, 513 elements, 2.0 KiB

metadata  value
note\x1b  )" + std::string(69, 'x') + R"(...
tokens    2 x string ["a", "\t"]

name  shape     dtype     size
重み  [32, 16]  f32    2.0 KiB
a\nb  [1]       i8         1 B
)",
                                                  ""}));
}

TEST_F(Command, InspectStats) {
  save("a.npz", {{"x", of<double>({0, 0, 0, 10, not_a_number, infinite, -infinite})}, {"none", zeros({0, 3})}});
  EXPECT_EQ(kiln({"inspect", "--stats", "a.npz"}).out, R"(npz: 2 tensors, 7 elements, 56 B

name  shape   dtype  size  min  max  mean  NaN  inf  histogram
x     [7]     f64    56 B    0   10   2.5    1    2  █········▃
none  [0, 3]  f32     0 B    -    -     -    0    0
)");
}

TEST_F(Command, InspectStatsOfComplexNumbersAreOfTheirMagnitudes) {
  save("a.npz", {{"z", of<Pair>({{3, -4}, {0, 1}, {infinite, not_a_number}, {0, -infinite}})}});
  EXPECT_EQ(kiln({"inspect", "--stats", "a.npz"}).out, R"(npz: 1 tensor, 4 elements, 64 B

name  shape  dtype  size  min  max  mean  NaN  inf  histogram
z     [4]    c128   64 B    1    5     3    1    1  █········█

The statistics of a complex tensor are those of its magnitudes.
)");
  const auto json = nlohmann::json::parse(kiln({"inspect", "--json", "--stats", "a.npz"}).out);
  EXPECT_EQ(json["tensors"][0]["stats"]["of"], "magnitudes");
}

TEST_F(Command, AnUnsupportedTensorBlocksOnlyItself) {
  save_unsupported();
  const Outcome listed = kiln({"inspect", "odd.safetensors"});
  EXPECT_TRUE(listed.status == 0 && listed.out.ends_with("tiny   [4]    F4 (unsupported)   2 B\n")) << listed;
  const Outcome measured = kiln({"inspect", "--stats", "--json", "odd.safetensors"});
  EXPECT_TRUE(measured.status == 1 && measured.err.find("tiny") != std::string::npos) << measured;
  const auto tensors = nlohmann::json::parse(measured.out)["tensors"];
  EXPECT_EQ(tensors[0]["stats"]["max"], 'a');
  EXPECT_TRUE(tensors[1]["stats"].is_null() && tensors[1]["dtype"].is_null());
  expect_failure({"inspect", "absent\x1b"}, 1, "absent\\x1b");
}

TEST_F(Command, JsonHoldsAnyNameAndNumber) {
  save("a.gguf", {{"?\xc2\x9b", of<double>({not_a_number})}},
       {.metadata = {{"big", largest_u64}, {"odd", std::vector<double>{not_a_number, -infinite, 0.5}}}});
  // Kiln writes no such name, but other programs do.
  std::string bytes = (std::ostringstream() << std::ifstream("a.gguf").rdbuf()).str();
  bytes.at(bytes.find("?\xc2\x9b")) = '\xff';
  std::ofstream("a.gguf") << bytes;
  EXPECT_EQ(nlohmann::json::parse(kiln({"inspect", "--json", "--stats", "a.gguf"}).out), nlohmann::json::parse(R"({
    "format": "gguf", "elements": 1, "bytes": 8,
    "metadata": {"big": 18446744073709551615, "odd": ["NaN", "-Infinity", 0.5]},
    "tensors": [{"name": "\ufffd\u009b", "name_hex": "ffc29b", "shape": [1], "dtype": "f64", "stored_type": "F64",
      "bytes": 8, "stats": {"nan": 1, "inf": 0, "min": null, "max": null, "mean": null, "histogram": null}}]})"));

  save_npy("b.npy", of<std::uint64_t>({largest_u64 - 1, largest_u64}));
  const auto stats = nlohmann::json::parse(kiln({"inspect", "--json", "--stats", "b.npy"}).out)["tensors"][0]["stats"];
  EXPECT_EQ(stats["min"].dump(), "18446744073709551614");
  EXPECT_EQ(stats["histogram"].dump(), "[1,0,0,0,0,0,0,0,0,1]");
}

TEST(CommandSummary, HoldsAtTheEndsOfEachRange) {
  using Bins = decltype(Summary::Finite::histogram);
  const auto finite = [](const auto& values) { return *summarize(to_tensor(values)).finite; };
  constexpr double huge = std::numeric_limits<double>::max();
  EXPECT_DOUBLE_EQ(finite(std::array{huge, huge, -huge}).mean, huge / 3);
  EXPECT_EQ(finite(std::array{huge, huge, -huge}).histogram, (Bins{1, 0, 0, 0, 0, 0, 0, 0, 0, 2}));
  EXPECT_EQ(finite(std::array{0.0, 5e-324}).histogram, (Bins{1, 0, 0, 0, 0, 0, 0, 0, 0, 1}));
  EXPECT_EQ(finite(std::array{INT64_MIN, INT64_MAX}).histogram, (Bins{1, 0, 0, 0, 0, 0, 0, 0, 0, 1}));
  EXPECT_EQ(finite(std::array{7, 7}).histogram, Bins{2});
  EXPECT_EQ(finite(std::array{true, false, false, false}).mean, 0.25);
}

TEST(CommandPieces, AreBoundedAndInOrder) {
  for (const Shape& shape : {Shape{}, Shape{3, 0}, Shape{40000}, Shape{2, 3, 20000}, Shape{3, 700, 5, 7}}) {
    AnyTensor x = arange(element_count(shape)).reshape(shape);
    if (x.rank() > 1) x = x.swap_dims(0, 1);
    std::vector<std::int64_t> all;
    Pieces<std::int64_t> pieces(x);
    for (auto piece = pieces.next(); !piece.empty(); piece = pieces.next()) {
      EXPECT_LE(piece.size(), 16384U);
      all.insert(all.end(), piece.begin(), piece.end());
    }
    EXPECT_TRUE(all == x.to_vector<std::int64_t>()) << shape;
  }
}

TEST_F(Command, Show) {
  save("a.safetensors", {{"encoder.weight", of<float>({0.5, 2})}, {"a\tb", arange(2000)}});
  const auto shows = [](const std::vector<std::string>& arguments, const char* text) {
    return kiln(arguments).out.find(text) != std::string::npos;
  };
  EXPECT_TRUE(shows({"show", "a.safetensors", "encoder.weight", "--precision", "2"}, "[0.50, 2.00]"));
  EXPECT_TRUE(shows({"show", "a.safetensors", "a\\tb"}, "2, ..., 1997"));
  EXPECT_TRUE(shows({"show", "a.safetensors", "a\tb", "--all"}, "1000,"));
  for (const char* near : {"encoder.wieght", "Encoder.Weight", "weight", "model.encoder.weight"}) {
    expect_failure({"show", "a.safetensors", near}, 1, "did you mean \"encoder.weight\"?");
  }
  expect_failure({"show", "a.safetensors", "bias"}, 1, "no tensor \"bias\"; 'kiln inspect' lists");
  expect_failure({"show", "a.safetensors"}, 1, "holds 2 tensors");
  save_npy("b.npy", of<int>({4, 5}));
  EXPECT_TRUE(shows({"show", "b.npy"}, "[4, 5]"));
}

}  // namespace
}  // namespace kiln::command
