#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "formats/trace/kernel_table.hpp"

namespace optap::tools {

/// How much of a stretch of time some spans cover. They may come in any order, within reason.
class Cover {
 public:
  void add(trace::Time begin, trace::Time end);
  void add_within_extent(trace::Time begin, trace::Time end);

  [[nodiscard]] trace::Time covered();
  /// From the first begin to the last end.
  [[nodiscard]] trace::Time extent() const { return last_ - first_; }

 private:
  void merge();

  std::vector<std::pair<trace::Time, trace::Time>> spans_;
  trace::Time settled_{};  ///< Covered before `settled_until_`, by spans that are forgotten.
  trace::Time settled_until_ = trace::Time::min();
  trace::Time first_ = trace::Time::max();
  trace::Time last_ = trace::Time::min();
};

/// What one process did on one device.
struct DeviceUse {
  std::int32_t pid = 0;
  std::uint32_t id = 0;
  std::string name;
  trace::Time busy{};
  trace::Time idle{};
};

struct GpuReport {
  std::vector<DeviceUse> devices;
  /// A row a name, with the resources of the launch configuration that took the most time.
  std::vector<trace::KernelRow> top_kernels;
  trace::Time all_kernels{};
  std::uint64_t calls = 0;
  std::uint64_t launches_checked = 0;
  std::uint64_t launches_misplaced = 0;
};

class GpuTotals final : public trace::EventSink {
 public:
  void on_process(const trace::Process& process) override { process_ = process; }
  void on_gpu_activity(const trace::GpuActivity& activity) override;
  void on_process_end() override;

  [[nodiscard]] GpuReport report(std::size_t top) const;

 private:
  trace::Process process_;
  std::map<std::uint32_t, Cover> busy_;
  trace::KernelTable kernels_;
  GpuReport report_;
};

}  // namespace optap::tools
