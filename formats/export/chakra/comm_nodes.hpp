#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "formats/base/external_sorter.hpp"
#include "formats/export/chakra/node.hpp"

namespace optap::chakra {

/// Gives each collective, send and receive its node. The call knows the tensors and the work knows
/// the times, and the two may come far apart and in either order.
class CommNodes {
 public:
  CommNodes(const std::filesystem::path& folder, std::uint32_t rank);

  void add_call(const trace::Op& call);
  void add_work(const trace::Op& work);
  /// Takes a kernel that communicates. It is the node, and `node` gets what says so.
  void add_kernel(const trace::GpuActivity& kernel, std::string& node);

  /// Hands over the nodes that are no kernels.
  void drain(const std::function<void(const PendingNode&)>& take);

 private:
  /// The parts of one collective are sorted in this order.
  enum class Part : std::uint8_t { call, work, kernel };

  void describe(const trace::Collective& collective, std::string_view name,
                std::string& node) const;
  void enqueue(const trace::Collective& collective, Part part, const PendingNode& pending);

  std::uint32_t rank_;
  io::ExternalSorter parts_;
};

}  // namespace optap::chakra
