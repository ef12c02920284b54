// Files as the platform gives them to the layers above.
#include "platform/file.h"

#include <gtest/gtest.h>

#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include "io/scratch_files.h"

namespace kiln::test {
namespace {

using detail::File;
using detail::FileStatus;

class PlatformFile : public ScratchFiles {
 protected:
  std::error_code error;
};

TEST_F(PlatformFile, ReadsStopShortOnlyAtTheEnd) {
  const File file = File::open_to_read(file_of("abcdef"), error);
  std::string text(4, '.');
  EXPECT_EQ(file.read_at(1, std::as_writable_bytes(std::span(text)), error), 4U);
  EXPECT_EQ(text, "bcde");
  EXPECT_EQ(file.read_at(4, std::as_writable_bytes(std::span(text)), error), 2U);
  EXPECT_EQ(text, "efde");
  EXPECT_FALSE(error);
}

TEST_F(PlatformFile, WritingKeepsTheOtherBytes) {
  const std::string name = file_of("abcdef");
  const File file = File::open_to_write(name, error);
  file.write_at(2, std::as_bytes(std::span(std::string_view("XY"))), error);
  EXPECT_FALSE(error);
  EXPECT_TRUE(file.resize(5));
  EXPECT_EQ(bytes_in(name), "abXYe");
}

TEST_F(PlatformFile, AFailureGivesItsCauseAndASuccessClearsIt) {
  EXPECT_FALSE(File::open_to_read(path("absent"), error).is_open());
  EXPECT_EQ(error, std::errc::no_such_file_or_directory);
  const File file = File::open_to_read(file_of("abc"), error);
  EXPECT_FALSE(error);
  file.write_at(0, std::as_bytes(std::span(std::string_view("X"))), error);
  EXPECT_TRUE(error);
}

TEST_F(PlatformFile, AStatusTellsFilesApart) {
  const auto status_of = [&](const std::string& name) { return File::open_to_read(name, error).status(error); };
  const FileStatus first = status_of(file_of("abc", "first"));
  EXPECT_TRUE(first.type == FileStatus::Type::regular && first.size == 3);
  EXPECT_TRUE(first.is_same_file(status_of(path("first"))));
  EXPECT_FALSE(first.is_same_file(status_of(file_of("abc", "second"))));
  EXPECT_EQ(status_of(folder).type, FileStatus::Type::directory);
}

TEST_F(PlatformFile, ALockLastsUntilTheFileIsClosed) {
  File first = File::open_to_write(path("locked"), error);
  const File second = File::open_to_write(path("locked"), error);
  const File::Lock lock = first.try_lock();
  if (lock == File::Lock::unsupported) GTEST_SKIP() << "the file system has no locks";
  EXPECT_EQ(lock, File::Lock::acquired);
  EXPECT_EQ(second.try_lock(), File::Lock::held_by_another);
  first = File();
  EXPECT_EQ(second.try_lock(), File::Lock::acquired);
}

}  // namespace
}  // namespace kiln::test
