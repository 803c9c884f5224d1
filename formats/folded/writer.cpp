#include "formats/folded/writer.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <unordered_map>

#include "formats/io/text_output.hpp"
#include "formats/text/escape.hpp"
#include "formats/trace/hash.hpp"

namespace optap::folded {
namespace {

namespace fs = std::filesystem;
using trace::Stack;

/// Past this the lines so far are written out. Readers add up lines that repeat.
constexpr std::size_t kMostHeldBytes = std::size_t{64} << 20;

fs::path stacks_in(const fs::path& folder, std::uint32_t rank) {
  return folder / (trace::rank_stem(rank) + ".folded");
}

std::uint64_t hash_of(const Stack& stack) {
  return stack ? stack->hash : 0;
}

void add_part(std::string& line, std::string_view part) {
  if (!line.empty()) line += ';';
  for (const char letter : text::terminal_safe(part)) {
    line += letter == ';' ? std::string_view("\\x3b") : std::string_view(&letter, 1);
  }
}

void add_frames(std::string& line, const Stack& stack, std::uint32_t deeper_than) {
  if (trace::depth_of(stack) <= deeper_than) return;
  add_frames(line, stack->outer, deeper_than);
  const std::string place = stack->place();
  add_part(line, place.empty() ? stack->name() : stack->name() + " (" + place + ')');
}

/// A range would hide the lines of the frame that it is in, and so holds nothing here.
bool holds(const trace::Ancestor& outer, const trace::Cause& inner) {
  const Stack& around = outer.cause->stack;
  if (outer.call->scope == trace::Scope::user || outer.cause->forward != inner.forward)
    return false;
  return outer.call->scope == trace::Scope::backward ||
         hash_of(trace::outermost(inner.stack, trace::depth_of(around))) == hash_of(around);
}

class Writer final : public trace::EventSink {
 public:
  explicit Writer(const fs::path& path) : out_(path) {}

  void on_op(const trace::Op& op) override {
    if (op.call->op->role == trace::Role::step || op.call->async) return;
    chain_.clear();
    std::ranges::copy_if(op.ancestors, std::back_inserter(chain_),
                         [&](const auto& outer) { return holds(outer, op.cause); });
    chain_.push_back({op.call.get(), &op.cause});
    std::uint64_t key = hash_of(op.cause.forward);
    for (const trace::Ancestor& link : chain_)
      key = trace::mix(0, std::array{key, link.call->op->name_hash, hash_of(link.cause->stack)});

    trace::Time*& total = totals_[key];
    if (total == nullptr) {
      const auto line = lines_.try_emplace(chain_text()).first;
      held_bytes_ += line->first.size();
      total = &line->second;
    }
    *total += op.self;
    if (held_bytes_ > kMostHeldBytes) write_lines();
  }

  void on_run_end() override {
    write_lines();
    out_.commit();
  }

 private:
  // A backward op stands under the stack of its forward op, in place of that of `backward()`.
  [[nodiscard]] std::string chain_text() const {
    std::string line;
    const Stack* before = &trace::kNoStack;
    if (const trace::Cause& first = *chain_.front().cause; first.forward) {
      add_frames(line, first.forward, 0);
      before = &first.stack;
    }
    for (const trace::Ancestor& link : chain_) {
      add_frames(line, link.cause->stack, trace::shared_depth(*before, link.cause->stack));
      add_part(line, link.call->op->name);
      before = &link.cause->stack;
    }
    return line;
  }

  void write_lines() {
    for (const auto& [line, time] : lines_) out_ << line << " " << time.count() << "\n";
    lines_.clear();
    totals_.clear();
    held_bytes_ = 0;
  }

  io::TextOutput out_;
  std::vector<trace::Ancestor> chain_;
  std::map<std::string, trace::Time> lines_;
  std::unordered_map<std::uint64_t, trace::Time*> totals_;
  std::size_t held_bytes_ = 0;
};

}  // namespace

std::unique_ptr<trace::EventSink> make_writer(const trace::Run& run, const fs::path& folder) {
  io::make_folders(folder);
  return std::make_unique<Writer>(stacks_in(folder, run.rank));
}

std::vector<fs::path> existing_files(const fs::path& folder, std::uint32_t rank) {
  return io::if_present(stacks_in(folder, rank));
}

}  // namespace optap::folded
