#include "preload/stacks/frame_table.hpp"

#include <xxhash.h>

#include "preload/base/warn.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload {
namespace {

std::string bounded(const std::string& text) {
  return text.size() <= kMaxFrameTextBytes ? text
                                           : std::string(text.data(), kMaxFrameTextBytes) + "...";
}

}  // namespace

FrameText cut_frame() {
  return {.numbers = {.kind = wire::FrameKind::cut}};
}

std::uint64_t hash_text(std::uint64_t hash, std::string_view text) {
  return hash_words(hash, 0, XXH3_64bits(text.data(), text.size()));
}

void report_stack_failure(const std::string& text) {
  warn({text});
  emit_metadata(wire::StackDiagnostic{text});
}

void FrameTable::forget_addresses(std::uint32_t epoch) {
  epoch_ = epoch;
  // Clearing takes as long as the table is wide, and some jobs come here at every step.
  if (by_address_.size() * 64 < by_address_.bucket_count()) by_address_ = {};
  by_address_.clear();
  stacks_.clear();
}

void FrameTable::remember(std::uint64_t key, StackId stack) {
  if (stacks_.size() >= wire::kFrameSlots) forget_addresses(epoch_);
  by_address_[key] = stacks_.size();
  stacks_.emplace_back(key, stack);
}

void FrameTable::make_room() {
  if (by_content_.size() + (2 * wire::kMaxStackDepth) < wire::kFrameSlots) return;
  by_content_.clear();
  forget_addresses(epoch_);
  ++generation_;
}

std::optional<StackId> FrameTable::define(StackId outer, std::span<const FrameText> frames) {
  for (const FrameText& frame : frames) {
    std::uint64_t key =
        hash_text(outer, {reinterpret_cast<const char*>(&frame.numbers), sizeof frame.numbers});
    for (const std::string* text : {&frame.function, &frame.file, &frame.detail})
      key = hash_text(key, *text);
    if (const auto found = by_content_.find(key); found != by_content_.end()) {
      outer = found->second;
      continue;
    }
    if (by_content_.size() + 1 == wire::kFrameSlots) return std::nullopt;
    const wire::FrameRecord record{
        .slot = static_cast<StackId>(by_content_.size() + 1),
        .outer = outer,
        .function_bytes = static_cast<std::uint32_t>(bounded(frame.function).size()),
        .file_bytes = static_cast<std::uint32_t>(bounded(frame.file).size()),
        .numbers = frame.numbers};
    const std::string texts = bounded(frame.function) + bounded(frame.file) + bounded(frame.detail);
    if (!ring_.put(wire::RecordKind::frame, record, texts)) return std::nullopt;
    by_content_[key] = outer = record.slot;
  }
  return outer;
}

}  // namespace optap::preload
