#include "tools/processor/frame_spans.hpp"

#include <algorithm>
#include <span>

namespace optap::tools {

void FrameSpans::move(std::size_t floor, const trace::Stack& stack, std::uint32_t depth,
                      trace::Time before, trace::Time now) {
  wanted_.clear();
  for (const trace::Stack* rest = &stack; trace::depth_of(*rest) > depth; rest = &(*rest)->outer)
    wanted_.push_back(rest);
  std::size_t kept = std::min(floor, open_.size());
  for (; kept < open_.size() && !wanted_.empty() &&
         open_[kept].frame->call_hash == (*wanted_.back())->call_hash;
       ++kept)
    wanted_.pop_back();
  close(kept, before);

  for (; !wanted_.empty(); wanted_.pop_back()) {
    const trace::Stack& frame = *wanted_.back();
    const auto parent = std::find_if(open_.rbegin(), open_.rend(), [&](const Open& outer) {
      return (outer.frame->kind == trace::FrameKind::native) ==
             (frame->kind == trace::FrameKind::native);
    });
    // Viewers cannot tell which of two spans with the same times holds the other.
    const trace::Time lead(inferred_ ? 2 * wanted_.size() : 0);
    open_.push_back(
        {frame, ++last_id_, parent != open_.rend() ? parent->id : 0, std::max(before, now - lead)});
  }
}

void FrameSpans::close(std::size_t floor, trace::Time end, bool unfinished) {
  if (floor >= open_.size()) return;
  const auto counted_of = [&](const Open& span) {
    return counted_.overlap(span.begin, std::max(end, span.begin));
  };
  for (std::size_t index = std::max<std::size_t>(floor, 1); index < open_.size(); ++index)
    open_[index - 1].inside += counted_of(open_[index]);
  // The outermost goes first, which is how viewers order spans that have the same times.
  for (const Open& span : std::span(open_).subspan(floor)) {
    sink_.on_frame_span({thread_, span.frame, span.id, span.parent, span.begin,
                         std::max(end, span.begin), counted_of(span) - span.inside, inferred_,
                         unfinished});
  }
  open_.resize(floor);
}

}  // namespace optap::tools
