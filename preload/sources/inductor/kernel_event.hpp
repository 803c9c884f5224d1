#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "preload/sources/inductor/source_files.hpp"
#include "preload/sources/python/abi/api.hpp"
#include "preload/sources/torch/abi/layout.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload::inductor {

/// Whether the present window asks for nodes.
bool records_kernel_events();

/// An op for a call that Inductor's code makes past torch's callbacks. It goes straight into the
/// thread's ring, so a profiler of the job's sees nothing of it. Only with the GIL.
class KernelEvent {
 public:
  /// Begins it, if nodes are asked for. The inputs must last as long as it does.
  KernelEvent(std::string_view name, std::vector<python::Object*> inputs);

  /// Straight after that.
  void mark_as_kernel(wire::KernelNode::Backend backend, const SourceFile* source);

  /// `output` may be null.
  void end(python::Object* output);

 private:
  std::string_view name_;
  std::vector<python::Object*> inputs_;
  const Layout* layout_ = nullptr;
  std::shared_ptr<ThreadRing> ring_;  ///< Null unless it has begun.
  wire::OpKey key_;
};

}  // namespace optap::preload::inductor
