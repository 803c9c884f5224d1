/// This part of the event model holds what a replay needs beyond shapes.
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

/// Describes a source that torch.compile produced.
struct GeneratedFile {
  std::string name;    ///< It is safe in a path. Within a process, one name has one content.
  std::string kernel;  ///< It names the file's Triton kernel, if it has one.
  wire::ContentId content;
};

/// It is absent if the capture lacks it. It is valid until the next call.
using ContentReader = std::function<std::optional<std::string_view>(const wire::ContentId&)>;

/// Holds what an op was recorded with for the sake of a replay.
struct ReplayFacts {
  std::string_view backend;  ///< It is "triton" or "cpp" if the op launches a generated kernel.
  const GeneratedFile* file = nullptr;
  std::vector<wire::IndexInput> index_inputs;
};

}  // namespace optap::trace
