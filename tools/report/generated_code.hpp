#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "formats/base/json_writer.hpp"
#include "formats/trace/events.hpp"

namespace optap::report {

/// The code that torch.compile generated, with that of the costliest kernels first.
class GeneratedCode final : public trace::EventSink {
 public:
  void on_process(const trace::Process& process) override;
  void on_gpu_activity(const trace::GpuActivity& activity) override;
  void on_run_end() override;

  [[nodiscard]] text::Json json(std::size_t bytes) const;

 private:
  struct File {
    trace::GeneratedFile generated;
    trace::ContentReader read;
    trace::Time in_kernels{};
  };

  std::map<std::string, File> files_;
  std::vector<text::JsonObject> texts_;
};

}  // namespace optap::report
