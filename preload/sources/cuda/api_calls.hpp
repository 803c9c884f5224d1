#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "preload/sources/cuda/cupti_api.hpp"

namespace optap::preload {

/// A function of the CUDA runtime or driver.
struct CudaCall {
  CUpti_CallbackDomain domain{};
  std::uint32_t id = 0;
  std::string name;       ///< Empty if CUPTI has none for the id.
  bool launches = false;  ///< It may start work on a GPU.
  bool launches_graph = false;
  bool is_noise = false;  ///< It is left out of the trace.
};

/// Asks the loaded CUPTI, so that functions newer than our headers are known too.
class CudaCalls {
 public:
  explicit CudaCalls(const CuptiApi& api);

  [[nodiscard]] const std::vector<CudaCall>& all() const { return calls_; }
  /// Null if the id is out of range.
  [[nodiscard]] const CudaCall* find(CUpti_CallbackDomain domain, std::uint32_t id) const;

 private:
  std::vector<CudaCall> calls_;
};

}  // namespace optap::preload
