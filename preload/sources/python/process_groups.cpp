#include "preload/sources/python/process_groups.hpp"

#include <cstdlib>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "formats/wire/rank_list.hpp"
#include "preload/base/errno_guard.hpp"
#include "preload/sources/python/abi/objects.hpp"
#include "preload/sources/python/pending_calls.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload::python {
namespace {

constexpr const char* kC10d = "torch.distributed.distributed_c10d";

/// Torch lists a group's ranks some hundred instructions after it registers the group, and Python
/// makes up to 32 pending calls between two instructions.
constexpr std::uint32_t kMaxPolls = 100'000;

struct Groups {
  std::uint32_t session = 0;
  std::set<std::string> emitted;
  std::uint32_t polls_left = 0;
  const Object* awaited = nullptr;  ///< This is the newest group. It is only ever compared.
  bool has_failed = false;
};

Groups& groups() {
  static auto* const state = new Groups;
  return *state;
}

/// Returns a borrowed reference. It compares identities, since a look-up would run `__hash__`.
Object* entry_for(const Object* group, const Reference& table) {
  Object* found = nullptr;
  for_each_entry(table.get(), [&](Object* key, Object* value) {
    if (key == group) found = value;
  });
  return found;
}

std::uint32_t rank_in(Object* number) {
  int overflow = 0;
  const long long value =
      is_instance(number, api.integer_type) ? api.integer_value(number, &overflow) : -1;
  return value >= 0 && value < wire::kMostRanks ? static_cast<std::uint32_t>(value)
                                                : wire::kMostRanks;
}

bool emit_rank(Object* group, std::size_t world_size) {
  const std::uint32_t rank = rank_in(Reference(api.call_method(group, "rank", nullptr)).get());
  api.clear_error();
  std::string backend;
  for_each_element(entry_for(group, global_of(kC10d, "_pg_map")), [&](Object* part) {
    if (backend.empty()) backend = text_of(part);
  });
  add_exit_hook();
  const char* const port = std::getenv("MASTER_PORT");
  return rank < world_size &&
         emit_metadata(wire::RankJoined{rank, world_size, backend, port != nullptr ? port : ""});
}

bool emit_group(Object* group, const std::string& name) {
  std::vector<std::uint32_t> ranks;
  for_each_entry(entry_for(group, global_of(kC10d, "_pg_group_ranks")),
                 [&](Object* global, Object* /*own*/) { ranks.push_back(rank_in(global)); });
  if (ranks.empty()) return false;
  const Reference world = global_of(kC10d, "_world");
  if (own_entry(world.get(), "_default_pg").get() == group && !emit_rank(group, ranks.size()))
    return false;
  const Reference description(api.attribute(group, "group_desc"));
  api.clear_error();
  return emit_metadata(
      wire::GroupJoined{name, text_of(description.get()),
                        text_of(entry_for(group, global_of(kC10d, "_pg_backend_config"))),
                        wire::format_ranks(ranks)});
}

Object* on_register(Object* original, Object* arguments, Object* keywords) {
  Object* const result = api.call(original, arguments, keywords);
  if (result == nullptr || api.tuple_size(arguments) != 2) return result;
  const ErrnoGuard keep_errno;
  groups().emitted.erase(text_of(api.tuple_item(arguments, 0)));
  groups().awaited = api.tuple_item(arguments, 1);
  groups().polls_left = kMaxPolls;
  request(PendingCall::read_groups);
  return result;
}

void emit_rank_left() {
  const ErrnoGuard keep_errno;
  if (!groups().emitted.empty() && has_collector()) emit_metadata(wire::RankLeft{});
}

Object* on_unregister_all(Object* original, Object* arguments, Object* keywords) {
  emit_rank_left();
  return api.call(original, arguments, keywords);
}

/// Puts one builtin in the place of another, which it is given as `self`.
void wrap_builtin(KeywordFunction& definition) {
  const Reference original = global_of(kC10d, definition.name);
  const Reference wrapper(original ? api.make_function(&definition, original.get(), nullptr)
                                   : nullptr);
  if (wrapper) api.set_attribute(item(api.modules(), kC10d), definition.name, wrapper.get());
  api.clear_error();
}

}  // namespace

void watch_groups() {
  static constinit bool is_watching = false;
  if (is_watching || !global_of(kC10d, "_pg_group_ranks")) return;
  is_watching = true;
  static KeywordFunction registers{"_register_process_group", on_register};
  static KeywordFunction unregisters{"_unregister_all_process_groups", on_unregister_all};
  wrap_builtin(registers);
  wrap_builtin(unregisters);
}

void read_groups() {
  watch_groups();
  Groups& state = groups();
  if (state.polls_left > 0) {
    const bool is_made = entry_for(state.awaited, global_of(kC10d, "_pg_group_ranks")) != nullptr;
    state.polls_left = is_made ? 0 : state.polls_left - 1;
    if (state.polls_left > 0) return request(PendingCall::read_groups);
  }
  if (!has_collector()) return;
  if (std::exchange(state.session, session_number()) != session_number()) state.emitted.clear();
  std::vector<std::pair<Reference, std::string>> unemitted;
  for_each_entry(global_of(kC10d, "_pg_names").get(), [&](Object* group, Object* name) {
    if (!state.emitted.contains(text_of(name)))
      unemitted.emplace_back(Reference::to(group), text_of(name));
  });
  for (const auto& [group, name] : unemitted) {
    if (emit_group(group.get(), name)) state.emitted.insert(name);
  }
}

void mark_rank_as_failed() {
  // An interactive session carries on after an exception.
  groups().has_failed = !global_of("sys", "ps1");
}

void leave_groups() {
  if (!groups().has_failed) emit_rank_left();
}

}  // namespace optap::preload::python
