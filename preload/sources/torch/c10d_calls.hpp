/// Records what a `c10d::` op's inputs do not show: which process group it is for, and how many
/// collectives that group has had. Torch keeps that count whether or not a window is open.
#pragma once

#include <string_view>

#include "formats/wire/metadata_records.hpp"
#include "preload/sources/torch/abi/api.hpp"
#include "preload/transport/ring_writer.hpp"

namespace optap::preload {

/// Tells whether an operator with this schema is one of torch.distributed's that take a process
/// group.
bool takes_group(std::string_view schema_text);

/// Each traced thread owns one, and finds the layout of groups in the first that it meets.
class GroupCalls {
 public:
  /// Writes a `wire::GroupCall` for the op that has just begun, if its group can be read.
  void describe(const TorchApi& api, const Layout& layout, ValuesView inputs, RingWriter& ring);

 private:
  /// Checks what is assumed of this group against torch. Returns false if it does not hold.
  bool learn(const TorchApi& api, GroupView group);

  enum class State : std::uint8_t { unchecked, known, unknown } state_ = State::unchecked;
  GroupLayout layout_;
  wire::MetadataRecord record_ =
      wire::GroupCall{};  ///< It is reused, so that its name needs no new memory.
};

}  // namespace optap::preload
