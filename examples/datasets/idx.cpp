#include "datasets/idx.h"

#include <fmt/core.h>
#include <kiln/error.h>
#include <kiln/native.h>
#include <zlib.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <system_error>
#include <vector>

namespace datasets {
namespace {

// A file is a series of big-endian 32-bit words and then the elements. The first word holds the element type and, in
// its last byte, the rank; one word follows for the size of each axis.
constexpr std::size_t word_size = 4;
constexpr std::uint32_t unsigned_byte_type = 0x08;

[[noreturn]] void fail(const std::filesystem::path& path, std::string_view problem) {
  throw kiln::FileError(fmt::format("{}: {}", path.string(), problem));
}

// zlib passes a file that is not gzipped through unchanged.
std::vector<std::uint8_t> read_decompressed(const std::filesystem::path& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) fail(path, std::generic_category().message(errno));

  std::vector<std::uint8_t> bytes;
  std::array<std::uint8_t, 1 << 16> chunk{};
  for (int count = 0; (count = gzread(file.get(), chunk.data(), chunk.size())) > 0;) {
    bytes.insert(bytes.end(), chunk.begin(), chunk.begin() + count);
  }

  int status = Z_OK;
  gzerror(file.get(), &status);
  if (status == Z_ERRNO) fail(path, std::generic_category().message(errno));
  if (status == Z_BUF_ERROR) fail(path, "cut off in the middle of the compressed data");
  if (status != Z_OK) fail(path, "the compressed data is corrupt");
  return bytes;
}

}  // namespace

kiln::Tensor<kiln::dynamic, kiln::Int> read_idx(const std::filesystem::path& path) {
  const std::vector<std::uint8_t> bytes = read_decompressed(path);
  std::span<const std::uint8_t> rest = bytes;
  const auto next_word = [&] {
    if (rest.size() < word_size) fail(path, "cut off in the header");
    std::uint32_t word = 0;
    for (const std::uint8_t byte : rest.first(word_size)) word = word << 8 | byte;
    rest = rest.subspan(word_size);
    return word;
  };

  const std::uint32_t magic = next_word();
  const int rank = static_cast<int>(magic & 0xff);
  if (magic >> 8 != unsigned_byte_type || rank > kiln::max_rank) fail(path, "not an IDX file of unsigned bytes");

  kiln::Shape shape;
  double expected = 1;  // No header can overflow a double.
  for (int axis = 0; axis < rank; ++axis) {
    shape.push_back(next_word());
    expected *= static_cast<double>(shape.back());
  }
  if (expected == 0) fail(path, fmt::format("the shape {} has no elements", to_string(shape)));

  if (const auto found = static_cast<double>(rest.size()); found != expected) {
    fail(path, fmt::format("{}: the shape {} takes {:.0f} bytes, but there are {}",
                           found < expected ? "cut off" : "too long", to_string(shape), expected, rest.size()));
  }
  return kiln::from_span(rest, shape);
}

}  // namespace datasets
