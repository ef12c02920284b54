/// \file
/// A module is a struct that names its members with `KILN_MODULE`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "kiln/detail/module_macro.h"
#include "kiln/detail/named_only.h"
#include "kiln/tensor.h"

/// Makes the enclosing struct a module with these members, in this order. A member is a tensor, an `nn::Buffer`, an
/// `nn::Training`, a module, or a `std::vector`, `std::array`, `std::optional`, `std::unique_ptr` or `std::map` by
/// strings of those. Its name is that of the variable, without a trailing underscore. A tensor with no value is left
/// out. The struct can then be moved, but not copied.
#define KILN_MODULE(...)                                                                                       \
  KILN_DETAIL_MAY_OVERRIDE(void visit_members([[maybe_unused]] ::kiln::nn::Visitor& kiln_visitor) {            \
    static_assert(::kiln::detail::are_member_names(#__VA_ARGS__),                                              \
                  "kiln: KILN_MODULE(" #__VA_ARGS__ ") takes the plain names of up to 64 members, each once"); \
    __VA_OPT__(KILN_DETAIL_EXPAND(KILN_DETAIL_VISIT_EACH(__VA_ARGS__)))                                        \
  })                                                                                                           \
  friend struct ::kiln::detail::ModuleAccess;                                                                  \
  [[maybe_unused]] ::kiln::nn::NoCopy kiln_no_copy = {}; /* NOLINT(readability-identifier-naming): may be private */

namespace kiln {
namespace nn {

/// As a member, it keeps a module from being copied, since the copy would share its weights. `KILN_MODULE` adds one.
struct NoCopy {
  NoCopy() = default;
  NoCopy(const NoCopy&) = delete;             // pass a module by reference; load_state_dict copies its weights
  NoCopy& operator=(const NoCopy&) = delete;  // pass a module by reference; load_state_dict copies its weights
  NoCopy(NoCopy&&) = default;
  NoCopy& operator=(NoCopy&&) = default;
  ~NoCopy() = default;
};

/// A member that says whether its module is training. It starts as true, and `set_training` changes it.
struct Training {
  bool value = true;

  operator bool() const { return value; }
};

/// The optional settings of a `Buffer`.
struct BufferOptions {
  detail::NamedOnly named = {};
  /// If false, it is not in the module's state, but still moves with it.
  bool persistent = true;
  /// If false, a state that lacks it still loads.
  bool required = true;
};

/// A tensor that belongs to a module but never becomes trainable, such as running statistics or a table of positions.
template <int Rank, Kind K = Float>
class Buffer : public Tensor<Rank, K> {
 public:
  Buffer() = default;
  Buffer(Tensor<Rank, K> value, const BufferOptions& options = {})
      : Tensor<Rank, K>(std::move(value)), options_(options) {}

  /// Rebinds the handle, and keeps the options.
  Buffer& operator=(Tensor<Rank, K> value) {
    Tensor<Rank, K>::operator=(std::move(value));
    return *this;
  }

  const BufferOptions& options() const { return options_; }

 private:
  BufferOptions options_;
};

class Visitor;

}  // namespace nn

namespace detail {

template <int Rank, Kind K>
struct OperandTraits<nn::Buffer<Rank, K>> : OperandType<true, Rank, K> {};

/// One entry of the list that a visit makes. A module or container comes before what it holds.
struct Member {
  enum class Role : std::uint8_t { module, container, tensor, buffer, training };

  Role role = Role::module;
  /// With those of its owners, and dots between them.
  std::string name = {};
  /// The index of its owner in the list. The root is its own.
  std::size_t owner = 0;
  /// The module, the `AnyTensor` or the `nn::Training`.
  void* object = nullptr;
  /// Set for a module.
  const std::type_info* type = nullptr;
  nn::BufferOptions buffer = {};
  /// Set for an [in, out] matrix. It says whether the tensor is held as [out, in].
  bool* is_transposed = nullptr;
};

/// Lets `KILN_MODULE` stand in the private part of a class.
struct ModuleAccess {
  template <class T>
  static auto visit(T& module, nn::Visitor& visitor) -> decltype(module.visit_members(visitor)) {
    return module.visit_members(visitor);
  }

  /// Whether `T` has a `KILN_MODULE`, rather than a visit of its own.
  template <class T, class = decltype(T::kiln_no_copy)>
  static constexpr bool lists_members(int /*preferred*/) {
    return true;
  }
  template <class T>
  static constexpr bool lists_members(long /*otherwise*/) {
    return false;
  }
};

template <class T>
concept Module = requires(T& module, nn::Visitor& visitor) { ModuleAccess::visit(module, visitor); };
template <class T>
concept OptionalMember = requires(T& optional) {
  *optional;
  optional.reset();
};
template <class T>
concept MemberList = requires(T& list) { *list.begin(); };
template <class T>
concept MemberMap = MemberList<T> && std::is_convertible_v<typename T::key_type, std::string_view>;

template <class Reference>
constexpr bool is_member() {
  using T = std::remove_reference_t<Reference>;
  if constexpr (std::is_const_v<T>) {
    return false;
  } else if constexpr (Module<T> || TensorHandle<T> || std::is_same_v<T, nn::Training>) {
    return true;
  } else if constexpr (OptionalMember<T>) {
    return is_member<decltype(*std::declval<T&>())>();
  } else if constexpr (MemberMap<T>) {
    return is_member<typename T::mapped_type>();
  } else if constexpr (MemberList<T>) {
    return is_member<decltype(*std::declval<T&>().begin())>();
  } else {
    return false;
  }
}

class ModuleRef;

}  // namespace detail

namespace nn {

/// What a module shows its members to. One whose names are known only at run time has no `KILN_MODULE`, but a `NoCopy`
/// and a function `void visit_members(nn::Visitor& visitor)` that calls `visitor(name, member)` for each.
class Visitor {
 public:
  /// The name may have dots in it. With an empty one, the members of `member` count as the module's own.
  template <class T>
  void operator()(std::string_view name, T& member) {
    using Role = detail::Member::Role;
    static_assert(detail::is_member<T>(), "kiln: a member of a module is " KILN_DETAIL_MEMBER_TYPES);
    if constexpr (!detail::is_member<T>()) {
      return;
    } else if constexpr (detail::Module<T>) {
      enter(name, &member, &typeid(T));
      if constexpr (std::is_polymorphic_v<T> && detail::ModuleAccess::lists_members<T>(0))
        check_exact_type(typeid(T), typeid(member));
      detail::ModuleAccess::visit(member, *this);
      leave();
    } else if constexpr (detail::TensorHandle<T>) {
      add_tensor(name, detail::untyped(member), options_of(member));
    } else if constexpr (std::is_same_v<T, Training>) {
      add(name, Role::training, &member);
    } else if constexpr (detail::OptionalMember<T>) {
      if (member) (*this)(name, *member);
    } else {
      enter(name, nullptr, nullptr);
      if constexpr (detail::MemberMap<T>) {
        for (auto& [key, element] : member) (*this)(key, element);
      } else {
        std::size_t index = 0;
        for (auto& element : member) (*this)(std::to_string(index++), element);
      }
      leave();
    }
  }

  /// Shows a tensor that is not an `nn::Buffer` as if it were one.
  void buffer(std::string_view name, AnyTensor& tensor);

  /// Shows a parameter that products read as [in, out]. Only an [out, in] matrix can be quantized along its summed
  /// axis, so quantizing transposes the tensor and sets the flag. Its name in a state then ends in ".T".
  void in_out_matrix(std::string_view name, AnyTensor& tensor, bool& is_transposed);

 private:
  friend class detail::ModuleRef;

  Visitor() = default;

  template <int Rank, Kind K>
  static const BufferOptions* options_of(const Buffer<Rank, K>& buffer) {
    return &buffer.options();
  }
  template <int Rank, Kind K>
  static const BufferOptions* options_of(const Tensor<Rank, K>& /*tensor*/) {
    return nullptr;
  }

  detail::Member& add(std::string_view name, detail::Member::Role role, void* object);
  void add_tensor(std::string_view name, const AnyTensor& tensor, const BufferOptions* buffer);
  void enter(std::string_view name, void* module, const std::type_info* type);
  void check_exact_type(const std::type_info& declared, const std::type_info& actual) const;
  void leave();

  std::vector<detail::Member> members_;
  std::size_t owner_ = 0;
};

}  // namespace nn

namespace detail {

/// A module, or anything else that can be a member of one, for a function that only reads it.
class ModuleRef {
 public:
  template <class T>
    requires(!std::is_base_of_v<ModuleRef, T>)
  ModuleRef(const T& module) : object_(&module), visit_(visit<T>) {
    static_assert(is_member<T>(), "kiln: this is not a module; name its members with KILN_MODULE(...) inside it");
  }

  /// Throws `ValueError` if two tensors have one name or share elements without being tied, and `GradientError` for a
  /// parameter that is tracked but not a leaf.
  std::vector<Member> members(const char* operation) const;

  template <class T>
  std::vector<std::pair<std::string, T*>> modules(const char* operation) const {
    std::vector<std::pair<std::string, T*>> found;
    for (Member& member : members(operation)) {
      if (member.type != nullptr && *member.type == typeid(T))
        found.emplace_back(std::move(member.name), static_cast<T*>(member.object));
    }
    return found;
  }

 private:
  template <class T>
  static void visit(const void* object, nn::Visitor& visitor) {
    if constexpr (is_member<T>()) visitor("", *static_cast<T*>(const_cast<void*>(object)));
  }

  const void* object_;
  void (*visit_)(const void*, nn::Visitor&);
};

/// The same for a function that changes it.
class MutableModuleRef : public ModuleRef {
 public:
  template <class T>
    requires(!std::is_base_of_v<ModuleRef, T>)
  MutableModuleRef(T& module) : ModuleRef(module) {
    static_assert(!std::is_const_v<T>, "kiln: this function changes the module, so that cannot be const");
  }
};

}  // namespace detail

namespace nn {

/// Each module of type `T` within `module`, with its name: `for (auto [name, layer] : nn::modules<nn::Linear>(net))`.
template <class T>
[[nodiscard]] std::vector<std::pair<std::string, T*>> modules(detail::MutableModuleRef module) {
  return module.modules<T>("modules");
}

/// Tells layers such as dropout and batch norm whether they are training, as they are at first.
void set_training(detail::MutableModuleRef module, bool training);

/// A table of the layers, their tensors and the numbers of their parameters.
[[nodiscard]] std::string summary(detail::ModuleRef module);

}  // namespace nn
}  // namespace kiln
