/// \file
/// The exceptions that Kiln throws. A message names the operation, the values and the rule they break.
#pragma once

#include <stdexcept>

namespace kiln {

/// The base of every exception of Kiln's.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Sizes, ranks or strides that do not fit the operation.
class ShapeError : public Error {
 public:
  using Error::Error;
};

/// A tensor that breaks what `assert_tensor` or a shape pattern says of it.
class ContractError : public ShapeError {
 public:
  using ShapeError::ShapeError;
};

/// An index or an axis out of range.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// A dtype or kind that the operation does not take.
class TypeError : public Error {
 public:
  using Error::Error;
};

/// An argument or element whose value the operation does not take.
class ValueError : public Error {
 public:
  using Error::Error;
};

/// A malformed pattern, or a key that the pattern lacks.
class PatternError : public Error {
 public:
  using Error::Error;
};

/// A gradient that does not exist, or a write that would falsify one.
class GradientError : public Error {
 public:
  using Error::Error;
};

/// A file that cannot be read or written.
class FileError : public Error {
 public:
  using Error::Error;
};

/// A device that is absent, or operands on different devices.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// Exhausted memory. It may come from the call that evaluates a tensor rather than the one that defined it.
class MemoryError : public Error {
 public:
  using Error::Error;
};

}  // namespace kiln
