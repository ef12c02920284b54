// Reading the fields of protobuf messages from a file. protozero's own reader needs a whole message in memory, and a
// model's holds all its weights. So this one steps over each field, and reads the contents only of those it is asked
// for.
#pragma once

#include <cstdint>
#include <protozero/types.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/common/source.h"
#include "onnx/format/limits.h"

namespace kiln::onnx {

struct ByteRange {
  std::uint64_t size() const { return end - begin; }

  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

/// A range of a file that is being read from front to back, through a small buffer.
class FieldStream {
 public:
  FieldStream(const detail::io::Source& file, ByteRange range);

  const detail::io::Source& file() const { return file_; }
  ByteRange range() const { return range_; }
  DescriptionLimit& limit() { return limit_; }

  /// Reads the varint at the start of `within`, and moves that start past it.
  std::uint64_t varint(ByteRange& within);
  void read(std::uint64_t position, std::span<std::byte> destination);

 private:
  /// The bytes are valid until the next call.
  const char* buffered(std::uint64_t position, std::uint64_t count);

  detail::io::Source file_;
  ByteRange range_;
  DescriptionLimit limit_;
  std::string buffer_;
  std::uint64_t buffer_position_ = 0;
};

/// A position among the fields of one message. What the getters allocate is added to the stream's limit. They throw
/// `FileError` if the field has another wire type.
class Message {
 public:
  explicit Message(FieldStream& stream) : Message(stream, stream.range()) {}

  /// Moves to the next field, if there is one.
  bool next();
  std::uint32_t tag() const { return tag_; }
  /// The fields that `next` has not reached yet.
  ByteRange rest() const { return rest_; }

  std::int64_t integer() const;
  float number() const;
  std::string text() const;
  Message message() const;
  /// Where a string of bytes is in the file.
  ByteRange bytes() const;

  // A repeated number may be packed or not, whatever the schema says.

  void append_to(std::vector<std::int64_t>& values) const;
  void append_to(std::vector<float>& values) const;
  /// Where the numbers are, which each have `width` bytes.
  ByteRange fixed_numbers(std::uint64_t width) const;
  /// Where the varints are.
  ByteRange varints() const;

 private:
  using Wire = protozero::pbf_wire_type;

  Message(FieldStream& stream, ByteRange range) : stream_(&stream), rest_(range) {}

  ByteRange contents(Wire wire) const;

  FieldStream* stream_;
  ByteRange rest_;
  std::uint32_t tag_ = 0;
  Wire wire_ = Wire::unknown;
  ByteRange contents_;
};

/// The key and the value of a `StringStringEntryProto`.
std::pair<std::string, std::string> read_string_pair(Message message);

}  // namespace kiln::onnx
