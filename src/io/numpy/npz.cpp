#include "io/numpy/npz.h"

#include "io/common/errors.h"
#include "io/common/utf8.h"
#include "io/numpy/npy.h"
#include "io/zip/archive.h"

namespace kiln::detail::io {
namespace {

constexpr std::string_view npz_suffix = ".npy";

/// The headers of all members together, which opening an archive has to inflate.
constexpr std::uint64_t max_npz_header_bytes = 1 << 28;

/// The arrays of strings that become metadata, all together. Opening an archive has to read them.
constexpr std::uint64_t max_npz_string_bytes = 1 << 26;

/// The format gives a member's name two bytes of length.
constexpr std::size_t max_npz_name_bytes = 0xffff - npz_suffix.size();

bool is_npz_array(const ZipMember& member) { return member.name.ends_with(npz_suffix); }

class NpzReader {
 public:
  explicit NpzReader(std::shared_ptr<const ZipReader> archive) : archive_(std::move(archive)) {}

  Contents run() && {
    const Source& source = archive_->source();
    const std::vector<ZipMember>& members = archive_->members();
    if (!members.empty() && std::ranges::none_of(members, is_npz_array)) {
      fail_load(source.path(), "the zip archive has neither the .npy members of an .npz nor a checkpoint's data.pkl");
    }
    contents_.entries.reserve(members.size());
    for (const ZipMember& member : members) {
      add(member);
      if (header_bytes_ > max_npz_header_bytes) {
        fail_load(source.path(), "the headers of its members are past the limit of {} bytes", max_npz_header_bytes);
      }
    }
    return std::move(contents_);
  }

 private:
  /// Whatever is wrong with a member blocks only that one.
  void add(const ZipMember& member) {
    if (!is_npz_array(member)) {
      contents_.entries.push_back(
          refused_entry({.name = member.name, .has_shape = false, .stored_type = "file", .numeric = false},
                        archive_->source(), "the member is not an .npy array"));
      return;
    }
    const std::string name = member.name.substr(0, member.name.size() - npz_suffix.size());
    try {
      add_array(member, name);
    } catch (const FileError& error) {
      contents_.entries.push_back(damaged_entry(name, error));
    }
  }

  void add_array(const ZipMember& member, const std::string& name) {
    const std::uint64_t offset = npy_data_offset(archive_->read_start(member, npy_preamble_bytes), name);
    header_bytes_ += offset;
    const NpyHeader header = parse_npy_header(archive_->read_start(member, offset), name);
    const Source data = member_source(archive_, member).part(offset, member.size - offset, "the elements");
    const std::uint64_t cost = std::max(numpy_strings_cost(header).value_or(~std::uint64_t{0}), member.size);
    if (cost > max_npz_string_bytes - string_bytes_ || contents_.metadata.contains(name)) {
      contents_.entries.push_back(numpy_entry(data, name, header));
      return;
    }
    string_bytes_ += cost;
    std::optional<MetadataValue> strings = numpy_strings(header, data.start(data.size()));
    if (!strings) fail_load(data.path(), "the strings of {} are cut off", in_quotes(name));
    contents_.metadata.emplace(name, std::move(*strings));
  }

  std::shared_ptr<const ZipReader> archive_;
  std::uint64_t header_bytes_ = 0;
  std::uint64_t string_bytes_ = 0;
  Contents contents_ = {FileFormat::npz};
};

void check_npz_name(const std::string& path, const std::string& name) {
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\t' && c != '\n' && c != '\r'; };
  if (!is_utf8(name) || std::ranges::any_of(name, is_control) || name.size() > max_npz_name_bytes) {
    fail_save(path, "tensor {}: a name in an .npz is at most {} bytes of UTF-8 without control characters",
              in_quotes(name), max_npz_name_bytes);
  }
}

}  // namespace

Contents read_npz(const std::shared_ptr<const ZipReader>& archive) { return NpzReader(archive).run(); }

void write_npz(Sink& sink, const LazyTensors& tensors, bool compress) {
  std::vector<NewZipMember> members;
  members.reserve(tensors.size());
  for (const LazyTensor& tensor : tensors) {
    check_npz_name(sink.path(), tensor.name);
    members.push_back({tensor.name + std::string(npz_suffix), npy_header_of(sink.path(), tensor), &tensor});
  }
  write_zip(sink, members, compress);
}

}  // namespace kiln::detail::io
