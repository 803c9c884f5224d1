#include "preload/sources/torch/torchscript_frames.hpp"

#include <algorithm>
#include <charconv>
#include <vector>

#include "preload/sources/python/modules.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload {
namespace {

constinit std::atomic<bool> layout_is_unknown{false};

template <class View>
std::vector<View> elements(const RawVector& raw, bool has_old_strings, std::size_t after_string) {
  const std::size_t stride = StringView::bytes(has_old_strings) + after_string;
  std::vector<View> views;
  if (static_cast<std::size_t>(raw.end - raw.begin) % stride != 0) return views;
  for (const std::byte* at = raw.begin; at != raw.end; at += stride)
    views.emplace_back(at, has_old_strings);
  if (!std::ranges::all_of(views, &View::is_plausible)) views.clear();
  return views;
}

/// Holds what torch says of the running script, outermost first.
class Snapshot {
 public:
  explicit Snapshot(const TorchApi& api) : api_(api), raw_entries_(api.script_stack()) {
    if (raw_entries_.begin == raw_entries_.end) return;
    for (const std::size_t range : fixed::kScriptRangeBytes) {
      if (entries.empty())
        entries = elements<ScriptEntryView>(raw_entries_, api.has_old_strings, range);
      if (api.has_old_strings &&
          !std::ranges::all_of(entries, &ScriptEntryView::has_plausible_range))
        entries.clear();
    }
    if (entries.empty() && !layout_is_unknown.exchange(true))
      report_stack_failure(
          "TorchScript's frames are off: this torch has an unknown layout for them");
    std::ranges::reverse(entries);
    raw_modules_ = api.script_modules();
    modules = elements<StringView>(raw_modules_, api.has_old_strings, 0);
  }
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  ~Snapshot() {
    for (const ScriptEntryView& entry : entries) {
      entry.release_source();
      api_.destroy_script_string(const_cast<std::byte*>(entry.address()));
    }
    for (const StringView& module : modules)
      api_.destroy_script_string(const_cast<std::byte*>(module.address()));
    api_.free_memory(raw_entries_.begin);
    api_.free_memory(raw_modules_.begin);
  }

  std::vector<ScriptEntryView> entries;
  std::vector<StringView> modules;  ///< Each reads "name(Class)::function".

 private:
  const TorchApi& api_;
  RawVector raw_entries_;
  RawVector raw_modules_;
};

/// Torch prints `File "PATH", line N` above the source.
FrameText frame_of(const TorchApi& api, ScriptEntryView entry) {
  constexpr std::string_view kBefore = "  File \"";
  constexpr std::string_view kBetween = "\", line ";
  FrameText frame{.numbers = {.kind = wire::FrameKind::script},
                  .function = std::string(entry.text())};
  const std::string text = api.source_text(entry.range());
  const std::size_t between = text.find(kBetween);
  if (text.starts_with(kBefore) && between != std::string::npos && between >= kBefore.size()) {
    frame.file.assign(text, kBefore.size(), between - kBefore.size());
    std::from_chars(&text[between + kBetween.size()], text.data() + text.size(),
                    frame.numbers.line);
  }
  return frame;
}

/// A script's modules have no address to go by, so their numbers come from their paths.
void mark_modules(const Snapshot& script, std::uint32_t owner, std::vector<FrameText>& frames) {
  if (script.modules.size() != frames.size()) return;
  wire::ModuleName name{.owner = owner};
  for (std::size_t index = 0; index < frames.size(); ++index) {
    const std::string_view text = script.modules[index].text();
    const std::size_t open = text.find('(');
    const std::size_t close = text.find(")::");
    if (close == std::string_view::npos || open > close) continue;
    const std::string_view instance(text.data(), open);
    const std::string its_class(text.data() + open + 1, close - open - 1);
    if (instance == "TOP") name.model = its_class.empty() ? "TorchScript" : its_class;
    if (instance == "SELF" || instance == "CALL_FUNCTION" ||
        (instance == "TOP" && (owner != 0 || its_class.empty())))
      continue;
    if (instance != "TOP") name.path.append(name.path.empty() ? "" : ".").append(instance);
    frames[index].detail = its_class;
    name.module = frames[index].numbers.module =
        python::number_script_module(owner, owner != 0 ? name.path : name.model + '.' + name.path);
    emit_metadata(name);
  }
}

}  // namespace

StackId add_script_frames(const TorchApi& api, FrameTable& table, StackId outer,
                          std::uint32_t owner) {
  if (api.script_stack == nullptr || layout_is_unknown) return outer;
  const Snapshot script(api);
  if (script.entries.empty()) return outer;
  std::uint64_t key = hash_words(wire::kScriptScope, outer);
  for (const ScriptEntryView& entry : script.entries) {
    const auto range = entry.range_identity();
    key = hash_text(hash_text(key, entry.text()),
                    {reinterpret_cast<const char*>(range.data()), range.size()});
  }
  for (const StringView& module : script.modules) key = hash_text(key, module.text());
  if (const StackId* const known = table.find(key)) return *known;

  std::vector<FrameText> frames;
  frames.reserve(script.entries.size());
  for (const ScriptEntryView& entry : script.entries) frames.push_back(frame_of(api, entry));
  mark_modules(script, owner, frames);
  if (frames.size() > wire::kKeptFrames) {
    frames.erase(frames.begin() + 1, frames.end() - wire::kKeptFrames);
    frames[0] = cut_frame();
  }
  const std::optional<StackId> stack = table.define(outer, frames);
  if (stack) table.remember(key, *stack);
  return stack.value_or(outer);
}

}  // namespace optap::preload
