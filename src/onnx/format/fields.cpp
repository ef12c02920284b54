#include "onnx/format/fields.h"

#include <cstring>
#include <protozero/varint.hpp>

namespace kiln::onnx {
namespace {

/// The buffer is filled again after each large tensor, so it is small enough that little is read twice.
constexpr std::uint64_t field_buffer_bytes = 16 << 10;

/// About what a node, an attribute or the description of a tensor takes, without its strings and lists.
constexpr std::uint64_t bytes_per_message = 256;

[[noreturn]] void fail_damaged_at(const FieldStream& stream, std::uint64_t position, std::string_view cause) {
  detail::io::fail_load(stream.file().path(), "it is damaged at byte {}: {}", position, cause);
}

}  // namespace

FieldStream::FieldStream(const detail::io::Source& file, ByteRange range)
    : file_(file), range_(range), limit_(file.path(), file.size(), "its graph") {}

const char* FieldStream::buffered(std::uint64_t position, std::uint64_t count) {
  if (position < buffer_position_ || position + count > buffer_position_ + buffer_.size()) {
    buffer_position_ = position;
    buffer_.resize(std::min(field_buffer_bytes, range_.end - position));
    file_.read(position, std::as_writable_bytes(std::span(buffer_)));
  }
  return buffer_.data() + (position - buffer_position_);
}

std::uint64_t FieldStream::varint(ByteRange& within) {
  const std::uint64_t count = std::min<std::uint64_t>(within.size(), protozero::max_varint_length);
  const char* const first = buffered(within.begin, count);
  const char* next = first;
  try {
    const std::uint64_t value = protozero::decode_varint(&next, first + count);
    within.begin += static_cast<std::uint64_t>(next - first);
    return value;
  } catch (const protozero::exception&) {
    if (within.begin + count == file_.size()) detail::io::fail_load(file_.path(), "the file is cut off in a number");
    fail_damaged_at(*this, within.begin, "a number has no end");
  }
}

void FieldStream::read(std::uint64_t position, std::span<std::byte> destination) {
  if (destination.size() > field_buffer_bytes) return file_.read(position, destination);
  if (!destination.empty()) std::memcpy(destination.data(), buffered(position, destination.size()), destination.size());
}

bool Message::next() {
  if (rest_.size() == 0) return false;
  const std::uint64_t start = rest_.begin;
  const std::uint64_t key = stream_->varint(rest_);
  if (key >> 3 == 0 || key >> 32 != 0) fail_damaged_at(*stream_, start, "a field has no valid number");
  tag_ = static_cast<std::uint32_t>(key >> 3);
  wire_ = static_cast<Wire>(key & 7);

  std::uint64_t size = 0;
  if (wire_ == Wire::varint) {
    ByteRange after = rest_;
    stream_->varint(after);
    size = after.begin - rest_.begin;
  } else if (wire_ == Wire::length_delimited) {
    size = stream_->varint(rest_);
  } else if (wire_ == Wire::fixed32 || wire_ == Wire::fixed64) {
    size = wire_ == Wire::fixed32 ? 4 : 8;
  } else {
    fail_damaged_at(*stream_, start, "a field has no valid wire type");
  }
  if (size > rest_.size()) {
    if (rest_.end != stream_->file().size()) fail_damaged_at(*stream_, start, "a field is longer than its message");
    detail::io::fail_load(stream_->file().path(), "the file is cut off: a field needs {} bytes where {} are left", size,
                          rest_.size());
  }
  contents_ = {rest_.begin, rest_.begin + size};
  rest_.begin += size;
  return true;
}

ByteRange Message::contents(Wire wire) const {
  if (wire_ != wire) fail_damaged_at(*stream_, contents_.begin, "a field has the wrong wire type");
  return contents_;
}

std::int64_t Message::integer() const {
  ByteRange range = contents(Wire::varint);
  return static_cast<std::int64_t>(stream_->varint(range));
}

float Message::number() const {
  float value = 0;
  stream_->read(contents(Wire::fixed32).begin, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

ByteRange Message::bytes() const { return contents(Wire::length_delimited); }

std::string Message::text() const {
  const ByteRange range = bytes();
  stream_->limit().add(sizeof(std::string) + range.size());
  std::string value(range.size(), '\0');
  stream_->read(range.begin, std::as_writable_bytes(std::span(value)));
  return value;
}

Message Message::message() const {
  stream_->limit().add(bytes_per_message);
  return {*stream_, bytes()};
}

ByteRange Message::varints() const { return wire_ == Wire::varint ? contents_ : bytes(); }

ByteRange Message::fixed_numbers(std::uint64_t width) const {
  const ByteRange range = wire_ == (width == 4 ? Wire::fixed32 : Wire::fixed64) ? contents_ : bytes();
  if (range.size() % width != 0) fail_damaged_at(*stream_, range.begin, "a list of floats ends within one");
  return range;
}

void Message::append_to(std::vector<std::int64_t>& values) const {
  for (ByteRange range = varints(); range.size() > 0;) {
    stream_->limit().add(sizeof(std::int64_t));
    values.push_back(static_cast<std::int64_t>(stream_->varint(range)));
  }
}

void Message::append_to(std::vector<float>& values) const {
  const ByteRange range = fixed_numbers(sizeof(float));
  stream_->limit().add(range.size());
  const std::size_t count = range.size() / sizeof(float);
  values.resize(values.size() + count);
  stream_->read(range.begin, std::as_writable_bytes(std::span(values).last(count)));
}

std::pair<std::string, std::string> read_string_pair(Message message) {
  std::pair<std::string, std::string> pair;
  while (message.next()) {
    if (message.tag() == 1) pair.first = message.text();
    if (message.tag() == 2) pair.second = message.text();
  }
  return pair;
}

}  // namespace kiln::onnx
