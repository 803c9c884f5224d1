/// The part of the event model that a replay needs beyond shapes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/wire/replay.hpp"

namespace optap::trace {

/// A source that torch.compile produced.
struct GeneratedFile {
  std::string name;    ///< Safe in a path. Within a process, one name has one content.
  std::string kernel;  ///< The Triton kernel that it is the module of, or empty.
  wire::ContentId content;
};

/// Absent if the capture lacks it. Valid until the next call.
using ContentReader = std::function<std::optional<std::string_view>(const wire::ContentId&)>;

/// What an op was recorded with for the sake of a replay.
struct ReplayFacts {
  std::string_view backend;  ///< "triton" or "cpp" for the launch of a generated kernel.
  const GeneratedFile* file = nullptr;
  std::vector<wire::IndexInput> index_inputs;
};

}  // namespace optap::trace
