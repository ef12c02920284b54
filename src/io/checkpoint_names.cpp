// From a checkpoint's nested containers to tensors and metadata under dotted names.
#include <set>

#include "io/checkpoint.h"
#include "io/errors.h"
#include "io/formats.h"
#include "io/limits.h"
#include "io/python_values.h"

namespace kiln::detail::io {
namespace {

/// A pickle can hold one container in many places, so that a short one spells out to any length. This is the most that
/// the names and values of one of `length` bytes may come to.
constexpr std::uint64_t max_flattened_bytes(std::uint64_t length) {
  return std::min<std::uint64_t>((16 << 20) + 256 * length, 1 << 29);
}

/// What each object counts for beside its text.
constexpr std::uint64_t flattened_object_bytes = 32;

class CheckpointFlattener {
 public:
  CheckpointFlattener(const Source& source, const TorchStorages& storages, std::uint64_t limit)
      : source_(source), storages_(storages), limit_(limit) {}

  Contents run(const pickle::Object& root) && {
    visit(root, npy_tensor_name);
    return std::move(contents_);
  }

 private:
  void visit(const pickle::Object& object, const std::string& name) {
    spend(name.size());
    if (object.type == pickle::Type::none) return;
    if (auto entry = torch_entry(source_, storages_, name, object)) return add_tensor(std::move(*entry));
    if (auto value = scalar(object)) return add_value(name, std::move(*value));
    if (const auto items = python_mapping(object)) return visit_mapping(object, *items, name);
    if (const auto items = python_sequence(object)) return visit_sequence(object, *items, name);
    if (const auto bytes = python_bytes(object)) {
      spend(bytes->size());
      return add_value(name, std::vector<std::uint8_t>(bytes->begin(), bytes->end()));
    }
    if (const auto array = numpy_array(object)) {
      spend(array->elements.size());
      const Source data = Source::copy_of(bytes_of(array->elements), source_.path());
      return add_tensor(numpy_entry(source_, name, array->header, data.size(), [data] { return Source(data); }));
    }
    fail_load(source_.path(), "{} is neither a tensor nor a plain value, but {}", in_quotes(name),
              object.type == pickle::Type::call ? "made by " + in_quotes(object.text) : "too long an integer");
  }

  void visit_mapping(const pickle::Object& mapping, PythonItems items, const std::string& name) {
    const std::string prefix = enter(mapping, name);
    for (std::size_t i = 0; i < items.size(); i += 2) visit(*items[i + 1], prefix + key_text(*items[i], name));
    open_.pop_back();
  }

  void visit_sequence(const pickle::Object& sequence, PythonItems items, const std::string& name) {
    if (auto array = uniform_array(items)) return add_value(name, std::move(*array));
    const std::string prefix = enter(sequence, name);
    for (std::size_t i = 0; i < items.size(); ++i) visit(*items[i], prefix + std::to_string(i));
    open_.pop_back();
  }

  /// Gives what the names of the container's items start with.
  std::string enter(const pickle::Object& container, const std::string& name) {
    if (std::ranges::count(open_, &container) != 0) fail_load(source_.path(), "{} contains itself", in_quotes(name));
    if (std::ssize(open_) == max_nesting) {
      fail_load(source_.path(), "its containers are nested deeper than the limit of {}", max_nesting);
    }
    open_.push_back(&container);
    return open_.size() == 1 ? "" : name + '.';
  }

  /// A key that is a tuple has commas between its parts.
  std::string key_text(const pickle::Object& key, const std::string& name) {
    const pickle::Object* const whole[] = {&key};
    std::string text;
    std::string_view separator;
    for (const pickle::Object* part : key.is_tuple(0) ? PythonItems(key.items) : PythonItems(whole)) {
      const std::optional<MetadataValue> value = scalar(*part);
      if (!value && part->type != pickle::Type::none) {
        fail_load(source_.path(), "a key of {} is neither text nor a number",
                  open_.size() == 1 ? "the outermost dictionary" : in_quotes(name));
      }
      text.append(std::exchange(separator, ",")).append(value ? to_string(*value) : "None");
    }
    return text;
  }

  std::optional<MetadataValue> scalar(const pickle::Object& object) {
    // Finding an integer's digits takes quadratic time.
    spend(object.text.size() * (object.type == pickle::Type::wide_integer ? object.text.size() : 1));
    return python_scalar(object);
  }

  std::optional<MetadataValue> uniform_array(PythonItems items) {
    const std::optional<MetadataValue> first = items.empty() ? std::nullopt : scalar(*items[0]);
    if (!first) return std::nullopt;
    switch (first->type()) {
      case MetadataType::boolean:
        return array_of<bool>(items, first->type());
      case MetadataType::i64:
        return array_of<std::int64_t>(items, first->type());
      case MetadataType::u64:
        return array_of<std::uint64_t>(items, first->type());
      case MetadataType::f64:
        return array_of<double>(items, first->type());
      default:
        return array_of<std::string>(items, first->type());
    }
  }

  template <class T>
  std::optional<MetadataValue> array_of(PythonItems items, MetadataType type) {
    std::vector<T> values;
    for (const pickle::Object* item : items) {
      const std::optional<MetadataValue> value = scalar(*item);
      if (!value || value->type() != type) return std::nullopt;
      values.push_back(value->as<T>());
    }
    return MetadataValue(std::move(values));
  }

  void add_tensor(Entry entry) {
    if (contents_.entries.size() == max_tensors) {
      fail_load(source_.path(), "it has more than the limit of {} tensors", max_tensors);
    }
    if (!tensor_names_.insert(entry.info.name).second) collision(entry.info.name);
    contents_.entries.push_back(std::move(entry));
  }

  void add_value(const std::string& name, MetadataValue value) {
    if (contents_.metadata.size() == max_metadata_entries) {
      fail_load(source_.path(), "it has more than the limit of {} values", max_metadata_entries);
    }
    if (!contents_.metadata.emplace(name, std::move(value)).second) collision(name);
  }

  [[noreturn]] void collision(const std::string& name) const {
    fail_load(source_.path(), "two of its items both get the name {}; change one of their keys", in_quotes(name));
  }

  void spend(std::uint64_t bytes) {
    spent_ += flattened_object_bytes + bytes;
    if (spent_ > limit_)
      fail_load(source_.path(), "its names and values come to more than the limit of {} bytes", limit_);
  }

  const Source& source_;
  const TorchStorages& storages_;
  std::uint64_t limit_;
  std::uint64_t spent_ = 0;
  /// The containers that lead to the object at hand.
  std::vector<const pickle::Object*> open_;
  std::set<std::string> tensor_names_;
  Contents contents_ = {FileFormat::pytorch};
};

}  // namespace

Contents flattened(const Source& source, const pickle::Pickle& pickle, const TorchStorages& storages) {
  return CheckpointFlattener(source, storages, max_flattened_bytes(pickle.length())).run(pickle.root());
}

}  // namespace kiln::detail::io
