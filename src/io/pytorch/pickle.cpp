#include "io/pytorch/pickle.h"

#include "io/common/errors.h"
#include "io/common/limits.h"

namespace kiln::detail::io::pickle {
namespace {

/// The binary opcodes, under the names of Python's `pickletools`.
enum class Opcode : std::uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  pop = '0',
  pop_mark = '1',
  dup = '2',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  obj = 'o',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  newobj = 0x81,
  ext1 = 0x82,
  ext2 = 0x83,
  ext4 = 0x84,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  long4 = 0x8b,
  short_binunicode = 0x8c,
  binunicode8 = 0x8d,
  binbytes8 = 0x8e,
  empty_set = 0x8f,
  additems = 0x90,
  frozenset = 0x91,
  newobj_ex = 0x92,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
  bytearray8 = 0x96,
};

/// A global copies its name, which the memo can supply again and again.
constexpr std::size_t max_global_length = 512;

constexpr std::string_view in_pickle = "its pickle";

}  // namespace

class Pickle::Machine {
 public:
  Machine(Pickle& result, ByteReader& reader) : result_(result), reader_(reader), start_(reader.position()) {}

  void run() {
    if (Opcode{read<std::uint8_t>()} != Opcode::proto) {
      fail_load(result_.path(), "its pickle is not of protocol 2 to 5; save it with the default pickle_protocol");
    }
    const int protocol = read<std::uint8_t>();
    if (protocol < 2 || protocol > 5) fail_load(result_.path(), "its pickle is of protocol {}, not 2 to 5", protocol);
    for (Opcode opcode{}; (opcode = Opcode{read<std::uint8_t>()}) != Opcode::stop;) {
      step(opcode);
      check_length(0);
    }
    result_.root_ = pop();
    if (!stack_.empty() || !marks_.empty()) damaged("it ends with objects left over");
    result_.length_ = length();
  }

 private:
  void step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::frame:            read<std::uint64_t>(); return;
      case Opcode::mark:             return mark();
      case Opcode::pop:              pop(); return;
      case Opcode::pop_mark:         take(since_mark()); return;
      case Opcode::dup:              return push_again(top());
      case Opcode::none:             return push({});
      case Opcode::newtrue:          return push({.type = Type::boolean, .integer = 1});
      case Opcode::newfalse:         return push({.type = Type::boolean, .integer = 0});
      case Opcode::binint:           return push({.type = Type::integer, .integer = read<std::int32_t>()});
      case Opcode::binint1:          return push({.type = Type::integer, .integer = read<std::uint8_t>()});
      case Opcode::binint2:          return push({.type = Type::integer, .integer = read<std::uint16_t>()});
      case Opcode::long1:            return push_long(counted<std::uint8_t>());
      case Opcode::long4:            return push_long(counted<std::uint32_t>());
      case Opcode::binfloat:         return push({.type = Type::real, .real = read_float()});
      case Opcode::short_binstring:
      case Opcode::short_binunicode: return push({.type = Type::text, .text = counted<std::uint8_t>()});
      case Opcode::binstring:
      case Opcode::binunicode:       return push({.type = Type::text, .text = counted<std::uint32_t>()});
      case Opcode::binunicode8:      return push({.type = Type::text, .text = counted<std::uint64_t>()});
      case Opcode::short_binbytes:   return push({.type = Type::bytes, .text = counted<std::uint8_t>()});
      case Opcode::binbytes:         return push({.type = Type::bytes, .text = counted<std::uint32_t>()});
      case Opcode::binbytes8:
      case Opcode::bytearray8:       return push({.type = Type::bytes, .text = counted<std::uint64_t>()});
      case Opcode::empty_tuple:      return push({.type = Type::tuple});
      case Opcode::empty_list:       return push({.type = Type::list});
      case Opcode::empty_set:        return push({.type = Type::set});
      case Opcode::empty_dict:       return push({.type = Type::dict});
      case Opcode::tuple1:           return push({.type = Type::tuple, .items = take(1)});
      case Opcode::tuple2:           return push({.type = Type::tuple, .items = take(2)});
      case Opcode::tuple3:           return push({.type = Type::tuple, .items = take(3)});
      case Opcode::tuple:            return push({.type = Type::tuple, .items = take(since_mark())});
      case Opcode::frozenset:        return push({.type = Type::set, .items = take(since_mark())});
      case Opcode::binpersid:        return push({.type = Type::persistent, .items = take(1)});
      case Opcode::append:           return extend(Type::list, 1);
      case Opcode::appends:          return extend(Type::list, since_mark());
      case Opcode::additems:         return extend(Type::set, since_mark());
      case Opcode::setitem:          return extend(Type::dict, 2);
      case Opcode::setitems:         return extend(Type::dict, since_mark());
      case Opcode::binput:           return remember(read<std::uint8_t>());
      case Opcode::long_binput:      return remember(read<std::uint32_t>());
      case Opcode::memoize:          return remember(memo_.size());
      case Opcode::binget:           return recall(read<std::uint8_t>());
      case Opcode::long_binget:      return recall(read<std::uint32_t>());
      case Opcode::global:           return global_from_lines();
      case Opcode::stack_global:     return global_from_stack();
      case Opcode::ext1:             return push_extension(read<std::uint8_t>());
      case Opcode::ext2:             return push_extension(read<std::uint16_t>());
      case Opcode::ext4:             return push_extension(read<std::uint32_t>());
      case Opcode::newobj:
      case Opcode::reduce:           return record_call();
      case Opcode::newobj_ex:        return record_call_with_keywords();
      case Opcode::obj:              return record_python2_instance();
      case Opcode::build:            return record_state();
      default:                       damaged(fmt::format("opcode {:#04x} is not one that torch.save writes", int(opcode)));
    }
    // clang-format on
  }

  std::uint64_t length() const { return reader_.position() - start_; }

  [[noreturn]] void damaged(std::string_view cause) const {
    fail_load(result_.path(), "its pickle is damaged before byte {}: {}", length(), cause);
  }

  /// Throws unless the pickle may be longer by `more` bytes. What the file lacks is left for the reader to report.
  void check_length(std::uint64_t more) const {
    if (length() + std::min(more, reader_.remaining()) > max_header_bytes) {
      fail_load(result_.path(), "its pickle is longer than the limit of {} bytes", max_header_bytes);
    }
  }

  void check_room(std::size_t count) const {
    if (count >= max_objects) {
      fail_load(result_.path(), "its pickle has more than the limit of {} objects", max_objects);
    }
  }

  template <class T>
  T read() {
    return reader_.number<T>(in_pickle);
  }

  template <class Length>
  std::string_view counted() {
    const auto count = read<Length>();
    check_length(count);
    return reader_.text(count, in_pickle);
  }

  /// The format's one big-endian number.
  double read_float() { return std::bit_cast<double>(__builtin_bswap64(read<std::uint64_t>())); }

  std::string read_line() {
    std::string line;
    for (char next = 0; line.size() <= max_global_length && (next = read<char>()) != '\n';) line += next;
    return line;
  }

  void push(Object object) {
    check_room(std::max(result_.objects_.size(), stack_.size()));
    stack_.push_back(&result_.objects_.emplace_back(std::move(object)));
  }

  void push_long(std::string_view digits) {
    if (digits.size() > sizeof(std::int64_t)) return push({.type = Type::wide_integer, .text = digits});
    std::uint64_t bits = !digits.empty() && (digits.back() & 0x80) != 0 ? ~std::uint64_t{0} : 0;
    for (std::size_t i = digits.size(); i-- > 0;) bits = bits << 8 | static_cast<std::uint8_t>(digits[i]);
    push({.type = Type::integer, .integer = static_cast<std::int64_t>(bits)});
  }

  /// An opcode may not reach below the latest mark.
  void need(std::size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count) damaged("an opcode lacks its operands");
  }

  Object* top() const {
    need(1);
    return stack_.back();
  }

  Object* pop() {
    Object* object = top();
    stack_.pop_back();
    return object;
  }

  std::vector<const Object*> take(std::size_t count) {
    need(count);
    std::vector<const Object*> items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  void mark() {
    check_room(marks_.size());
    marks_.push_back(stack_.size());
  }

  /// Removes the latest mark, and counts the objects above it.
  std::size_t since_mark() {
    if (marks_.empty()) damaged("an opcode lacks its mark");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void extend(Type type, std::size_t count) {
    const std::vector<const Object*> items = take(count);
    Object* target = top();
    if (target->type == Type::call && type != Type::dict) {
      if (target->appended == nullptr) {
        push({.type = Type::list});
        target->appended = pop();
      }
      target = target->appended;
      type = Type::list;
    }
    const bool fits = target->type == type || target->type == Type::call;
    if (!fits || (type == Type::dict && count % 2 != 0)) damaged("items do not fit their container");
    target->items.insert(target->items.end(), items.begin(), items.end());
  }

  void remember(std::size_t slot) {
    // Picklers number the slots from 0 or 1, so this bounds the memo by the bytes read.
    if (slot > length()) damaged("a slot of the memo is out of sequence");
    check_room(slot);
    if (slot >= memo_.size()) memo_.resize(slot + 1);
    memo_[slot] = top();
  }

  void recall(std::size_t slot) {
    if (slot >= memo_.size() || memo_[slot] == nullptr) damaged("it refers to an object that it has not defined");
    push_again(memo_[slot]);
  }

  void push_again(Object* object) {
    check_room(stack_.size());
    stack_.push_back(object);
  }

  void global_from_lines() {
    const std::string module = read_line();
    push_global(module, read_line());
  }

  void global_from_stack() {
    const std::vector<const Object*> parts = take(2);
    if (parts[0]->type != Type::text || parts[1]->type != Type::text) damaged("the name of a global is not text");
    push_global(parts[0]->text, parts[1]->text);
  }

  void push_global(std::string_view module, std::string_view name) {
    if (module.size() + name.size() > max_global_length) damaged("the name of a global is too long");
    if (module == "__builtin__") module = "builtins";
    if (module == "copy_reg") module = "copyreg";
    push({.type = Type::global, .text = *result_.globals_.insert(fmt::format("{}.{}", module, name)).first});
  }

  /// A global that the writer had registered under a number.
  void push_extension(std::uint32_t code) { push_global("extension", std::to_string(code)); }

  void record_call() {
    const Object& arguments = *pop();
    const Object& function = *pop();
    if (!arguments.is_tuple(0)) damaged("a call lacks a tuple of arguments");
    push_call(function, arguments.items);
  }

  /// Keyword arguments are kept as if they were items.
  void record_call_with_keywords() {
    const Object& keywords = *pop();
    if (keywords.type != Type::dict) damaged("a call lacks a dictionary of keywords");
    record_call();
    copy_to_call(keywords.items);
  }

  void record_python2_instance() {
    const std::vector<const Object*> parts = take(since_mark());
    if (parts.empty()) damaged("a call lacks a function");
    push_call(*parts[0], std::span(parts).subspan(1));
  }

  /// The function can be the result of another call, or in PyTorch's old format a reference to a class and its source.
  void push_call(const Object& function, std::span<const Object* const> arguments) {
    const bool named = function.type == Type::global;
    if (!named && function.type != Type::call && function.type != Type::persistent) damaged("a call lacks a function");
    push({.type = Type::call,
          .arguments = static_cast<std::uint32_t>(arguments.size()),
          .text = named ? function.text : std::string_view()});
    copy_to_call(arguments);
  }

  /// The memo can supply one long tuple again and again, so the copies count against a limit.
  void copy_to_call(std::span<const Object* const> items) {
    copied_ += items.size();
    check_room(copied_ / 2);
    top()->items.insert(top()->items.end(), items.begin(), items.end());
  }

  void record_state() {
    const Object* state = pop();
    if (top()->type != Type::call) damaged("a plain value is given a state");
    top()->state = state;
  }

  Pickle& result_;
  ByteReader& reader_;
  std::uint64_t start_;
  std::size_t copied_ = 0;
  std::vector<Object*> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Object*> memo_;
};

Pickle::Pickle(ByteReader& reader) : source_(reader.source()) { Machine(*this, reader).run(); }

}  // namespace kiln::detail::io::pickle
