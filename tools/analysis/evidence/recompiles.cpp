#include "tools/analysis/evidence/recompiles.hpp"

#include <optional>
#include <string_view>

namespace optap::tools {
namespace {

constexpr std::chrono::milliseconds kShortestCompilation{5};
constexpr std::size_t kMostRegions = 1 << 16;

/// A region's name ends in "FRAME/VERSION", where torch is recent enough to say.
bool is_later_version(std::string_view region) {
  return region.find('/') != std::string_view::npos && !region.ends_with("/0");
}

}  // namespace

void Recompiles::add(const trace::Op& op, const OpClass& op_class) {
  const trace::Operator& what = *op.call->op;
  const std::pair key(op.thread.tid, op.ancestors.size());
  if (op_class.kind == OpKind::guard_check) {
    checks_[key] = {op.parent, op.begin, op.end};
    return;
  }
  // An older torch has a range around each compilation, and does not tell a first from a later one.
  if (op_class.kind == OpKind::compilation) {
    if (steps_.size() > 1) {
      recompiles.add(op.begin, op.end - op.begin, op.cause.stack);
      if (const auto check = checks_.find(key); check != checks_.end())
        check->second.is_spent = true;
    }
    return;
  }

  std::optional<GuardCheck> check;
  if (const auto node = checks_.extract(key); node && node.mapped().parent == op.parent)
    check = node.mapped();
  if (op_class.in_region)
    breaks.add(op.begin, check ? check->end - check->begin : trace::Time{}, op.cause.stack);

  // A newer one has none. It compiles between the check that fails and the new region.
  if (known_regions_.size() >= kMostRegions) known_regions_.clear();
  const bool is_new = known_regions_.insert(what.name_hash).second;
  if (is_new && check && !check->is_spent && op.begin - check->end >= kShortestCompilation &&
      is_later_version(what.name))
    recompiles.add(check->end, op.begin - check->end, op.cause.stack);
}

}  // namespace optap::tools
