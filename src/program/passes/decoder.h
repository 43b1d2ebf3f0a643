// Quantized constants as formulas over what is stored of them.
#pragma once

#include <map>
#include <optional>

#include "program/program.h"

namespace tw::program {

struct Decoding {
  Define formula;
  bool has_bytes;  ///< If not, several weights share one.
};

/// It serves one program, which may grow.
class Decoder {
 public:
  /// Nothing unless the constant is made from integers, which take much less memory.
  std::optional<Decoding> decoding_of(const Program& made, const Buffer& weights);
  /// `e` with each of its tables of scales in 16 bits, where that changes no number.
  Expr with_narrow_scales(Program& made, const Expr& e);

 private:
  std::map<Buffer, std::optional<Decoding>> decodings_;
  std::map<Buffer, Buffer> narrowed_;
};

}  // namespace tw::program
