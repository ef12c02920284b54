// Zip archives in memory, for tests that give them odd members or damage them.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <vector>

#include "io/load.h"
#include "io/tensor_file.h"
#include "io/zip/archive.h"
#include "kiln/error.h"

namespace kiln::test {

/// What `write` puts in a sink.
template <class Write>
std::string sunk_bytes(const Write& write) {
  const std::string path = testing::TempDir() + "kiln_sunk_" + std::to_string(getpid());
  detail::io::Sink sink(path);
  write(sink);
  sink.commit();
  const detail::io::Source source = detail::io::Source::open(path, {.map = false});
  std::filesystem::remove(path);
  return std::string(detail::io::as_text(source.bytes()));
}

inline std::string zip_bytes(const std::vector<detail::io::NewZipMember>& members, bool compress = false) {
  return sunk_bytes([&](detail::io::Sink& sink) { write_zip(sink, members, compress); });
}

/// `bytes`, given to one format's reader.
inline TensorFile opened_with(detail::io::Contents (*read)(const detail::io::Source&), std::string_view bytes) {
  return opened("memory", read(detail::io::Source::copy_of(detail::io::bytes_of(bytes))));
}

/// The bytes of `number`, least significant first.
template <class T>
std::string little_endian_bytes(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof(T)};
}

}  // namespace kiln::test
