#include <algorithm>
#include <iterator>

#include "collector/scan/diagnostics.hpp"

namespace optap::collector {
namespace {

/// The remedy is empty where the user can do nothing that helps in every case.
constexpr DiagnosticInfo kDiagnosticTable[] = {
    {DiagnosticKind::damaged, "damaged", Severity::error, LostSteps::any,
     "A file of the capture is truncated, corrupt or missing.",
     "Copy the capture again, or record it again."},
    {DiagnosticKind::incomplete, "incomplete", Severity::error, LostSteps::last,
     "The collector was killed, or is still running.",
     "If the job is still running, read the capture again after it ends."},
    {DiagnosticKind::stopped, "stopped", Severity::error, LostSteps::last,
     "The disk was full, or a write failed.",
     "Free some disk space, or record to another folder with -o."},
    {DiagnosticKind::no_torch, "no_torch", Severity::error, LostSteps::none,
     "No traced process loaded PyTorch or started CUDA.",
     "Run optap doctor with the same command to find out why."},
    {DiagnosticKind::no_window, "no_window", Severity::error, LostSteps::none,
     "The job was paused throughout, or ended before its window.",
     "Start the window earlier, or open one with optap trigger."},
    {DiagnosticKind::evicted, "evicted", Severity::data_loss, LostSteps::middle,
     "The capture reached its size limit, or the disk was nearly full.",
     "Raise --max-size, free some disk space, or record fewer steps."},
    {DiagnosticKind::untraced, "untraced", Severity::data_loss, LostSteps::maybe_last,
     "A process or thread could not be traced.", "Remove the obstacle that the message names."},
    {DiagnosticKind::dropped, "dropped", Severity::data_loss, LostSteps::none,
     "The collector fell behind the job.", "Leave the collector a free core, or record less."},
    {DiagnosticKind::skipped, "skipped", Severity::data_loss, LostSteps::none,
     "A newer optap wrote records that this one does not know.",
     "Read the capture with the optap that recorded it."},
    {DiagnosticKind::arguments, "arguments", Severity::data_loss, LostSteps::none,
     "An op's arguments were too large or too deeply nested, or its ring was full.", ""},
    {DiagnosticKind::degraded, "degraded", Severity::data_loss, LostSteps::none,
     "optap does not know the memory layout of this build of PyTorch.",
     "Upgrade optap, or use a supported PyTorch."},
    {DiagnosticKind::stacks, "stacks", Severity::data_loss, LostSteps::none,
     "Some stacks or Python calls could not be read.",
     "Run optap doctor with the same command to find out why."},
    {DiagnosticKind::memory, "memory", Severity::data_loss, LostSteps::none,
     "Allocations were dropped, or none was seen.", ""},
    {DiagnosticKind::no_gpu, "no_gpu", Severity::data_loss, LostSteps::none,
     "GPU tracing was off, ended early or lacks a kind of record.",
     "Run optap doctor with the same command to find out why."},
    {DiagnosticKind::gpu_lost, "gpu_lost", Severity::data_loss, LostSteps::none,
     "A buffer was full or unreadable, or GPU work was still running when tracing ended.", ""},
    {DiagnosticKind::cubin, "cubin", Severity::data_loss, LostSteps::none,
     "A cubin was too large, found no room or cannot be parsed.", ""},
    {DiagnosticKind::index_data, "index_data", Severity::data_loss, LostSteps::none,
     "Values of integer tensors were over the budget, found no room or could not be copied.",
     "If they were over the budget, raise --index-budget."},
    {DiagnosticKind::generated, "generated", Severity::data_loss, LostSteps::none,
     "A source file of torch.compile was already deleted, or found no room.",
     "Trace the job from its start, with enough disk space."},
    {DiagnosticKind::missing_rank, "missing_rank", Severity::data_loss, LostSteps::none,
     "A rank did not start, was not traced or wrote to another folder.",
     "Trace every rank, and gather their runs in one folder."},
    {DiagnosticKind::import_truncated, "import", Severity::error, LostSteps::last,
     "An imported trace is cut off.", "Copy the trace again, or record it again."},
    {DiagnosticKind::import_gap, "import", Severity::data_loss, LostSteps::none,
     "An imported trace lacks something, or has events that optap does not read.", ""},
    {DiagnosticKind::stalled, "stalled", Severity::notice, LostSteps::none,
     "The job waited 10 ms or more in all for the collector.",
     "Leave the collector a free core, or record less."},
    {DiagnosticKind::gpu_clock, "gpu_clock", Severity::notice, LostSteps::none,
     "The wall clock was set during the run, so nearby GPU times may be off.", ""},
    {DiagnosticKind::unfinished, "unfinished", Severity::notice, LostSteps::none,
     "A process died inside an op, or the op's end was lost.", ""},
    {DiagnosticKind::dead_rank, "dead_rank", Severity::notice, LostSteps::none,
     "A rank failed, or exited without destroy_process_group.",
     "Look in that rank's log for the cause."},
    {DiagnosticKind::launches, "launches", Severity::notice, LostSteps::none,
     "The ranks may belong to two different jobs.",
     "Give each job its own capture folder, or choose one with --run."},
    {DiagnosticKind::no_marker, "no_marker", Severity::notice, LostSteps::none,
     "No op or range has the name given to --step-marker.",
     "Give --step-marker a name that the summary lists."},
};
static_assert(std::ranges::is_sorted(kDiagnosticTable, {}, &DiagnosticInfo::kind) &&
              std::size(kDiagnosticTable) ==
                  static_cast<std::size_t>(DiagnosticKind::no_marker) + 1);

}  // namespace

std::span<const DiagnosticInfo> diagnostic_table() {
  return kDiagnosticTable;
}

std::string_view name_of(Severity severity) {
  constexpr std::string_view kNames[] = {"error", "data_loss", "notice"};
  return kNames[static_cast<std::size_t>(severity)];
}

}  // namespace optap::collector
