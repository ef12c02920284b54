// Where a fuzzed program's calls get their arguments: mostly valid ones, and now and then anything.
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/kiln.h"
#include "tape.h"

namespace kiln::fuzz {

using Floats = Tensor<dynamic>;
using Ints = Tensor<dynamic, Int>;
using Mask = Tensor<dynamic, Bool>;

/// What a program has made so far.
struct Variables {
  std::vector<AnyTensor> tensors;
  std::vector<AnyTensor> leaves;
  Generator generator;
};

class Arguments : public Tape {
 public:
  /// With `plain`, each tensor is handed out as a row-major copy.
  Arguments(const Tape& tape, Variables& variables, bool plain) : Tape(tape), variables_(variables), plain_(plain) {}

  Generator* generator() { return &variables_.generator; }
  const std::vector<AnyTensor>& leaves() const { return variables_.leaves; }
  /// The tensors that have been handed out.
  const std::vector<AnyTensor>& used() const { return used_; }

  /// One of the program's tensors, most likely the last.
  AnyTensor any();
  /// The same, converted if it is of another kind.
  AnyTensor complexes();
  Floats floats();
  Ints ints();
  /// The same with `rank` axes.
  Floats floats(int rank);

  /// New tensors, of any layout and dtype.
  AnyTensor fresh();
  Floats floats(const Shape& shape);
  Mask mask(const Shape& shape);
  Ints indices(const Shape& shape, std::int64_t bound);
  /// A tensor that broadcasts to `x`.
  Floats beside(const Floats& x);

  std::int64_t axis(const AnyTensor& x) { return integer(x.rank() == 0 ? 0 : -x.rank(), std::max(x.rank() - 1, 0)); }
  /// From 1 to 4.
  std::int64_t size() { return integer(1, 4); }
  double number();
  DType dtype();
  Shape shape();
  Scheme scheme();

 private:
  AnyTensor noted(const AnyTensor& x);
  AnyTensor laid_out(const AnyTensor& x);

  Variables& variables_;
  bool plain_;
  std::vector<AnyTensor> used_;
};

}  // namespace kiln::fuzz
