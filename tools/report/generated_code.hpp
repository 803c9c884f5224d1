#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "formats/base/json_writer.hpp"
#include "formats/trace/event_sink.hpp"

namespace optap::report {

/// Gathers the code that torch.compile generated, with that of the costliest kernels first.
class GeneratedCode final
    : public trace::Ignoring<trace::Thread, trace::Op, trace::Gap, trace::FrameSpan,
                             trace::Allocation, trace::TrackEvent, trace::GpuRange, trace::Resource,
                             trace::ProcessEnd> {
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
