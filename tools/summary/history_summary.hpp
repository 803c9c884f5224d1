/// These show the parts of a summary that cover the whole run: its incidents and all its steps.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "formats/base/json_writer.hpp"
#include "tools/summary/summary.hpp"

namespace optap::tools {

void add_incidents(TextPage& page, const Summary& summary);
text::Json incidents_json(const Summary& summary);

/// These two need a summary that has a history. The first says which steps have their ops.
void add_history_notes(TextPage& page, const Summary& summary);
text::Json history_json(const Summary& summary);

/// Holds what is known of a step, or of several that the history has joined. What is unknown is
/// null.
struct StepRow {
  std::uint64_t number = 0;
  std::uint64_t count = 1;
  std::optional<trace::Time> begin;
  trace::Time length{};
  bool has_ops = true;
  trace::StepForm form;
  HostParts host{};
  const GpuParts* gpu = nullptr;
  const CauseParts* other = nullptr;
  std::optional<CauseParts> causes;
  std::optional<trace::Time> evaluation;
};

/// These two call `take` with each step, up to `most` of them.
void for_each_step(const Summary& summary, std::size_t most,
                   const std::function<void(const StepRow&)>& take);
void for_each_step_json(const Summary& summary, std::size_t most,
                        const std::function<void(std::string_view)>& take);

/// Returns the closing line of `optap run` on incidents, which must not be empty.
std::string incidents_in_words(std::span<const capture::IncidentKind> kinds);

}  // namespace optap::tools
