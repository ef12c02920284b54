// The .npz file, a zip archive of .npy members, and telling it from a checkpoint.
#include "io/checkpoint.h"
#include "io/errors.h"
#include "io/formats.h"
#include "io/npy.h"
#include "io/zip_archive.h"

namespace kiln::detail::io {
namespace {

constexpr std::string_view npz_suffix = ".npy";

/// The headers of all members together, which opening an archive has to inflate.
constexpr std::uint64_t max_npz_header_bytes = 1 << 28;

/// The format gives a member's name two bytes of length.
constexpr std::size_t max_npz_name_bytes = 0xffff - npz_suffix.size();

bool is_npz_array(const ZipMember& member) { return member.name.ends_with(npz_suffix); }

/// Whatever is wrong with a member blocks only that one.
Entry npz_entry(const std::shared_ptr<const ZipReader>& archive, const ZipMember& member, std::uint64_t& header_bytes) {
  const std::string name = member.name.substr(0, member.name.size() - npz_suffix.size());
  try {
    const std::uint64_t offset = npy_data_offset(archive->read_start(member, npy_preamble_bytes), name);
    header_bytes += offset;
    const NpyHeader header = parse_npy_header(archive->read_start(member, offset), name);
    return numpy_entry(archive->source(), name, header, member.size - offset, [archive, &member, offset] {
      return archive->read(member).part(offset, member.size - offset, "the elements");
    });
  } catch (const FileError& error) {
    return {{.name = name, .has_shape = false, .stored_type = "damaged", .damaged = true},
            [error]() -> AnyTensor { throw FileError(error); }};
  }
}

Contents npz_contents(const std::shared_ptr<const ZipReader>& archive) {
  const Source& source = archive->source();
  const std::vector<ZipMember>& members = archive->members();
  if (!members.empty() && std::ranges::none_of(members, is_npz_array)) {
    fail_load(source.path(), "the zip archive has neither the .npy members of an .npz nor a checkpoint's data.pkl");
  }
  Contents contents = {FileFormat::npz};
  contents.entries.reserve(members.size());
  std::uint64_t header_bytes = 0;
  for (const ZipMember& member : members) {
    contents.entries.push_back(is_npz_array(member)
                                   ? npz_entry(archive, member, header_bytes)
                                   : refused_entry({.name = member.name, .has_shape = false, .stored_type = "file"},
                                                   source, "the member is not an .npy array"));
    if (header_bytes > max_npz_header_bytes) {
      fail_load(source.path(), "the headers of its members are past the limit of {} bytes", max_npz_header_bytes);
    }
  }
  return contents;
}

void check_npz_name(const std::string& path, const std::string& name) {
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\t' && c != '\n' && c != '\r'; };
  if (!is_utf8(name) || std::ranges::any_of(name, is_control) || name.size() > max_npz_name_bytes) {
    fail_save(path, "tensor {}: a name in an .npz is at most {} bytes of UTF-8 without control characters",
              in_quotes(name), max_npz_name_bytes);
  }
}

}  // namespace

Contents read_zip(const Source& source) {
  const auto archive = std::make_shared<const ZipReader>(source);
  return holds_checkpoint(*archive) ? checkpoint_contents(archive) : npz_contents(archive);
}

void write_npz(Sink& sink, const NamedTensors& tensors, bool compress) {
  std::vector<NewZipMember> members;
  members.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    check_npz_name(sink.path(), name);
    members.push_back({name + std::string(npz_suffix), npy_header_of(sink.path(), name, tensor), tensor});
  }
  write_zip(sink, members, compress);
}

}  // namespace kiln::detail::io
