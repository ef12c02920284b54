// Saving and loading the state of a module. Loading first matches the names, then reads and converts every tensor, and
// only then changes the module.
#include "kiln/nn/state_dict.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "core/fail.h"
#include "core/function_ref.h"
#include "fusion/fusion.h"
#include "kiln/quantization.h"
#include "nn/slots.h"
#include "ops/operators.h"

namespace kiln {
namespace detail {
namespace {

/// Loading keeps at most this much beside the tensors that it will replace. What does not fit is read a second time.
constexpr std::int64_t max_staged_bytes = std::int64_t{16} << 20;

/// Ends the name of an [in, out] matrix that a state holds as [out, in].
constexpr std::string_view transposed_suffix = ".T";

/// A tensor of the state, before it is read.
struct StateEntry {
  std::string name;
  Shape shape;
  /// Absent if it cannot be loaded, in which case reading it gives the cause.
  std::optional<DType> dtype;
  bool is_transposed = false;
  bool has_transposed_suffix = false;
};

using ReadEntry = FunctionRef<AnyTensor(std::size_t index)>;

/// Where the whole words `part` next stand in `name`, from `start` on.
std::size_t find_part(std::string_view name, std::string_view part, std::size_t start = 0) {
  for (std::size_t at = name.find(part, start); at != std::string_view::npos; at = name.find(part, at + 1)) {
    const std::size_t end = at + part.size();
    if ((at == 0 || name[at - 1] == '.') && (end == name.size() || name[end] == '.')) return at;
  }
  return std::string_view::npos;
}

bool has_any_part(std::string_view name, const std::vector<std::string>& parts) {
  return std::ranges::any_of(parts, [&](const std::string& part) { return find_part(name, part) != name.npos; });
}

std::string with_part_replaced(std::string_view name, std::string_view part, std::string_view replacement) {
  std::string result;
  const auto add_words = [&](std::string_view words) {
    if (!result.empty() && !words.empty()) result += '.';
    result += words;
  };
  std::size_t start = 0;
  for (std::size_t at = find_part(name, part); at != name.npos; at = find_part(name, part, start)) {
    if (at > start) add_words(name.substr(start, at - 1 - start));
    add_words(replacement);
    start = at + part.size() + 1;
  }
  if (start < name.size()) add_words(name.substr(start));
  return result;
}

void append_list(std::string& message, const char* heading, const std::vector<std::string>& items) {
  if (!items.empty()) message += fmt::format("\n  {} {}:", items.size(), heading);
  for (const std::string& item : items) message += "\n    " + item;
}

class StateLoader {
 public:
  StateLoader(const ModuleRef& module, std::vector<StateEntry> entries, ReadEntry read_entry,
              const nn::LoadStateOptions& options)
      : slots_(slots_of(module.members("load_state_dict"))),
        entries_(std::move(entries)),
        read_entry_(read_entry),
        options_(options),
        sources_(slots_.size()) {
    std::erase_if(slots_, [](const Slot& slot) { return !slot.is_persistent; });
  }

  nn::LoadReport load() && {
    const NoGrad writing;
    match_names();
    check_report();
    check_transposed();
    std::vector<AnyTensor> values = staged_values();
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      if (sources_[i].empty()) continue;
      store(slots_[i],
            values[i].has_value() ? std::move(values[i]) : converted(slots_[i], read(i, sources_[i].front())),
            ends_transposed(i));
    }
    return std::move(report_);
  }

 private:
  void match_names() {
    std::unordered_map<std::string_view, std::size_t> slot_of;
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      for (const std::string& name : slots_[i].names) slot_of.emplace(name, i);
    }
    std::vector<bool> is_given(slots_.size());
    std::unordered_map<std::string, std::size_t> entry_of;
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      StateEntry& entry = entries_[i];
      if (!entry.name.starts_with(options_.prefix)) continue;
      std::string name = entry.name.substr(options_.prefix.size());
      if (has_any_part(name, options_.ignore)) continue;
      entry.is_transposed = entry.shape.rank() == 2 && has_any_part(name, options_.transposed);
      if (entry.is_transposed) std::swap(entry.shape[0], entry.shape[1]);
      name = options_.rename.apply(name);
      if (name.empty()) continue;
      auto found = slot_of.find(name);
      if (found == slot_of.end() && name.ends_with(transposed_suffix)) {
        name.resize(name.size() - transposed_suffix.size());
        found = slot_of.find(name);
        if (found != slot_of.end() && !slots_[found->second].is_in_out()) found = slot_of.end();
        entry.has_transposed_suffix = true;
      }
      if (found == slot_of.end()) {
        report_.unexpected.push_back(entry.name);
        continue;
      }
      if (const auto [earlier, is_new] = entry_of.emplace(name, i); !is_new) {
        fail<ValueError>(R"(load_state_dict: "{}" and "{}" of the state both stand for "{}")",
                         entries_[earlier->second].name, entry.name, name);
      }
      is_given[found->second] = true;
      if (entry.shape.rank() == 2 && entry.has_transposed_suffix != slots_[found->second].is_transposed())
        std::swap(entry.shape[0], entry.shape[1]);
      if (fits(entry, name, slots_[found->second].tensor())) sources_[found->second].push_back(i);
    }
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      if (!is_given[i] && slots_[i].is_required) report_.missing.push_back(slots_[i].name());
    }
  }

  /// Reports the entry if it does not.
  bool fits(const StateEntry& entry, const std::string& name, const AnyTensor& tensor) {
    if (!entry.dtype) return true;
    const std::string names = entry.name.ends_with(name) ? name : fmt::format("{} (from {})", name, entry.name);
    if (entry.shape != tensor.shape()) {
      differences_.push_back(fmt::format("{} is {} in the state, and {} in the module", names, to_string(entry.shape),
                                         to_string(tensor.shape())));
    } else if (kind_of(*entry.dtype) != tensor.kind()) {
      differences_.push_back(fmt::format("{} is {} in the state, and {} in the module", names, to_string(*entry.dtype),
                                         to_string(tensor.dtype())));
      kinds_differ_ = true;
    } else {
      return true;
    }
    report_.misshapen.push_back(name);
    return false;
  }

  /// What to say if the prefix seems to be wrong.
  std::string prefix_hint() const {
    if (report_.missing.empty() || entries_.empty()) return {};
    const std::string ending = fmt::format(".{}", report_.missing.front());
    const auto has_prefix = [&](const StateEntry& entry) { return entry.name.starts_with(options_.prefix); };
    if (std::ranges::none_of(entries_, has_prefix)) {
      return fmt::format(R"(; no name begins with the prefix "{}", and the first is "{}")", options_.prefix,
                         entries_.front().name);
    }
    for (const std::string& name : report_.unexpected) {
      if (name.ends_with(ending))
        return fmt::format(R"(; try {{.prefix = "{}"}})", name.substr(0, name.size() - ending.size() + 1));
    }
    return {};
  }

  void check_report() const {
    const bool loads_nothing =
        (!report_.missing.empty() || !report_.misshapen.empty()) && std::ranges::all_of(sources_, &Sources::empty);
    const bool names_differ = !report_.missing.empty() || !report_.unexpected.empty();
    const bool names_fail = loads_nothing || (names_differ && options_.strict);
    if (!names_fail && (differences_.empty() || options_.skip_misshapen)) return;
    std::string message =
        fmt::format("load_state_dict: {} the module, which is unchanged{}",
                    loads_nothing ? "nothing in the state fits" : "the state does not fit", prefix_hint());
    append_list(message, "missing", report_.missing);
    append_list(message, "unexpected", report_.unexpected);
    append_list(message, "misshapen", differences_);
    if ((names_fail && names_differ) || kinds_differ_) throw ValueError(message);
    throw ShapeError(message);
  }

  /// A square matrix would load whether or not it is transposed, so a part that is misspelled must not pass.
  void check_transposed() const {
    for (const std::string& part : options_.transposed) {
      const auto has_part = [&](const StateEntry& entry) {
        return entry.is_transposed && find_part(entry.name.substr(options_.prefix.size()), part) != std::string::npos;
      };
      if (std::ranges::any_of(entries_, has_part)) continue;
      fail<ValueError>(R"(load_state_dict: "{}" is to be transposed, but no matrix of the state has it in its name)",
                       part);
    }
  }

  /// Reads and converts everything, so that nothing is changed before the last error could be found. Returns the values
  /// that were cheap to keep.
  std::vector<AnyTensor> staged_values() const {
    std::vector<AnyTensor> values(slots_.size());
    std::int64_t staged_bytes = 0;
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      if (sources_[i].empty()) continue;
      AnyTensor value = converted(slots_[i], agreed_value(i));
      if (!fusion::takes_no_memory(slots_[i].tensor())) {
        if (staged_bytes + value.byte_size() > max_staged_bytes) continue;
        staged_bytes += value.byte_size();
      }
      values[i] = std::move(value);
    }
    return values;
  }

  /// Whether a slot will hold its [in, out] matrix as [out, in].
  bool ends_transposed(std::size_t slot) const {
    if (!slots_[slot].is_in_out()) return false;
    const StateEntry& entry = entries_[sources_[slot].front()];
    if (entry.dtype == DType::qfloat && entry.has_transposed_suffix) return true;
    return slots_[slot].is_transposed() || (options_.scheme && slots_[slot].can_be_quantized(*options_.scheme));
  }

  AnyTensor read(std::size_t slot, std::size_t index) const {
    const AnyTensor value = read_entry_(index);
    const StateEntry& entry = entries_[index];
    const bool transposes = entry.is_transposed != (entry.has_transposed_suffix != ends_transposed(slot));
    // The blocks of a quantized matrix would run across the outputs, where no product can use them.
    return transposes ? plain(value).transpose() : value;
  }

  /// The value of the entries for one tensor, of which there are several if it is tied.
  AnyTensor agreed_value(std::size_t slot) const {
    const std::vector<std::size_t>& sources = sources_[slot];
    AnyTensor value = read(slot, sources.front());
    for (const std::size_t source : std::span(sources).subspan(1)) {
      const AnyTensor other = read(slot, source).to(value.device());
      const AnyTensor same =
          has_gradients(value.kind()) ? (value == other) | (is_nan(value) & is_nan(other)) : value == other;
      if (reduce_all(ReduceOp::all, same).item<bool>()) continue;
      fail<ValueError>(R"(load_state_dict: "{}" and "{}" differ in the state, but are tied in the module)",
                       entries_[sources.front()].name, entries_[source].name);
    }
    return value;
  }

  /// `value` as the module will hold it.
  AnyTensor converted(const Slot& slot, AnyTensor value) const {
    const AnyTensor& tensor = slot.tensor();
    const bool keeps_dtype = slot.is_parameter && (value.dtype() == DType::qfloat || options_.keep_dtypes);
    if (value.dtype() != DType::qfloat && options_.scheme && slot.can_be_quantized(*options_.scheme)) {
      value = slot.quantized(value, *options_.scheme);
    } else if (!keeps_dtype && value.dtype() != tensor.dtype()) {
      value = tensor.dtype() == DType::qfloat ? slot.quantized(value, scheme_of(tensor)) : value.to(tensor.dtype());
    }
    value = value.to(tensor.device());
    return fusion::takes_no_memory(value) ? value : value.eval();
  }

  static void store(const Slot& slot, const AnyTensor& value, bool is_transposed) {
    const AnyTensor& tensor = slot.tensor();
    const bool has_same_form = value.dtype() == tensor.dtype() && is_transposed == slot.is_transposed();
    if (has_same_form && value.dtype() != DType::qfloat && !view_of(tensor).layout.overlaps_itself())
      return tensor.assign(value);
    slot.replace(value);
    slot.set_transposed(is_transposed);
  }

  /// The indices of the entries that fit one slot.
  using Sources = std::vector<std::size_t>;

  std::vector<Slot> slots_;
  std::vector<StateEntry> entries_;
  ReadEntry read_entry_;
  const nn::LoadStateOptions& options_;
  std::vector<Sources> sources_;
  nn::LoadReport report_;
  /// A sentence for each misshapen name.
  std::vector<std::string> differences_;
  bool kinds_differ_ = false;
};

}  // namespace
}  // namespace detail

nn::Renaming::Renaming(std::initializer_list<std::pair<std::string, std::string>> replacements)
    : function_([rules = std::vector(replacements)](std::string name) {
        for (const auto& [part, replacement] : rules) name = detail::with_part_replaced(name, part, replacement);
        return name;
      }) {}

NamedTensors nn::state_dict(detail::ModuleRef module, const std::string& prefix) {
  NamedTensors state;
  for (const detail::Slot& slot : detail::slots_of(module.members("state_dict"))) {
    if (!slot.is_persistent) continue;
    state.emplace_back(prefix + slot.name(), slot.tensor().detach());
    if (slot.is_transposed()) state.back().first += detail::transposed_suffix;
  }
  return state;
}

nn::LoadReport nn::load_state_dict(detail::MutableModuleRef module, const TensorFile& state,
                                   const LoadStateOptions& options) {
  std::vector<std::string> names;
  std::vector<detail::StateEntry> entries;
  for (const std::string& name : state.names()) {
    const TensorInfo info = state.info(name);
    if (!info.numeric) continue;
    names.push_back(name);
    entries.push_back({name, info.shape, info.dtype});
  }
  const auto read = [&](std::size_t index) { return state.at(names[index]); };
  return detail::StateLoader(module, std::move(entries), read, options).load();
}

nn::LoadReport nn::load_state_dict(detail::MutableModuleRef module, const NamedTensors& state,
                                   const LoadStateOptions& options) {
  // The state may hold the module's own tensors, which must be read as they are now.
  std::vector<AnyTensor> tensors;
  std::vector<detail::StateEntry> entries;
  for (const auto& [name, tensor] : state) {
    if (!tensor.has_value()) detail::fail<ValueError>(R"(load_state_dict: "{}" of the state has no value)", name);
    tensors.push_back(detail::fusion::snapshot(tensor));
    entries.push_back({name, tensor.shape(), tensor.dtype()});
  }
  const auto read = [&](std::size_t index) { return tensors[index]; };
  return detail::StateLoader(module, std::move(entries), read, options).load();
}

nn::LoadReport nn::load_state_dict(detail::MutableModuleRef module, const std::map<std::string, AnyTensor>& state,
                                   const LoadStateOptions& options) {
  return load_state_dict(module, NamedTensors(state.begin(), state.end()), options);
}

nn::LoadReport nn::load_state_dict(detail::MutableModuleRef module,
                                   std::initializer_list<NamedTensors::value_type> state,
                                   const LoadStateOptions& options) {
  return load_state_dict(module, NamedTensors(state), options);
}

}  // namespace kiln
