#include "tests/unit/support.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

namespace optap::test {

namespace {

std::vector<trace::FrameContent> frames_of(const trace::Stack& stack) {
  std::vector<trace::FrameContent> frames;
  for (const trace::Frame* frame = stack.get(); frame != nullptr; frame = frame->outer.get())
    frames.push_back(*frame);
  return frames;
}

}  // namespace

void Recorder::on_position(const capture::Position& position) {
  moments.emplace_back(position.ticks.count, frames_of(position.stack), position.is_call);
}

void Recorder::on_allocation(const capture::Allocation& allocation) {
  moments.emplace_back(allocation.ticks.count, frames_of(allocation.stack), allocation.change);
}

void Recorder::on_thread(const capture::ThreadInfo& thread) {
  threads_.push_back(thread);
  open_.push_back(0);
}

void Recorder::on_begin(const capture::Begin& begin) {
  ++open_.at(begin.thread);
  const trace::Call& call = *begin.call;
  keep({.is_begin = true,
        .thread = threads_[begin.thread],
        .ticks = begin.ticks.count,
        .sequence = begin.sequence,
        .name = call.op->name,
        .schema = call.op->schema,
        .scope = call.scope,
        .async = call.async,
        .forward_thread = call.forward_thread,
        .stack = frames_of(begin.stack)},
       call.inputs, begin.inputs);
}

void Recorder::on_end(const capture::End& end) {
  if (end.above >= open_.at(end.thread)--) FAIL("an op ends that is not open");
  keep({.unfinished = end.unfinished,
        .thread = threads_[end.thread],
        .ended_by = threads_.at(end.ended_by),
        .above = end.above,
        .ticks = end.ticks.count},
       *end.result, end.outputs);
}

void Recorder::keep(Kept kept, const trace::Signature& signature,
                    const capture::RawOperands& operands) {
  if (operands.numbers.size() != signature.number_count() ||
      operands.tensors.size() != signature.tensors().size()) {
    FAIL("operands do not match their signature");
  }
  kept.coverage = signature.coverage();
  kept.values = signature.values();
  kept.numbers.assign(operands.numbers.begin(), operands.numbers.end());
  kept.tensors.assign(operands.tensors.begin(), operands.tensors.end());
  records.push_back(std::move(kept));
}

std::uint64_t Recorder::begins() const {
  return static_cast<std::uint64_t>(std::ranges::count_if(records, &Kept::is_begin));
}

std::uint64_t Recorder::still_open() const {
  return std::accumulate(open_.begin(), open_.end(), std::uint64_t{0});
}

std::filesystem::path put(const io::TemporaryFolder& folder, const std::string& name,
                          std::string_view bytes) {
  std::filesystem::path path = folder.path() / name;
  std::filesystem::remove(path);
  io::File::create(path).write(bytes);
  return path;
}

}  // namespace optap::test
