#include "io/pytorch/checkpoint_names.h"

#include <set>

#include "io/common/errors.h"
#include "io/common/limits.h"
#include "io/numpy/npy.h"
#include "io/pytorch/checkpoint_tensors.h"
#include "io/pytorch/python_objects.h"
#include "io/pytorch/python_values.h"

namespace kiln::detail::io {
namespace {

/// A pickle can hold one container in many places, so that a short one spells out to any length. This is the most that
/// the names and values of one of `length` bytes may come to.
constexpr std::uint64_t max_flattened_bytes(std::uint64_t length) {
  return std::min<std::uint64_t>((16 << 20) + 256 * length, 1 << 29);
}

/// What each object counts for beside its text.
constexpr std::uint64_t flattened_object_bytes = 32;

/// Adds "#2", "#3" and so on to each name that an earlier item has. The results clash with no name that was given.
template <class Item, class Name>
void make_names_distinct(std::vector<Item>& items, const Name& name_of) {
  std::map<std::string, int> uses;
  for (Item& item : items) uses.emplace(name_of(item), 0);
  for (Item& item : items) {
    std::string& name = name_of(item);
    int& count = uses.at(name);
    if (++count == 1) continue;
    while (uses.contains(fmt::format("{}#{}", name, count))) ++count;
    name += fmt::format("#{}", count);
  }
}

/// Whether an object that several others refer to is listed under each, or once in each item of the outermost
/// container.
enum class SharedObjects : std::uint8_t { repeated, listed_once };

/// The `path` of an object has a dot before each of the keys that lead to it, and so is empty for the root.
class CheckpointFlattener {
 public:
  CheckpointFlattener(const Source& source, const TorchStorages& storages, std::uint64_t limit, SharedObjects shared)
      : source_(source), storages_(storages), limit_(limit), shared_(shared) {}

  Contents run(const pickle::Object& root) && {
    visit(root, "");
    // A file that has nothing but failures is better refused at once, with the first of them.
    const auto is_failure = [](const Entry& entry) { return entry.info.damaged || !entry.info.numeric; };
    if (!entries_.empty() && values_.empty() && std::ranges::all_of(entries_, is_failure)) entries_.front().make();

    make_names_distinct(entries_, [](Entry& entry) -> std::string& { return entry.info.name; });
    make_names_distinct(values_, [](auto& value) -> std::string& { return value.first; });
    return {FileFormat::pytorch, std::move(entries_),
            Metadata(std::make_move_iterator(values_.begin()), std::make_move_iterator(values_.end()))};
  }

 private:
  static std::string name_at(const std::string& path) { return path.empty() ? npy_tensor_name : path.substr(1); }

  // The functions that are kept out of line would otherwise add their locals to each level of the recursion, whose
  // deepest must fit a small stack.

  [[gnu::noinline]] static std::string path_below(const std::string& path, std::string_view key) {
    return fmt::format("{}.{}", path, key);
  }

  [[gnu::noinline]] void visit(const pickle::Object& object, const std::string& path) {
    spend(path.size());
    if (object.type == pickle::Type::none || add_leaf(object, path)) return;
    // What a reference to an enclosing object leads to has its names already.
    if (std::ranges::count(open_, &object) != 0) return;
    if (std::ssize(open_) == max_nesting) return add_too_deep(path);
    if (shared_ == SharedObjects::listed_once && is_listed_already(object)) return;
    const std::size_t first_value = values_.size();
    open_.push_back(&object);
    if (const auto pairs = python_mapping(object)) {
      visit_pairs(*pairs, path);
    } else if (const auto items = python_sequence(object)) {
      visit_sequence(*items, path);
    } else if (object.type == pickle::Type::call && !values_only_) {
      visit_instance(object, path);
    }
    open_.pop_back();
    if (values_.size() > max_metadata_entries) leave_out_values(first_value, path);
  }

  /// A module is always repeated, as it is by `state_dict()`.
  [[gnu::noinline]] bool is_listed_already(const pickle::Object& object) {
    if (open_.size() == 1) {
      listed_.clear();
      least_depth_.clear();
    }
    return !listed_.emplace(&object, values_only_).second && !modules_.contains(&object);
  }

  [[gnu::noinline]] void visit_pairs(PythonItems pairs, const std::string& path) {
    for (std::size_t i = 0; i < pairs.size(); i += 2)
      visit(*pairs[i + 1], path_below(path, key_text(*pairs[i], i / 2)));
  }

  [[gnu::noinline]] void visit_sequence(PythonItems items, const std::string& path) {
    if (add_uniform_array(items, path)) return;
    for (std::size_t i = 0; i < items.size(); ++i) visit(*items[i], path_below(path, std::to_string(i)));
  }

  void visit_instance(const pickle::Object& call, const std::string& path) {
    const auto seen = least_depth_.try_emplace(&call, depth_).first;
    // Instances refer to each other freely, so one is repeated only where it is no deeper among other instances.
    if (depth_ > seen->second && !modules_.contains(&call)) return;
    seen->second = std::min(seen->second, depth_);

    spend(python_instance_size(call) * sizeof(void*));
    const PythonInstance instance = python_instance(call);
    if (const std::optional<TorchModule> module = torch_module(instance)) {
      modules_.insert(&call);
      if (!within_module_) visit_settings(instance, path);
      return visit_module(*module, path);
    }
    ++depth_;
    visit_pairs(instance.item_pairs, path);
    visit_pairs(instance.attribute_pairs, path);
    if (instance.content != nullptr) visit(*instance.content, path);
    const std::string of_arguments = instance.content == nullptr ? path : path_below(path, "args");
    if (instance.arguments.size() == 1) visit(*instance.arguments[0], of_arguments);
    if (instance.arguments.size() > 1) visit_sequence(instance.arguments, of_arguments);
    --depth_;
  }

  /// As `state_dict()`: the parameters, the persistent buffers, and then the submodules.
  [[gnu::noinline]] void visit_module(const TorchModule& module, const std::string& path) {
    std::set<std::string_view> transient;
    for (const pickle::Object* name : module.transient_buffers) {
      spend(name->text.size());
      transient.insert(name->text);
    }
    const bool was_within = std::exchange(within_module_, true);
    for (const pickle::Object* dictionary : {module.parameters, module.buffers, module.modules}) {
      const auto pairs = python_mapping(*dictionary).value_or(std::vector<const pickle::Object*>());
      for (std::size_t i = 0; i < pairs.size(); i += 2) {
        const std::string key = key_text(*pairs[i], i / 2);
        if (dictionary != module.buffers || !transient.contains(key)) visit(*pairs[i + 1], path_below(path, key));
      }
    }
    within_module_ = was_within;
  }

  /// The plain values among the public attributes of a whole model, such as the names of its classes.
  void visit_settings(const PythonInstance& model, const std::string& path) {
    values_only_ = true;
    const PythonItems pairs = model.attribute_pairs;
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      if (!pairs[i]->text.starts_with('_')) visit_pairs(pairs.subspan(i, 2), path);
    }
    values_only_ = false;
  }

  /// A key that is a tuple has commas between its parts. One that is no plain value is known by its position.
  [[gnu::noinline]] std::string key_text(const pickle::Object& key, std::size_t position) {
    const pickle::Object* const whole[] = {&key};
    std::string text;
    std::string_view separator;
    for (const pickle::Object* part : key.is_tuple(0) ? PythonItems(key.items) : PythonItems(whole)) {
      const std::optional<MetadataValue> value = scalar(*part);
      const std::optional<std::string> part_text = value ? to_string(*value) : python_bytes(*part);
      if (!part_text && part->type != pickle::Type::none) return std::to_string(position);
      text.append(std::exchange(separator, ",")).append(part_text.value_or("None"));
    }
    return text;
  }

  /// Whether the object is a tensor, an array or a plain value.
  [[gnu::noinline]] bool add_leaf(const pickle::Object& object, const std::string& path) {
    if (is_torch_tensor(object)) {
      add_entry(path, [&](const std::string& name) { return torch_entry(source_, storages_, name, object); });
    } else if (auto value = scalar(object)) {
      add_value(path, std::move(*value));
    } else if (const auto bytes = python_bytes(object)) {
      add_value(path, std::vector<std::uint8_t>(bytes->begin(), bytes->end()));
    } else if (const auto array = python_sequence(object) ? std::nullopt : numpy_array(object)) {
      add_numpy_array(*array, path);
    } else {
      return false;
    }
    return true;
  }

  void add_numpy_array(const PickledArray& array, const std::string& path) {
    if (const auto cost = numpy_strings_cost(array.header); cost && *cost < (limit_ - spent_) / 2) {
      spend(*cost);
      if (auto strings = numpy_strings(array.header, array.elements)) return add_value(path, std::move(*strings));
    }
    add_entry(path, [&](const std::string& name) {
      return numpy_entry(Source::copy_of(bytes_of(array.elements), source_.path()), name, array.header);
    });
  }

  [[gnu::noinline]] void add_too_deep(const std::string& path) {
    add_refused_container(path, fmt::format("it is nested deeper than the limit of {}", max_nesting));
  }

  /// The limit is blamed on the innermost container that has given a good part of the values, such as a vocabulary.
  [[gnu::noinline]] void leave_out_values(std::size_t first, const std::string& path) {
    if (values_.size() - first < max_metadata_entries / 100) return;
    values_.resize(first);
    add_refused_container(path, fmt::format("its values take the file past the limit of {}", max_metadata_entries));
  }

  void add_refused_container(const std::string& path, const std::string& cause) {
    add_entry(path, [&](const std::string& name) {
      return refused_entry({.name = name, .has_shape = false, .stored_type = "container", .numeric = false}, source_,
                           cause);
    });
  }

  /// Whether the items are plain values of one type.
  [[gnu::noinline]] bool add_uniform_array(PythonItems items, const std::string& path) {
    const std::optional<MetadataValue> first = items.empty() ? std::nullopt : scalar(*items[0]);
    if (!first) return false;
    switch (first->type()) {
      case MetadataType::boolean:
        return add_array_of<bool>(items, first->type(), path);
      case MetadataType::i64:
        return add_array_of<std::int64_t>(items, first->type(), path);
      case MetadataType::u64:
        return add_array_of<std::uint64_t>(items, first->type(), path);
      case MetadataType::f64:
        return add_array_of<double>(items, first->type(), path);
      default:
        return add_array_of<std::string>(items, first->type(), path);
    }
  }

  template <class T>
  bool add_array_of(PythonItems items, MetadataType type, const std::string& path) {
    std::vector<T> values;
    for (const pickle::Object* item : items) {
      const std::optional<MetadataValue> value = scalar(*item);
      if (!value || value->type() != type) return false;
      values.push_back(value->as<T>());
    }
    add_value(path, std::move(values));
    return true;
  }

  /// Whatever `describe` finds wrong blocks only this entry.
  template <class Describe>
  void add_entry(const std::string& path, const Describe& describe) {
    if (values_only_) return;
    if (entries_.size() == max_tensors)
      fail_load(source_.path(), "it has more than the limit of {} tensors", max_tensors);
    try {
      entries_.push_back(describe(name_at(path)));
    } catch (const FileError& error) {
      entries_.push_back(damaged_entry(name_at(path), error));
    }
  }

  void add_value(const std::string& path, MetadataValue value) {
    values_.emplace_back(name_at(path), std::move(value));
  }

  std::optional<MetadataValue> scalar(const pickle::Object& object) {
    spend(python_value_cost(object));
    return python_scalar(object);
  }

  void spend(std::uint64_t bytes) {
    spent_ += flattened_object_bytes + bytes;
    if (spent_ > limit_)
      fail_load(source_.path(), "its names and values come to more than the limit of {} bytes", limit_);
  }

  const Source& source_;
  const TorchStorages& storages_;
  std::uint64_t limit_;
  SharedObjects shared_;
  std::uint64_t spent_ = 0;
  /// The containers and objects that lead to the object at hand, and how many of them are of unknown classes.
  std::vector<const pickle::Object*> open_;
  int depth_ = 0;
  /// The least such number at which each instance has been looked into.
  std::map<const pickle::Object*, int> least_depth_;
  std::set<const pickle::Object*> modules_;
  /// For each of these, the flag says whether only its values were listed.
  std::set<std::pair<const pickle::Object*, bool>> listed_;
  bool within_module_ = false;
  /// Whether tensors and instances are being passed over.
  bool values_only_ = false;
  std::vector<Entry> entries_;
  std::vector<std::pair<std::string, MetadataValue>> values_;
};

}  // namespace

Contents flattened(const Source& source, const pickle::Pickle& pickle, const TorchStorages& storages) {
  const std::uint64_t limit = max_flattened_bytes(pickle.length());
  try {
    return CheckpointFlattener(source, storages, limit, SharedObjects::repeated).run(pickle.root());
  } catch (const FileError&) {
    // A graph can have far more paths than objects. Any other cause is met again.
    return CheckpointFlattener(source, storages, limit, SharedObjects::listed_once).run(pickle.root());
  }
}

}  // namespace kiln::detail::io
