#include "tools/control/saved_window.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <stdexcept>
#include <system_error>

#include "collector/assemble/export.hpp"
#include "formats/io/file.hpp"
#include "formats/text/escape.hpp"
#include "formats/text/units.hpp"
#include "tools/analysis/summary_text.hpp"
#include "tools/console.hpp"

namespace optap::tools {
namespace {

namespace fs = std::filesystem;

/// A larger window would keep the user waiting for a few lines.
constexpr std::uint64_t kMostBytesDescribed = 8 << 20;

fs::path folder_of(const fs::path& file) {
  return fs::absolute(file).parent_path();
}

void write_log_file(const capture::RunFiles& files, const collector::RunSurvey& survey,
                    const fs::path& file, Progress& progress) {
  const io::TemporaryFolder beside(folder_of(file));
  collector::export_run(files, survey, {{"kineto", beside.path()}},
                        {.progress = progress.second_pass()});
  fs::rename(fs::directory_iterator(beside.path())->path(), file);
  say("wrote the kineto export to " + file.string());
}

}  // namespace

void check_log_file(const std::optional<fs::path>& log_file, bool force) {
  if (!log_file) return;
  if (fs::is_directory(*log_file) || !log_file->has_filename())
    throw std::runtime_error(
        fmt::format("ACTIVITIES_LOG_FILE names a folder, {}", log_file->string()));
  if (!force && !io::if_present(*log_file).empty()) {
    throw std::runtime_error(
        fmt::format("{} exists; name another ACTIVITIES_LOG_FILE, or give --force to replace it",
                    log_file->string()));
  }
  io::make_folders(folder_of(*log_file));
  if (access(folder_of(*log_file).c_str(), W_OK) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot write " + log_file->string());
}

void present(const control::Saved& window, const std::optional<fs::path>& log_file) {
  print((isatty(STDOUT_FILENO) != 0 ? text::terminal_safe(window.folder) : window.folder) + '\n');
  if (!window.remark.empty()) say(window.remark);
  std::error_code unseen;
  if (!log_file && !fs::is_directory(window.folder, unseen))
    return say("that path is as the job sees it");

  const capture::RunFiles files = capture::open_run(window.folder);
  if (log_file || files.bytes <= kMostBytesDescribed) {
    Progress progress("reading", files.bytes);
    const collector::RunSurvey survey = collector::survey_run(files, {}, progress.first_pass());
    for (const std::string& line : summary_lines(survey)) say(line);
    if (log_file) write_log_file(files, survey, *log_file, progress);
  } else {
    say("saved " + text::byte_size(files.bytes));
  }
  say("next: optap summary " + text::shell_quoted(window.folder));
}

}  // namespace optap::tools
