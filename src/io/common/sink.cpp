#include "io/common/sink.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "core/quantization/scheme.h"
#include "core/tensor/view.h"
#include "io/common/errors.h"
#include "ops/element_stream.h"

namespace kiln::detail::io {
namespace {

/// Runs `action`, and puts the path into any `FileError` that it throws.
template <class Action>
auto naming_path(const std::string& path, const Action& action) try {
  return action();
} catch (const FileError& error) {
  fail_save(path, "{}", escaped(error.what()));
}

}  // namespace

std::int64_t bytes_to_save(const LazyTensor& tensor) {
  if (!tensor.scheme) return bytes_for(tensor.shape, tensor.dtype);
  return SchemeFormat::of(*tensor.scheme).bytes_for(count_of(tensor.shape));
}

Sink::Sink(std::string path) : path_(std::move(path)), file_(naming_path(path_, [&] { return AtomicFile(path_); })) {}

void Sink::write(Bytes bytes) {
  naming_path(path_, [&] { file_.write(bytes); });
}

void Sink::write_elements(const AnyTensor& x) {
  ElementStream stream(x);
  for (Bytes piece = stream.next(); !piece.empty(); piece = stream.next()) write(piece);
}

void Sink::write_zeros(std::uint64_t count) {
  static constexpr std::array<std::byte, 4096> zeros = {};
  while (count > 0) {
    const Bytes some = Bytes(zeros).first(std::min<std::uint64_t>(count, zeros.size()));
    write(some);
    count -= some.size();
  }
}

std::uint64_t Sink::position() const {
  return naming_path(path_, [&] { return file_.position(); });
}

void Sink::seek(std::int64_t offset, int whence) {
  naming_path(path_, [&] { file_.seek(offset, whence); });
}

void Sink::commit() {
  naming_path(path_, [&] { file_.commit(); });
}

}  // namespace kiln::detail::io
