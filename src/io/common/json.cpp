#include "io/common/json.h"

#include <nlohmann/json.hpp>

#include "io/common/errors.h"
#include "io/common/limits.h"

namespace kiln::detail::io {
namespace {

/// The event handler that `nlohmann::json::sax_parse` takes.
class JsonWalker {
 public:
  JsonWalker(const Source& text, std::string_view what, FunctionRef<void(const JsonValue&)> visit)
      : text_(text), what_(what), visit_(visit) {}

  bool null() { return found(Type::null); }
  bool boolean(bool /*value*/) { return found(Type::other); }
  bool number_integer(std::int64_t /*negative*/) { return found(Type::other); }
  bool number_unsigned(std::uint64_t value) {
    return found(std::in_range<std::int64_t>(value) ? Type::count : Type::other, {}, static_cast<std::int64_t>(value));
  }
  bool number_float(double /*value*/, const std::string& /*digits*/) { return found(Type::other); }
  bool binary(const nlohmann::json::binary_t& /*value*/) { return found(Type::other); }
  bool string(const std::string& value) { return found(Type::string, value); }
  bool start_object(std::size_t /*size*/) { return enter(Type::object); }
  bool start_array(std::size_t /*size*/) { return enter(Type::array); }
  bool end_object() { return leave(); }
  bool end_array() { return leave(); }
  bool key(const std::string& name) {
    path_.back() = name;
    return true;
  }
  // The library's own message quotes the last token, however long that is.
  bool parse_error(std::size_t position, const std::string& /*token*/, const std::exception& /*error*/) const {
    if (position > text_.size()) fail_load(text_.path(), "{} is cut off: its JSON does not end", what_);
    fail_load(text_.path(), "{} is not valid JSON at its byte {}", what_, position);
  }

 private:
  using Type = JsonValue::Type;

  bool found(Type type, std::string_view text = {}, std::int64_t count = 0) {
    visit_({path_, type, text, count});
    return true;
  }
  bool enter(Type type) {
    if (std::ssize(path_) == max_nesting) {
      fail_load(text_.path(), "{} is nested deeper than the limit of {}", what_, max_nesting);
    }
    found(type);
    path_.emplace_back();
    return true;
  }
  bool leave() {
    path_.pop_back();
    return true;
  }

  const Source& text_;
  std::string_view what_;
  FunctionRef<void(const JsonValue&)> visit_;
  std::vector<std::string> path_;
};

}  // namespace

void walk_json(const Source& text, std::string_view what, FunctionRef<void(const JsonValue&)> visit) {
  JsonWalker walker(text, what, visit);
  const Source whole = text.in_memory();
  const std::string_view characters = as_text(whole.bytes());
  nlohmann::json::sax_parse(characters.begin(), characters.end(), &walker);
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/false, nlohmann::json::error_handler_t::replace);
}

}  // namespace kiln::detail::io
