#pragma once

#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "collector/host/procfs.hpp"
#include "collector/ingest/ring_merger.hpp"
#include "collector/store/process_store.hpp"
#include "formats/wire/shared_ring.hpp"

namespace optap::collector {

/// The window that the collector has ordered, as its processes need to know it.
class OrderedWindow {
 public:
  virtual ~OrderedWindow() = default;

  /// As in its orders.
  [[nodiscard]] virtual std::uint32_t id() const = 0;
  /// A process has opened it. Returns the number of its folder.
  virtual std::uint32_t on_opened() = 0;
};

/// A process of the job, with its rings, its control block and its part of the capture.
class TracedProcess {
 public:
  using Phase = WindowPhase;

  /// `make_drain` is given the store.
  template <class MakeDrain>
  TracedProcess(pid_t pid, ProcessStore store, const MakeDrain& make_drain)
      : watch_(pid), store_(std::move(store)), drain_(make_drain(store_)) {}

  void add_ring(const wire::Hello& hello, wire::SharedRing memory) {
    drain_.add_ring(hello, std::move(memory));
  }
  void add_control(wire::SharedControl control) { control_.emplace(std::move(control)); }

  /// The window that it opens next holds it from its start, so set-up is told from the first step.
  void expect_from_start() { is_from_start_ = true; }

  /// As `RingMerger::drain`, and opens and closes the store where the process did.
  double drain(wire::Ticks horizon, OrderedWindow* window);
  /// For one that has gone. Returns its control block, if it waits for an answer there.
  std::optional<wire::SharedControl> finish(wire::Ticks now, OrderedWindow* window);
  /// The window is over, whatever the process does. False if that had to be forced.
  bool leave_window(wire::Ticks now);
  /// Has it turn every source off, for good.
  void dismiss();

  /// Does nothing if it has been told so already.
  void give(const wire::ControlCommand& order);
  /// Sets `is_gone`, and shows the process that the collector is not.
  void check(wire::Ticks now);
  void mark_gone() { is_gone_ = true; }

  [[nodiscard]] bool is_gone() const { return is_gone_; }
  [[nodiscard]] bool is_exiting() const { return control_ && control_->block().exiting != 0; }
  [[nodiscard]] bool is_opening() const {
    return control_ && control_->block().turned_on != control_->block().opened.window;
  }
  [[nodiscard]] bool takes_orders() const { return control_.has_value(); }
  [[nodiscard]] pid_t pid() const { return watch_.pid(); }
  [[nodiscard]] Phase phase() const { return phase_; }
  /// That have ended, by the job's marker.
  [[nodiscard]] std::uint64_t steps() const;
  [[nodiscard]] ProcessStore& store() { return store_; }
  [[nodiscard]] const ProcessStore& store() const { return store_; }

 private:
  /// Drains up to the edge, if the process has passed it before `horizon`. One that is dormant
  /// passes it at `horizon`, if `is_ordered` to.
  std::optional<wire::Ticks> reach(const wire::ControlBlock::Edge& edge, std::uint32_t window,
                                   bool is_ordered, wire::Ticks horizon, double& fullest);
  [[nodiscard]] bool is_dormant() const { return control_->block().dormant != 0; }
  double follow_edges(wire::Ticks horizon, OrderedWindow* window);
  void close_window(wire::Ticks ticks);
  void pause(wire::Ticks now);

  ProcessWatch watch_;
  ProcessStore store_;
  RingMerger drain_;
  std::optional<wire::SharedControl> control_;
  std::optional<std::tuple<wire::CommandKind, std::uint32_t, std::uint64_t>> given_;
  Phase phase_ = Phase::outside;
  bool is_from_start_ = false;
  bool has_settled_ = false;
  bool is_gone_ = false;
  wire::Ticks last_seen_;
};

using TracedProcesses = std::vector<std::unique_ptr<TracedProcess>>;

}  // namespace optap::collector
