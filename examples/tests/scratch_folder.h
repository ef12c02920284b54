// A temporary folder for the files of one test.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <kiln/error.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

class ScratchFolder : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::string path(const std::string& name) const { return folder + "/" + name; }
  std::string write(const std::string& name, const std::string& bytes) const {
    std::ofstream(path(name), std::ios::binary) << bytes;
    return path(name);
  }

  template <class Error = kiln::FileError>
  static auto fails_with(const std::string& problem) {
    return testing::ThrowsMessage<Error>(testing::HasSubstr(problem));
  }

  std::string folder = testing::TempDir() + "kiln-examples-XXXXXX";
};
