#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <complex>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include "command_line.h"
#include "kiln/creation.h"
#include "kiln/files.h"
#include "kiln/native.h"

namespace kiln::command {

inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
inline constexpr double infinite = std::numeric_limits<double>::infinity();
inline constexpr std::uint64_t largest_u64 = std::numeric_limits<std::uint64_t>::max();

using Pair = std::complex<double>;

struct Outcome {
  int status;
  std::string out;
  std::string err;

  friend bool operator==(const Outcome&, const Outcome&) = default;
  friend std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
    return stream << "status " << outcome.status << "\nout:\n" << outcome.out << "err:\n" << outcome.err;
  }
};

/// Runs each test in an empty folder.
class Command : public testing::Test {
 protected:
  Command() {
    std::filesystem::create_directory(folder_);
    std::filesystem::current_path(folder_);
  }
  ~Command() override {
    std::filesystem::current_path(previous_);
    std::filesystem::remove_all(folder_);
  }

  static Outcome kiln(const std::vector<std::string>& arguments, std::size_t terminal_columns = 0) {
    std::ostringstream out;
    std::ostringstream err;
    const int status = run(arguments, {out, err, terminal_columns});
    return {status, out.str(), err.str()};
  }

  static void expect_failure(const std::vector<std::string>& arguments, int status, const std::string& message) {
    const Outcome outcome = kiln(arguments);
    EXPECT_TRUE(outcome.status == status && outcome.err.find(message) != std::string::npos) << outcome;
  }

  template <class T>
  static AnyTensor of(const std::vector<T>& values) {
    return to_tensor(values);
  }

  /// "odd.safetensors", in which Kiln can load "plain" but not "tiny".
  static void save_unsupported() {
    const std::string header = R"({"plain":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},)"
                               R"("tiny":{"dtype":"F4","shape":[4],"data_offsets":[1,3]}})";
    std::ofstream("odd.safetensors") << static_cast<char>(header.size()) << std::string(7, '\0') << header << "abc";
  }

 private:
  std::filesystem::path previous_ = std::filesystem::current_path();
  std::filesystem::path folder_ = std::filesystem::temp_directory_path() / ("kiln-command-" + std::to_string(getpid()));
};

}  // namespace kiln::command
