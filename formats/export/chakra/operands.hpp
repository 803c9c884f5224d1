#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/export/chakra/node.hpp"
#include "formats/export/chakra/schema.hpp"
#include "formats/export/value_template.hpp"

namespace optap::chakra {

/// The same value as Python writes it, for JSON that holds no object and no null.
std::string python_literal(std::string_view json);

/// An op's inputs or outputs: the lists of the execution trace, in Python's notation.
class OperandText {
 public:
  explicit OperandText(const trace::Signature& signature);

  void add_to(std::string& node, protozero::pbf_tag_type tag,
              const trace::Operands& operands) const;

 private:
  text::ValueTemplate values_;
  std::string shapes_;
  std::string types_;
};

/// What an op does to the data of its tensors, going by its schema.
class Effects {
 public:
  explicit Effects(const trace::Call& call);

  void add_to(PendingNode& task, const trace::Op& op) const;

 private:
  enum class Use : std::uint8_t { read, view, write };
  std::vector<Use> inputs_;  ///< For each tensor.
};

}  // namespace optap::chakra
