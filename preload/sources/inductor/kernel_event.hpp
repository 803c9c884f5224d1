#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "preload/sources/inductor/source_files.hpp"
#include "preload/sources/python/abi/api.hpp"
#include "preload/sources/torch/abi/layout.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload::inductor {

/// Tells whether the open window records the launches of generated kernels.
bool records_kernel_events();

/// Records an op for a call that Inductor's code makes past torch's callbacks. It goes straight
/// into the thread's ring, so a profiler of the job's sees nothing of it. The caller must hold the
/// GIL.
class KernelEvent {
 public:
  /// Begins the op, if the window asks for it. The inputs must last as long as this object.
  KernelEvent(std::string_view name, std::vector<python::Object*> inputs);

  /// Must follow the constructor directly.
  void mark_as_kernel(wire::KernelNode::Backend backend, const SourceFile* source);

  /// `output` may be null.
  void end(python::Object* output);

 private:
  std::string_view name_;
  std::vector<python::Object*> inputs_;
  const Layout* layout_ = nullptr;
  std::shared_ptr<ThreadRing> ring_;  ///< It is null unless the op has begun.
  wire::OpKey key_;
};

}  // namespace optap::preload::inductor
