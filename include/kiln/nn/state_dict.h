/// \file
/// The state of a module as named tensors: its parameters, trainable or frozen, and its buffers.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/files.h"
#include "kiln/nn/module.h"

namespace kiln::nn {

/// Independent copies, which cost nothing until the module changes. A tied tensor is there once, under its first name.
/// `prefix` goes before each name.
[[nodiscard]] NamedTensors state_dict(detail::ModuleRef module, const std::string& prefix = "");

/// Gives the module's name for each name of a state.
class Renaming {
 public:
  Renaming() = default;
  /// Replaces parts of names, in this order: `{{"encoder.layer", "blocks"}, {"module", ""}}`. A part is one word or
  /// several with dots between them, and matches only whole words.
  Renaming(std::initializer_list<std::pair<std::string, std::string>> replacements);
  /// A function from one name to the other. An empty result has that tensor ignored.
  template <class Function>
    requires std::is_invocable_r_v<std::string, Function&, const std::string&>
  Renaming(Function function) : function_(std::move(function)) {}

  std::string apply(const std::string& name) const { return function_ ? function_(name) : name; }

 private:
  std::function<std::string(const std::string&)> function_;
};

/// The optional settings of `load_state_dict`.
struct LoadStateOptions {
  detail::NamedOnly named = {};
  /// Only the names that begin with this are read, and it is taken off them.
  std::string prefix = {};
  /// Names that have one of these parts, in the sense of `Renaming`, are not read.
  std::vector<std::string> ignore = {};
  /// Matrices whose names have one of these parts are stored transposed, as [in, out]. Each part must occur.
  std::vector<std::string> transposed = {};
  /// It comes after those three.
  Renaming rename = {};
  /// If false, missing and unexpected names are only returned.
  bool strict = true;
  /// If true, so are those of another shape or kind, such as a head for other classes.
  bool skip_misshapen = false;
  /// If true, parameters take the dtypes of the state, and are not converted to their own.
  bool keep_dtypes = false;
  /// Quantizes each tensor as it is read, if `nn::quantize` would.
  std::optional<Scheme> scheme = {};
};

/// What `load_state_dict` has left out.
struct LoadReport {
  /// The module's names that the state lacks.
  std::vector<std::string> missing = {};
  /// The state's names that the module lacks.
  std::vector<std::string> unexpected = {};
  /// The module's names that the state has in another shape or kind.
  std::vector<std::string> misshapen = {};
};

/// Writes `state` into the module's tensors, so that its leaves stay the same leaves. Only a tensor whose dtype changes
/// is replaced: that happens as the options ask, and to keep a quantized tensor of the state as it is. A tied tensor
/// may be given under any of its names, or under several with equal values.
///
/// If it throws, it has changed nothing, unless memory ran out or the file changed meanwhile. One message has all the
/// missing, unexpected and misshapen names. It is a `ShapeError` if only shapes are wrong, and else a `ValueError`. A
/// state of which nothing fits is an error even without `strict`.
LoadReport load_state_dict(detail::MutableModuleRef module, const TensorFile& state,
                           const LoadStateOptions& options = {});
LoadReport load_state_dict(detail::MutableModuleRef module, const NamedTensors& state,
                           const LoadStateOptions& options = {});
LoadReport load_state_dict(detail::MutableModuleRef module, const std::map<std::string, AnyTensor>& state,
                           const LoadStateOptions& options = {});
LoadReport load_state_dict(detail::MutableModuleRef module, std::initializer_list<NamedTensors::value_type> state,
                           const LoadStateOptions& options = {});

}  // namespace kiln::nn
