#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <kiln/error.h>
#include <zlib.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "datasets/fashion_mnist.h"
#include "datasets/idx.h"

namespace datasets {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

std::string idx(const std::vector<std::uint32_t>& sizes, const std::string& elements) {
  std::string bytes = {0, 0, 8, static_cast<char>(sizes.size())};
  for (const std::uint32_t size : sizes) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes + elements;
}

std::string images(std::uint32_t count, std::uint32_t side = 28) {
  return idx({count, side, side}, std::string(std::size_t{count} * side * side, 'x'));
}

auto refuses(const fs::path& path, const std::string& problem) {
  return testing::ThrowsMessage<kiln::FileError>(AllOf(StartsWith(path.string() + ": "), HasSubstr(problem)));
}

class InTemporaryFolder : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = fs::temp_directory_path() / "kiln-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder = name;
  }

  void TearDown() override { fs::remove_all(folder); }

  // Compresses if the name ends in ".gz".
  fs::path write(const std::string& name, const std::string& bytes) const {
    fs::path path = folder / name;
    gzFile file = gzopen(path.c_str(), name.ends_with(".gz") ? "wb" : "wbT");
    EXPECT_EQ(gzfwrite(bytes.data(), 1, bytes.size(), file), bytes.size());
    EXPECT_EQ(gzclose(file), Z_OK);
    return path;
  }

  fs::path folder;
};

class Idx : public InTemporaryFolder {
 protected:
  static void expect_refused(const fs::path& path, const std::string& problem) {
    EXPECT_THAT([&] { read_idx(path); }, refuses(path, problem));
  }
};

TEST_F(Idx, ReadsPlainAndGzippedFiles) {
  for (const char* name : {"plain", "packed.gz"}) {
    const auto tensor = read_idx(write(name, idx({2, 3}, "\1\2\3\4\5\xff")));
    EXPECT_EQ(tensor.shape(), (kiln::Shape{2, 3}));
    EXPECT_EQ(tensor.dtype(), kiln::DType::u8);
    EXPECT_THAT(tensor.to_vector<int>(), ElementsAre(1, 2, 3, 4, 5, 255));
  }
}

TEST_F(Idx, ReadsALargeFile) {
  EXPECT_EQ(read_idx(write("large.gz", images(300))).shape(), (kiln::Shape{300, 28, 28}));
}

TEST_F(Idx, NamesWhatCannotBeRead) {
  expect_refused(folder / "absent", "No such file");
  expect_refused(folder, "Is a directory");
}

TEST_F(Idx, NamesAFileCutOffAnywhere) {
  for (const char* name : {"plain", "packed.gz"}) {
    const fs::path path = write(name, idx({2, 3}, "abcdef"));
    while (!fs::is_empty(path)) {
      fs::resize_file(path, fs::file_size(path) - 1);
      expect_refused(path, "cut off");
    }
  }
}

TEST_F(Idx, NamesACorruptFile) {
  const fs::path path = write("packed.gz", images(2));
  constexpr int checksum_offset = -8;
  std::fstream(path, std::ios::in | std::ios::out | std::ios::binary).seekp(checksum_offset, std::ios::end) << "oops";
  expect_refused(path, "corrupt");
}

TEST_F(Idx, RefusesOtherFormats) {
  expect_refused(write("page", "<!DOCTYPE html>"), "not an IDX file");
  expect_refused(write("floats", {0, 0, 0x0d, 1, 0, 0, 0, 1, 0, 0, 0, 0}), "not an IDX file of unsigned bytes");
  expect_refused(write("deep", idx(std::vector<std::uint32_t>(9, 1), "x")), "not an IDX file");
}

TEST_F(Idx, RefusesAShapeThatDoesNotFitTheData) {
  expect_refused(write("long", idx({2}, "abc")), "too long: the shape [2] takes 2 bytes, but there are 3");
  expect_refused(write("huge", idx({UINT32_MAX, UINT32_MAX, UINT32_MAX}, "abc")), "cut off");
  expect_refused(write("empty", idx({0, 28, 28}, "")), "no elements");
}

class FashionMnistFolder : public InTemporaryFolder {
 protected:
  void SetUp() override {
    InTemporaryFolder::SetUp();
    write("train-images-idx3-ubyte.gz", images(3));
    write("train-labels-idx1-ubyte.gz", idx({3}, {9, 0, 4}));
    write("t10k-images-idx3-ubyte", images(2));
    write("t10k-labels-idx1-ubyte", idx({2}, {1, 2}));
  }

  void expect_refused(const fs::path& path, const std::string& problem) const {
    EXPECT_THAT([&] { FashionMnist::load(folder); }, refuses(path, problem));
  }
};

TEST_F(FashionMnistFolder, LoadsBothSplits) {
  const auto [train, test] = FashionMnist::load(folder);
  EXPECT_EQ(train.images.shape(), (kiln::Shape{3, 28, 28}));
  EXPECT_EQ(test.images.shape(), (kiln::Shape{2, 28, 28}));
  EXPECT_THAT(train.labels.to_vector<int>(), ElementsAre(9, 0, 4));
  EXPECT_THAT(test.labels.to_vector<int>(), ElementsAre(1, 2));
}

TEST_F(FashionMnistFolder, NamesAMissingFile) {
  fs::remove(folder / "t10k-labels-idx1-ubyte");
  expect_refused(folder / "t10k-labels-idx1-ubyte.gz", "No such file");
}

TEST_F(FashionMnistFolder, NamesImagesOfAnotherShape) {
  expect_refused(write("t10k-images-idx3-ubyte", images(2, 32)), "28 x 28 pixels, but the shape is [2, 32, 32]");
  expect_refused(write("t10k-images-idx3-ubyte", idx({2}, {1, 2})), "but the shape is [2]");
}

TEST_F(FashionMnistFolder, NamesLabelsThatDoNotFit) {
  expect_refused(write("t10k-labels-idx1-ubyte", idx({3}, {1, 2, 3})), "one label for each of the 2 images");
  expect_refused(write("t10k-labels-idx1-ubyte", idx({2}, {1, 10})), "the label 10 is not one of the 10 classes");
}

}  // namespace
}  // namespace datasets
