// A folder for one test's files, and the bytes of files made by hand.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

#include "kiln/error.h"

namespace kiln::test {

class ScratchFiles : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(::mkdtemp(folder.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::string path(const std::string& name) const { return folder + "/" + name; }

  /// Returns the path.
  std::string file_of(const std::string& bytes, const std::string& name = "file") const {
    std::filesystem::remove(path(name));
    std::ofstream(path(name), std::ios::binary) << bytes;
    return path(name);
  }

  static std::string bytes_in(const std::string& file) {
    std::ifstream stream(file, std::ios::binary);
    return {std::istreambuf_iterator<char>(stream), {}};
  }

  template <class... Numbers>
  static std::string raw(Numbers... numbers) {
    return (std::string(reinterpret_cast<const char*>(&numbers), sizeof(numbers)) + ...);
  }

  static std::string safetensors_bytes(const std::string& header, const std::string& data = "") {
    return raw(std::uint64_t{header.size()}) + header + data;
  }

  std::ptrdiff_t file_count() const { return std::distance(std::filesystem::directory_iterator(folder), {}); }

  std::string folder = std::filesystem::temp_directory_path() / "kiln-test-XXXXXX";
};

}  // namespace kiln::test
