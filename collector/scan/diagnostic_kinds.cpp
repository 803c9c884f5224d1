#include <algorithm>
#include <iterator>

#include "collector/scan/diagnostics.hpp"

namespace optap::collector {
// This namespace keeps the short names from the other files that are compiled with this one.
namespace diagnostic_rows {

using enum DiagnosticKind;
using enum Severity;

/// The remedy is empty where the user can do nothing that helps in every case.
constexpr DiagnosticInfo kDiagnosticTable[] = {
    {damaged, "damaged", error, LostSteps::any,
     "A file of the capture is truncated, corrupt or missing.",
     "Copy the capture again, or record it again."},
    {incomplete, "incomplete", error, LostSteps::last,
     "The collector was killed, or is still running.",
     "If the job is still running, read the capture again after it ends."},
    {stopped, "stopped", error, LostSteps::last, "The disk was full, or a write failed.",
     "Free some disk space, or record to another folder with -o."},
    {no_torch, "no_torch", error, LostSteps::none,
     "No traced process loaded PyTorch or started CUDA.",
     "Run optap doctor with the same command to find out why."},
    {no_window, "no_window", error, LostSteps::none,
     "The job was paused throughout, or ended before its window.",
     "Start the window earlier, or open one with optap trigger."},
    {evicted, "evicted", data_loss, LostSteps::middle,
     "The capture reached its size limit, or the disk was nearly full.",
     "Raise --max-size, free some disk space, or record fewer steps."},
    {untraced, "untraced", data_loss, LostSteps::maybe_last,
     "A process or thread could not be traced.", "Remove the obstacle that the message names."},
    {history, "history", data_loss, LostSteps::none,
     "The history of steps found no room, even thinned.",
     "Raise --max-size, or free some disk space."},
    {dropped, "dropped", data_loss, LostSteps::none, "The collector fell behind the job.",
     "Leave the collector a free core, or record less."},
    {skipped, "skipped", data_loss, LostSteps::none,
     "A newer optap wrote records that this one does not know.",
     "Read the capture with the optap that recorded it."},
    {arguments, "arguments", data_loss, LostSteps::none,
     "An op's arguments were too large or too deeply nested, or its ring was full.", ""},
    {degraded, "degraded", data_loss, LostSteps::none,
     "optap does not know the memory layout of this build of PyTorch.",
     "Upgrade optap, or use a supported PyTorch."},
    {stacks, "stacks", data_loss, LostSteps::none, "Some stacks or Python calls could not be read.",
     "Run optap doctor with the same command to find out why."},
    {memory, "memory", data_loss, LostSteps::none, "Allocations were dropped, or none was seen.",
     ""},
    {no_gpu, "no_gpu", data_loss, LostSteps::none,
     "GPU tracing was off, ended early or lacks a kind of record.",
     "Run optap doctor with the same command to find out why."},
    {gpu_lost, "gpu_lost", data_loss, LostSteps::none,
     "A buffer was full or unreadable, or GPU work was still running when tracing ended.", ""},
    {cubin, "cubin", data_loss, LostSteps::none,
     "A cubin was too large, found no room or cannot be parsed.", ""},
    {index_data, "index_data", data_loss, LostSteps::none,
     "Values of integer tensors were over the budget, found no room or could not be copied.",
     "If they were over the budget, raise --index-budget."},
    {generated, "generated", data_loss, LostSteps::none,
     "A source file of torch.compile was already deleted, or found no room.",
     "Trace the job from its start, with enough disk space."},
    {missing_rank, "missing_rank", data_loss, LostSteps::none,
     "A rank did not start, was not traced or wrote to another folder.",
     "Trace every rank, and gather their runs in one folder."},
    {import_truncated, "import", error, LostSteps::last, "An imported trace is cut off.",
     "Copy the trace again, or record it again."},
    {import_gap, "import", data_loss, LostSteps::none,
     "An imported trace lacks something, or has events that optap does not read.", ""},
    {stalled, "stalled", notice, LostSteps::none,
     "The job waited 10 ms or more in all for the collector.",
     "Leave the collector a free core, or record less."},
    {sampling, "sampling", notice, LostSteps::none,
     "Samples of threads, or a part of them, are missing, so some causes of slow steps go unnamed.",
     "Run optap doctor with the same command to find out why."},
    {gpu_clock, "gpu_clock", notice, LostSteps::none,
     "The wall clock was set during the run, so nearby GPU times may be off.", ""},
    {gpu_xid, "gpu_xid", notice, LostSteps::none,
     "The driver reported an XID error on a GPU that the job can see. Any process may be the "
     "cause.",
     "Read the kernel's log (dmesg), and look the number up in NVIDIA's catalog of XID errors."},
    {unfinished, "unfinished", notice, LostSteps::none,
     "A process died inside an op, or the op's end was lost.", ""},
    {dead_rank, "dead_rank", notice, LostSteps::none,
     "A rank failed, or exited without destroy_process_group.",
     "Look in that rank's log for the cause."},
    {launches, "launches", notice, LostSteps::none, "The ranks may belong to two different jobs.",
     "Give each job its own capture folder, or choose one with --run."},
    {early_calls, "early_calls", notice, LostSteps::none,
     "The job called a model many times, and then made an optimizer.",
     "To keep the calls as steps, give --step-marker the model's class."},
    {no_marker, "no_marker", notice, LostSteps::none,
     "No op, range, module or function has the name given to --step-marker.",
     "Give --step-marker a name that the summary lists."},
};
static_assert(std::ranges::is_sorted(kDiagnosticTable, {}, &DiagnosticInfo::kind) &&
              std::size(kDiagnosticTable) == static_cast<std::size_t>(no_marker) + 1);

}  // namespace diagnostic_rows

std::span<const DiagnosticInfo> diagnostic_table() {
  return diagnostic_rows::kDiagnosticTable;
}

std::string_view name_of(Severity severity) {
  constexpr std::string_view kNames[] = {"error", "data_loss", "notice"};
  return kNames[static_cast<std::size_t>(severity)];
}

}  // namespace optap::collector
