#include "tools/analysis/history/step_history.hpp"

#include <algorithm>
#include <iterator>

namespace optap::tools {
namespace {

using capture::HistoryRow;

/// Returns the history of the main process, or if that has none, the longest of the rank.
const capture::ProcessFiles* history_of(const capture::RunFiles& files,
                                        const collector::RunStats& stats) {
  const collector::ProcessStats* const main = stats.main_process();
  if (main != nullptr && files.histories.contains(main->number))
    return &files.histories.at(main->number);
  if (files.histories.empty() || (main != nullptr && !main->steps.list.empty())) return nullptr;
  return &std::ranges::max_element(files.histories, {}, [](const auto& one) {
            return capture::bytes_of(one.second);
          })->second;
}

/// Puts the stored rows and those of the steps that were read into one row of steps.
class RowMerger {
 public:
  RowMerger(const HistoryChoice& choice, std::vector<HistoryRow>& rows)
      : choice_(choice), read_(choice.read), most_(choice.most_rows), rows_(rows) {}

  void add(const HistoryRow& stored) {
    const std::uint64_t end = std::min(stored.end(), choice_.range.end);
    for (std::uint64_t first = std::max(stored.first, choice_.range.first); first < end;) {
      add_read_before(first + 1);
      if (!rows_.empty() && rows_.back().end() > first) {
        first = rows_.back().end();
        continue;
      }
      HistoryRow piece = stored;
      piece.first = first;
      first = read_.empty() ? end : std::min(end, read_.front().first);
      piece.count = static_cast<std::uint32_t>(first - piece.first);
      if (piece.count != stored.count) piece.length = stored.mean() * piece.count;
      append(piece);
    }
  }

  void add_read_before(std::uint64_t end) {
    for (; !read_.empty() && read_.front().first < end; read_ = read_.subspan(1)) {
      if (rows_.empty() || rows_.back().end() <= read_.front().first) append(read_.front());
    }
  }

 private:
  void append(const HistoryRow& row) {
    if (rows_.size() >= most_) {
      capture::thin(rows_, most_ / 2);
      most_ = std::max(most_, rows_.size() / 2 * 3);
    }
    rows_.push_back(row);
  }

  const HistoryChoice& choice_;
  std::span<const HistoryRow> read_;
  std::size_t most_;
  std::vector<HistoryRow>& rows_;
};

}  // namespace

void StepHistory::add_up() {
  fastest.length = trace::Time::max();
  for (const HistoryRow& row : rows) {
    steps += row.count;
    read_steps += row.has(kRead) ? 1 : 0;
    const trace::Time length = row.mean();
    if (length < fastest.length) fastest = {row.first, length};
    if (length >= slowest.length) slowest = {row.first, length};
    if (row.first > 0 || rows.size() == 1) measured.add(row);
  }
  median = capture::median_step(rows);
}

bool StepHistory::has_ops(const HistoryRow& row) const {
  return holds_step(with_ops, row.first) && holds_step(with_ops, row.end() - 1);
}

bool holds_step(const collector::StepSpans& spans, std::uint64_t step) {
  const auto span =
      std::ranges::lower_bound(spans, step, {}, &collector::StepSpans::value_type::second);
  return span != spans.end() && span->first <= step;
}

std::vector<HistoryRow> rows_of(const StepTimes& times, const Breakdown& breakdown) {
  std::vector<HistoryRow> rows;
  rows.reserve(times.steps.size());
  const bool is_sampled = !breakdown.causes.empty();
  for (std::size_t index = 0; index < breakdown.steps.size(); ++index) {
    HistoryRow& row = rows.emplace_back(
        HistoryRow{.first = times.steps[index].number, .length = times.steps[index].length});
    row.set_times(breakdown.steps[index].host, is_sampled ? breakdown.causes[index] : CauseParts{});
    if (times.are_calls) row.set_class(times.steps[index].form.step_class());
    row.flags =
        StepHistory::kRead | HistoryRow::kRecorded | (is_sampled ? HistoryRow::kSampled : 0);
  }
  std::ranges::stable_sort(rows, {}, &HistoryRow::first);
  return rows;
}

std::optional<StepHistory> read_step_history(const capture::RunFiles& files,
                                             collector::RunStats& stats,
                                             const HistoryChoice& choice) {
  const collector::ProcessStats* const main = stats.main_process();
  const capture::ProcessFiles* const stored = history_of(files, stats);
  if (stored == nullptr || !stats.has_jobs_marker ||
      (main != nullptr && main->steps.source == collector::StepSource::job))
    return std::nullopt;

  StepHistory history{
      .source = stats.step_marker.empty() ? collector::StepSource::optimizer
                                          : collector::StepSource::marker,
      .with_ops = stats.steps_with_ops(),
      .is_paused = stats.has_windows() && !stats.journal.windows.contains(capture::kRecent)};
  // Growing would need room for the rows twice. No row takes under three bytes.
  history.rows.reserve(std::min<std::uint64_t>(choice.most_rows, capture::bytes_of(*stored) / 3) +
                       (2 * choice.read.size()));
  RowMerger merger(choice, history.rows);
  capture::HistoryReading reading =
      capture::read_history(*stored, [&](const HistoryRow& row) { merger.add(row); });
  merger.add_read_before(UINT64_MAX);
  for (std::string& damage : reading.damage) {
    if (std::ranges::count(stats.damage, damage) == 0) stats.damage.push_back(std::move(damage));
  }
  if (history.rows.empty()) return std::nullopt;
  history.pid = reading.pid;
  history.has_calls = std::ranges::any_of(
      history.rows, [](const HistoryRow& row) { return row.kind != trace::StepKind::unknown; });
  if (history.has_calls && stats.step_marker.empty()) history.source = collector::StepSource::model;
  history.add_up();
  return history;
}

}  // namespace optap::tools
