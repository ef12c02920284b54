#include "io/common/source.h"

#include "io/common/errors.h"
#include "io/common/input_file.h"

namespace kiln::detail::io {
namespace {

/// How much a `ByteReader` reads ahead.
constexpr std::uint64_t read_ahead_bytes = 64 << 10;

void check_present(const Source& source, std::uint64_t offset, std::uint64_t count, std::string_view what) {
  if (offset <= source.size() && count <= source.size() - offset) return;
  fail_load(source.path(), "the file is cut off in {}, which needs {} bytes where {} are left", what, count,
            source.size() - std::min(offset, source.size()));
}

}  // namespace

Source Source::open(const std::string& path, const LoadOptions& options) {
  const auto file = std::make_shared<InputFile>(path);
  Source source = Source(path).with_medium(file, file->size());
  if (options.map.has_value()) {
    if (!*options.map) return source.in_memory();
    if (std::optional<Memory> pages = file->mapping()) source.memory_ = std::make_shared<Memory>(std::move(*pages));
  }
  file->finish_opening();
  return source;
}

Source Source::copy_of(Bytes bytes, const std::string& path) {
  const auto memory = std::make_shared<const Memory>(allocate_host(std::ssize(bytes)));
  std::ranges::copy(bytes, memory->data());
  return Source(path).with_memory(memory);
}

Source Source::with_memory(std::shared_ptr<const Memory> memory) const {
  Source result = with_medium(nullptr, static_cast<std::uint64_t>(memory->bytes()));
  result.memory_ = std::move(memory);
  return result;
}

Source Source::with_medium(std::shared_ptr<const Medium> medium, std::uint64_t size) const {
  Source result = *this;
  result.medium_ = std::move(medium);
  result.memory_ = nullptr;
  result.offset_ = 0;
  result.size_ = size;
  return result;
}

Source Source::part(std::uint64_t offset, std::uint64_t count, std::string_view what) const {
  check_present(*this, offset, count, what);
  Source result = *this;
  result.offset_ += offset;
  result.size_ = count;
  return result;
}

void Source::read(std::uint64_t offset, std::span<std::byte> destination) const {
  check_present(*this, offset, destination.size(), "a read");
  if (medium_ != nullptr) return medium_->read(offset_ + offset, destination);
  std::ranges::copy(bytes().subspan(offset, destination.size()), destination.begin());
}

std::string Source::start(std::uint64_t most) const {
  std::string text(std::min(most, size_), '\0');
  read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

Memory Source::copied() const {
  Memory memory = allocate_host(static_cast<std::int64_t>(size_));
  read(0, {memory.data(), size_});
  return memory;
}

Source Source::in_memory() const {
  return medium_ == nullptr ? *this : with_memory(std::make_shared<const Memory>(copied()));
}

Bytes ByteReader::bytes(std::uint64_t count, std::string_view what) {
  check_present(source_, position_, count, what);
  if (count > ahead_.size()) {
    const std::uint64_t wanted = std::min(std::max(count, read_ahead_bytes), remaining());
    ahead_ = pieces_.emplace_back(source_.part(position_, wanted, what).in_memory()).bytes();
  }
  position_ += count;
  return std::exchange(ahead_, ahead_.subspan(count)).first(count);
}

}  // namespace kiln::detail::io
