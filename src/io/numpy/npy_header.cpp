// Reading the header of an .npy, which is a Python dictionary as source text.
#include <charconv>
#include <set>

#include "io/common/errors.h"
#include "io/common/limits.h"
#include "io/numpy/npy.h"

namespace kiln::detail::io {
namespace {

class NpyHeaderParser {
 public:
  NpyHeaderParser(const Source& source, std::string_view name, std::string_view text)
      : source_(source), name_(name), rest_(text) {}

  NpyHeader parse() {
    NpyHeader header;
    std::set<std::string_view> keys;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      if (!keys.insert(key).second) damaged(fmt::format("the key {} occurs twice", in_quotes(key)));
      expect(":");
      if (key == "descr") {
        header.descr = descr();
      } else if (key == "fortran_order") {
        header.fortran_order = accept("True");
        if (!header.fortran_order) expect("False");
      } else if (key == "shape") {
        header.sizes = sizes();
      } else {
        damaged(fmt::format("the key {} is unknown", in_quotes(key)));
      }
      if (!at("}")) expect(",");
    }
    if (keys.size() != 3) damaged("it lacks one of descr, fortran_order and shape");
    skip_spaces();
    if (!rest_.empty()) expected("its end");
    return header;
  }

 private:
  [[noreturn]] void damaged(std::string_view cause) const {
    fail_load(source_.path(), "tensor {}: the .npy header is damaged: {}", in_quotes(name_), cause);
  }

  [[noreturn]] void expected(std::string_view what) const {
    damaged(fmt::format("expected {} at {}", what, in_quotes(rest_.substr(0, 16))));
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool at(std::string_view token) {
    skip_spaces();
    return rest_.starts_with(token);
  }

  bool accept(std::string_view token) {
    if (!at(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) expected(in_quotes(token));
  }

  /// Escapes are passed over and left as they are, since only the names of a structure's fields have any.
  std::string_view string() {
    accept("u");
    if (!at("'") && !at("\"")) expected("a string");
    std::size_t end = 1;
    while (end < rest_.size() && rest_[end] != rest_[0]) end += rest_[end] == '\\' ? 2 : 1;
    if (end >= rest_.size()) damaged("a string has no end");
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  /// A string, or the list of a structure's fields.
  std::string_view descr() {
    if (!accept("[")) return string();
    for (std::size_t depth = 1; depth > 0;) {
      if (at("'") || at("\"")) {
        string();
        continue;
      }
      if (rest_.empty()) damaged("a list has no end");
      if (rest_[0] == '[') ++depth;
      if (rest_[0] == ']') --depth;
      rest_.remove_prefix(1);
    }
    return "structured";
  }

  std::vector<std::int64_t> sizes() {
    std::vector<std::int64_t> result;
    expect("(");
    while (!accept(")")) {
      if (result.size() == max_stored_rank) damaged(fmt::format("the shape has more than {} axes", max_stored_rank));
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc{} || size < 0) expected("a size");
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      result.push_back(size);
      accept("L");  // Python 2's long integers
      if (!at(")")) expect(",");
    }
    return result;
  }

  const Source& source_;
  std::string_view name_;
  std::string_view rest_;
};

/// Reads up to the header's text, and gives the length of that.
std::uint64_t npy_header_length(ByteReader& reader, std::string_view name) {
  const std::string& path = reader.source().path();
  const std::string_view what = "the .npy header";
  if (reader.text(npy_magic.size(), what) != npy_magic) {
    fail_load(path, "tensor {}: it does not start as an .npy array does", in_quotes(name));
  }
  const int major = reader.number<std::uint8_t>(what);
  const int minor = reader.number<std::uint8_t>(what);
  if (major < 1 || major > 3 || minor != 0) {
    fail_load(path, "tensor {}: .npy version {}.{} is not one of 1.0, 2.0 and 3.0", in_quotes(name), major, minor);
  }
  const std::uint64_t length = major == 1 ? reader.number<std::uint16_t>(what) : reader.number<std::uint32_t>(what);
  if (length > max_npy_header_bytes) {
    fail_load(path, "tensor {}: an .npy header of {} bytes is past the limit of {}", in_quotes(name), length,
              max_npy_header_bytes);
  }
  return length;
}

}  // namespace

std::uint64_t npy_data_offset(const Source& source, std::string_view name) {
  ByteReader reader(source);
  const std::uint64_t length = npy_header_length(reader, name);
  return reader.position() + length;
}

NpyHeader parse_npy_header(const Source& source, std::string_view name) {
  ByteReader reader(source);
  const std::uint64_t length = npy_header_length(reader, name);
  return NpyHeaderParser(source, name, reader.text(length, "the .npy header")).parse();
}

}  // namespace kiln::detail::io
