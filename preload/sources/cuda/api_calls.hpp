#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "preload/sources/cuda/cupti_api.hpp"

namespace optap::preload {

/// Describes a function of the CUDA runtime or driver.
struct CudaCall {
  CUpti_CallbackDomain domain{};
  std::uint32_t id = 0;
  std::string name;       ///< It is empty if CUPTI has no name for the id.
  bool launches = false;  ///< It may start work on a GPU.
  bool launches_graph = false;
  bool is_noise = false;  ///< It is left out of the trace.
};

/// Lists the functions that the loaded CUPTI knows, even those that are newer than our headers.
class CudaCalls {
 public:
  explicit CudaCalls(const CuptiApi& api);

  [[nodiscard]] const std::vector<CudaCall>& all() const { return calls_; }
  /// Returns null if the id is out of range.
  [[nodiscard]] const CudaCall* find(CUpti_CallbackDomain domain, std::uint32_t id) const;

 private:
  std::vector<CudaCall> calls_;
};

}  // namespace optap::preload
