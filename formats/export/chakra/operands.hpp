#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/export/chakra/node.hpp"
#include "formats/export/chakra/schema.hpp"
#include "formats/export/value_template.hpp"

namespace optap::chakra {

/// Holds an op's inputs or outputs: the lists of the execution trace, in Python's notation.
class OperandText {
 public:
  explicit OperandText(const trace::Signature& signature);

  void add_to(std::string& node, protozero::pbf_tag_type tag, const trace::Operands& operands,
              io::TextBuffer& scratch) const;

 private:
  exports::ValueTemplate values_{exports::kPython};
  exports::ValueTemplate shapes_{exports::kPython};
  exports::ValueTemplate types_{exports::kPython};
};

/// Says what an op does to the data of its tensors, going by its schema.
class Effects {
 public:
  explicit Effects(const trace::Call& call);

  void add_to(PendingNode& pending, const trace::Op& op) const;

 private:
  enum class Use : std::uint8_t { read, view, write };
  std::vector<Use> inputs_;  ///< There is one for each tensor.
};

}  // namespace optap::chakra
