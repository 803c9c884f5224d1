#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "formats/import/timeline.hpp"

namespace optap::imports {

/// Gives each op of a Kineto trace the schema and values of its node in an execution trace.
class Pairing {
 public:
  struct Counts {
    std::uint64_t paired = 0;
    std::uint64_t lone_nodes = 0;
  };

  explicit Pairing(const std::filesystem::path& scratch) : spool_(scratch) {}

  /// `id` is that of the record function.
  void add_span(std::int64_t id, std::string_view name, const Event& event, const OpHead& head,
                std::string_view body);
  void add_node(std::int64_t id, std::string_view name, const OpHead& head, std::string_view body);

  /// Adds every span to `timeline`. A node without one has no time, and is left out.
  Counts finish(Timeline& timeline);

 private:
  io::SortedSpool spool_;
  std::string record_;
};

/// For `OpHead::backend`.
inline std::uint32_t backend_number(std::string_view name) {
  if (name == "triton") return wire::KernelNode::triton;
  return name == "cpp" ? wire::KernelNode::cpp : 0;
}

}  // namespace optap::imports
