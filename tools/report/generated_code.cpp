#include "tools/report/generated_code.hpp"

#include <span>

#include "tools/analysis/base/top_k.hpp"
#include "tools/report/json_budget.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::report {
namespace {

constexpr std::size_t kMostSources = 200;
constexpr std::size_t kLongestSource = std::size_t{48} << 10;

}  // namespace

void GeneratedCode::on_process(const trace::Process& process) {
  for (const trace::GeneratedFile* file : process.generated)
    files_.try_emplace(file->name, File{*file, process.read_content});
}

void GeneratedCode::on_gpu_activity(const trace::GpuActivity& activity) {
  if (activity.kernel == nullptr) return;
  for (const std::string& name : activity.kernel->sources) {
    if (const auto file = files_.find(name); file != files_.end())
      file->second.in_kernels += activity.end - activity.begin;
  }
}

void GeneratedCode::on_run_end() {
  std::vector<const File*> files;
  files.reserve(files_.size());
  for (const auto& [name, file] : files_) files.push_back(&file);
  tools::keep_top(files, kMostSources, &File::in_kernels);
  for (const File* file : files) {
    const auto content = file->read(file->generated.content);
    if (!content) continue;
    texts_.push_back(text::JsonObject()
                         .add("name", short_name(file->generated.name))
                         .add("kernel", short_name(file->generated.kernel))
                         .add("bytes", content->size())
                         .add("cut", content->size() > kLongestSource)
                         .add("text", tools::shortened(*content, kLongestSource)));
  }
}

text::Json GeneratedCode::json(std::size_t bytes) const {
  return fitted(bytes, texts_.size(), [this](std::size_t count) {
    return text::JsonObject()
        .add("left_out", files_.size() - count)
        .add("files", text::json_rows(std::span(texts_).first(count), std::identity()))
        .line();
  });
}

}  // namespace optap::report
