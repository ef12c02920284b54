// Reading and writing GGUF files and their metadata.
#include <algorithm>

#include "io/scratch_files.h"
#include "kiln/files.h"
#include "support/data.h"

namespace kiln::test {
namespace {

/// Spells out files in either byte order.
class Gguf : public ScratchFiles {
 protected:
  template <class T>
  std::string number(T value) const {
    std::string bytes = raw(value);
    if (big_endian) std::ranges::reverse(bytes);
    return bytes;
  }
  std::string u32(std::uint32_t value) const { return number(value); }
  std::string u64(std::uint64_t value) const { return number(value); }
  std::string text(const std::string& value) const { return u64(value.size()) + value; }
  std::string start(std::uint64_t tensors, std::uint64_t keys, std::uint32_t version = 3) const {
    return "GGUF" + u32(version) + u64(tensors) + u64(keys);
  }
  std::string matrix(const std::string& name, std::uint64_t rows, std::uint64_t columns, std::uint32_t type,
                     std::uint64_t offset) const {
    return text(name) + u32(2) + u64(columns) + u64(rows) + u32(type) + u64(offset);
  }
  static std::string padded(std::string bytes) {
    bytes.resize((bytes.size() + 31) / 32 * 32);
    return bytes;
  }
  std::string sample(std::uint32_t version) const {
    return padded(start(1, 1, version) + text("k") + u32(9) + u32(4) + u64(2) + u32(7) + u32(8) +
                  matrix("x", 1, 2, 0, 0)) +
           padded(number(1.5F) + number(-2.0F));
  }

  bool big_endian = false;
};

TEST_F(Gguf, WritesTheSpecifiedBytes) {
  save(path("a.gguf"), {{"x", floats({1.5, -2}, {1, 2})}}, {.metadata = {{"k", std::vector{7U, 8U}}}});
  EXPECT_EQ(bytes_in(path("a.gguf")), sample(3));
}

TEST_F(Gguf, ReadsBothVersionsInBothByteOrders) {
  for (const bool big : {false, true}) {
    big_endian = big;
    for (const std::uint32_t version : {2U, 3U}) {
      const TensorFile file = load(file_of(sample(version)));
      expect_tensor(file.at("x"), {1, 2}, {1.5, -2});
      EXPECT_EQ(file.metadata().at("k"), (std::vector{7U, 8U}));
    }
    EXPECT_ERROR(FileError, "version 1", load(file_of(sample(1))));
  }
}

TEST_F(Gguf, KeepsTensorsAndTheExactTypesOfMetadata) {
  const Metadata metadata = {
      {"general.alignment", 256U},
      {"i8", std::int8_t{-1}},
      {"u16", std::uint16_t{9}},
      {"u64", ~std::uint64_t{0}},
      {"nan", not_a_number},
      {"f32", 0.1F},
      {"yes", true},
      {"flags", std::vector{true, false}},
      {"none", std::vector<float>{}},
      {"tokens", std::vector<std::string>{"", "\xff"}},
      {"nested", MetadataValue::nested({std::vector{1}, std::vector<std::string>{}, MetadataValue::nested({})})}};
  NamedTensors saved = {{"empty", counting({0, 3})}, {std::string(63, 'n'), floats({4}, {})}};
  for (const DType dtype : float_dtypes) saved.emplace_back(to_string(dtype), counting({2, 1, 3, 5}, dtype));
  for (const DType dtype : {DType::i8, DType::i16, DType::i32, DType::i64}) {
    saved.emplace_back(to_string(dtype), ints({-1, 2, 3}, {3}, dtype));
  }
  save(path("a.GGUF"), saved, {.metadata = metadata});
  const TensorFile file = load(path("a.GGUF"));
  EXPECT_EQ(file.metadata(), metadata);
  for (const auto& [name, x] : saved) expect_identical(file.at(name), x);
  EXPECT_EQ(std::filesystem::file_size(path("a.GGUF")) % 256, 0U);
}

TEST_F(Gguf, DescribesTypesThatItCannotLoad) {
  const TensorFile file = load(file_of(
      padded(start(3, 0) + matrix("q", 2, 256, 41, 0) + matrix("new", 1, 1, 999, 288) + matrix("x", 1, 1, 0, 320)) +
      std::string(320, '\0') + raw(5.0F)));
  const TensorInfo info = file.info("q");
  EXPECT_TRUE(info.shape == Shape({2, 256}) && info.stored_type == "Q1_0" && info.stored_bytes == 72 && !info.dtype);
  EXPECT_ERROR(FileError, "quantized as Q1_0", file.at("q"));
  EXPECT_ERROR(FileError, "id 999", file.at("new"));
  expect_values(file.at("x"), {5});
}

TEST_F(Gguf, ATypeThatItCannotLoadMayHaveAnySize) {
  // ggml's type 42 takes 18 bytes for 64 values, and that of a fork 34 for 128.
  for (const std::uint64_t bytes : {32 * 2 * 18, 32 * 34}) {
    const TensorFile file = load(file_of(padded(start(3, 0) + matrix("q", 32, 128, 42, 0) +
                                                matrix("x", 1, 1, 0, bytes) + matrix("last", 32, 128, 42, bytes + 32)) +
                                         std::string(bytes, '\0') + padded(raw(5.0F)) + std::string(bytes, '\0')));
    EXPECT_ERROR(FileError, "quantized as Q2_0", file.at("q"));
    expect_values(file.at("x"), {5});
  }
}

TEST_F(Gguf, RefusesDamage) {
  const auto opened = [&](const std::string& header) { return load(file_of(padded(header) + std::string(128, '\0'))); };
  EXPECT_ERROR(FileError, "not whole Q8_0 blocks", opened(start(1, 0) + matrix("x", 2, 16, 8, 0)));
  EXPECT_ERROR(FileError, "not aligned", opened(start(1, 0) + matrix("x", 1, 1, 0, 4)));
  EXPECT_ERROR(FileError, "overlaps", opened(start(2, 0) + matrix("x", 1, 9, 0, 0) + matrix("y", 1, 1, 0, 32)));
  EXPECT_ERROR(FileError, "cut off in tensor \"x\"", opened(start(1, 0) + matrix("x", 1, 1, 0, ~31ULL)));
  EXPECT_ERROR(FileError, "overflows", opened(start(1, 0) + matrix("x", 1ULL << 31U, 1ULL << 31U, 0, 0)));
  EXPECT_ERROR(FileError, "general.alignment", opened(start(0, 1) + text("general.alignment") + u32(4) + u32(0)));
  EXPECT_ERROR(FileError, "unknown type 13", opened(start(0, 1) + text("k") + u32(13)));
  EXPECT_ERROR(FileError, "twice", opened(start(0, 2) + text("k") + u32(4) + u32(1) + text("k") + u32(4) + u32(1)));
}

TEST_F(Gguf, RefusesPastTheLimits) {
  const std::string array = start(0, 1) + text("k") + u32(9);
  EXPECT_ERROR(FileError, "limit of 1000000", load(file_of(start(1'000'001, 0))));
  EXPECT_ERROR(FileError, "limit of 1000000", load(file_of(start(0, 1'000'001))));
  EXPECT_ERROR(FileError, "limit of 268435456", load(file_of(array + u32(10) + u64(1ULL << 61U))));
  EXPECT_ERROR(FileError, "cut off", load(file_of(array + u32(8) + u64(1'000'000))));
  EXPECT_ERROR(FileError, "more axes", load(file_of(start(1, 0) + text("x") + u32(~0U))));
  std::string deep = array;
  for (int i = 0; i < 100; ++i) deep += u32(9) + u64(1);
  EXPECT_ERROR(FileError, "limit of 64", load(file_of(deep)));
}

TEST_F(Gguf, RefusesWhatItCannotHold) {
  const std::string file = path("a.gguf");
  EXPECT_ERROR(FileError, "GGUF has no u8", save(file, {{"x", ints({1}, {1}, DType::u8)}}));
  EXPECT_ERROR(FileError, "5 axes", save(file, {{"x", counting({1, 1, 1, 1, 1})}}));
  EXPECT_ERROR(FileError, "allows 63", save(file, {{std::string(64, 'n'), counting({1})}}));
  EXPECT_ERROR(FileError, "NUL", save(file, {{std::string(1, '\0'), counting({1})}}));
  EXPECT_ERROR(FileError, "power of two", save(file, {}, {.metadata = {{"general.alignment", 24U}}}));
}

TEST(MetadataValues, AreReadAsAnyTypeThatHoldsThem) {
  EXPECT_EQ(MetadataValue(300U).as<int>(), 300);
  EXPECT_EQ(MetadataValue(-3).as<double>(), -3);
  EXPECT_EQ(MetadataValue(std::vector{0.5F}).as<std::vector<double>>(), std::vector{0.5});
  EXPECT_NE(MetadataValue(1), MetadataValue(1U));
  EXPECT_ERROR(ValueError, "300 does not fit in u8", MetadataValue(300).as<std::uint8_t>());
  EXPECT_ERROR(TypeError, "f64 cannot be read as i32", MetadataValue(1.0).as<int>());
  EXPECT_ERROR(TypeError, "not a string", MetadataValue(1).as<std::string>());
  EXPECT_ERROR(IndexError, "index 1", MetadataValue(std::vector{1}).at(1));
  EXPECT_EQ(to_string(MetadataValue::nested({std::vector{0.1F}, std::vector{true}, std::vector<std::string>{"a\""}})),
            R"([[0.1], [true], ["a\""]])");
}

}  // namespace
}  // namespace kiln::test
