#include "preload/sources/python/modules.hpp"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <set>

#include "preload/sources/python/abi/objects.hpp"
#include "preload/sources/python/frames.hpp"
#include "preload/sources/python/pending_calls.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload::python {
namespace {

/// Returns torch.nn.Module, which is never freed once we hold it, or null before it is defined.
Object* module_class() {
  static constinit Object* found = nullptr;
  if (found == nullptr) found = global_of("torch.nn.modules.module", "Module").leak();
  return found;
}

/// Returns the modules in the locals of every thread, outermost frames first, and then those in the
/// globals of the main script. It runs none of the job's code.
std::vector<Reference> find_reachable_modules() {
  const Object* const type = module_class();
  const Reference globals = own_dict(item(api.modules(), "__main__"));

  // Nothing below allocates in Python, so no other thread can run and change its frames.
  std::vector<Reference> modules;
  const auto consider = [&](Object* object) {
    if (is_instance(object, type)) modules.push_back(Reference::to(object));
  };
  std::vector<FrameView> frames;
  for_each_thread([&](const Object* thread) {
    for (FrameView frame = ThreadView(thread).top(); frame; frame = frame.previous()) {
      if (frame.is_real() && !locals_may_dangle) frames.push_back(frame);
    }
  });
  // Modules whose methods are running come first, so that theirs are the paths that count.
  for (const bool first_only : {true, false}) {
    for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
      const std::size_t count = frame->code().local_count();
      for (std::size_t index = first_only ? 0 : 1;
           index < (first_only ? std::min<std::size_t>(count, 1) : count); ++index)
        consider(frame->local(index));
    }
  }
  for_each_entry(globals.get(), [&](Object* /*name*/, Object* value) { consider(value); });
  return modules;
}

std::vector<std::pair<std::string, Reference>> children_of(Object* module) {
  std::vector<std::pair<std::string, Reference>> children;
  const Object* const type = module_class();
  for_each_entry(own_entry(module, "_modules").get(), [&](Object* name, Object* child) {
    if (is_instance(name, api.text_type) && is_instance(child, type))
      children.emplace_back(TextView(name).utf8(), Reference::to(child));
  });
  return children;
}

using namespace std::chrono_literals;

/// After this many modules that no pending call could find, the rest keep their first number.
constexpr int kMaxMisses = 1000;
constexpr int kMaxModelDepth = 256;
/// Going through whole models again may take one part in this many of the job's time, and what
/// was not used of that in the last `kSearchCredit`.
constexpr int kSearchShare = 200;
constexpr auto kSearchCredit = 10s;

struct ModuleEntry {
  std::uint32_t number = 0;
  const Object* type = nullptr;
  /// Until then the address is surely still that of the module which an op numbered.
  std::chrono::nanoseconds fresh_until{};
  bool called = false;
  std::uint32_t emitted_in = 0;  ///< Its name was emitted under this `session_number`.
  /// This is a weak reference. The rest is known only once there is one.
  Object* watcher = nullptr;
  std::uint32_t root = 0;
  std::string model;
  std::string path;
};

/// Its lock is never held while Python allocates, since that can free a module.
struct Registry {
  std::mutex mutex;
  std::map<const Object*, ModuleEntry> known;
  std::set<const Object*> unwatched;
  std::map<std::uint32_t, std::string> models;  ///< Holds the name of each living root.
  std::map<std::pair<std::uint32_t, std::string>, std::uint32_t> in_script;
  std::uint32_t last_number = 0;
  std::chrono::nanoseconds next_thorough_search{};
  int misses = 0;
};
constinit Registry* registry = nullptr;

void emit_name(ModuleEntry& module) {
  if (module.called && module.watcher != nullptr && module.emitted_in != session_number() &&
      emit_metadata(
          wire::ModuleName{.module = module.number, .model = module.model, .path = module.path})) {
    module.emitted_in = session_number();
  }
}

Object* on_module_freed(Object* address, Object* const* /*arguments*/, std::ptrdiff_t /*count*/) {
  std::unique_lock lock(registry->mutex);
  const auto entry =
      registry->known.extract(static_cast<const Object*>(api.unwrap_address(address)));
  if (entry) {
    registry->models.erase(entry.mapped().number);
    if (entry.mapped().called) ++generation_of(entry.key());
  }
  lock.unlock();
  if (entry) api.release(entry.mapped().watcher);
  return api.nothing();
}

/// Returns the entry of a module that is now watched, or null.
ModuleEntry* watch(Object* module) {
  std::unique_lock lock(registry->mutex);
  if (const auto found = registry->known.find(module);
      found != registry->known.end() && found->second.watcher != nullptr) {
    return &found->second;
  }
  lock.unlock();
  static FastFunction definition{"optap_module_freed", on_module_freed};
  const Reference address(api.wrap_address(module));
  const Reference callback(address ? api.make_function(&definition, address.get(), nullptr)
                                   : nullptr);
  Object* const watcher = callback ? api.make_weak_reference(module, callback.get()) : nullptr;
  api.clear_error();
  if (watcher == nullptr) return nullptr;

  lock.lock();
  ModuleEntry& known = registry->known[module];
  if (known.type != ObjectView(module).type() || wire::monotonic_now() > known.fresh_until) {
    if (known.called) ++generation_of(module);
    known = {.number = ++registry->last_number};
  }
  known.watcher = watcher;
  registry->unwatched.erase(module);
  return &known;
}

/// Returns "Linear_0", with the lowest number that no living root of that class has.
std::string name_model(std::uint32_t root, std::string_view its_class) {
  std::set<std::string_view> taken;
  for (const auto& [number, name] : registry->models) taken.insert(name);
  for (int ordinal = 0;; ++ordinal) {
    std::string name = std::string(its_class) + '_' + std::to_string(ordinal);
    if (!taken.contains(name)) return registry->models[root] = std::move(name);
  }
}

/// Gives the modules under one root their paths. A module keeps the first path that it got, unless
/// its root has gone or has turned out to be part of this one.
class ModuleNamer {
 public:
  /// Unless it is `thorough`, it does not look for new modules in models that it has been through.
  void name_from(Object* module, bool thorough) {
    ModuleEntry* const known = watch(module);
    if (known == nullptr) return;
    std::unique_lock lock(registry->mutex);
    const bool is_new = !registry->models.contains(known->root);
    if (is_new) {
      rename(*known, known->number,
             name_model(known->number, TypeView(ObjectView(module).type()).name()), "");
    }
    lock.unlock();
    if (known->root == known->number && (is_new || thorough)) name_children(module, *known, 0);
  }

 private:
  static void rename(ModuleEntry& module, std::uint32_t root, std::string model, std::string path) {
    module.root = root;
    module.model = std::move(model);
    module.path = std::move(path);
    module.emitted_in = 0;
    emit_name(module);
  }

  void name_children(Object* module, const ModuleEntry& parent, int depth) {
    if (depth == kMaxModelDepth || !visited_.emplace(module, parent.root).second) return;
    for (const auto& [name, child] : children_of(module)) {
      ModuleEntry* const known = watch(child.get());
      if (known == nullptr) continue;
      std::unique_lock lock(registry->mutex);
      if (known->root == known->number && known->root != parent.root)
        registry->models.erase(known->number);
      if (!registry->models.contains(known->root)) {
        rename(*known, parent.root, parent.model,
               parent.path.empty() ? name : parent.path + '.' + name);
      }
      lock.unlock();
      if (known->root == parent.root) name_children(child.get(), *known, depth + 1);
    }
  }

  std::set<std::pair<const Object*, std::uint32_t>> visited_;
};

}  // namespace

void start_modules() {
  registry = new Registry;
  const auto lock = [] { registry->mutex.lock(); };
  const auto unlock = [] { registry->mutex.unlock(); };
  pthread_atfork(lock, unlock, [] {
    for (auto& [address, module] : registry->known) module.emitted_in = 0;
    registry->mutex.unlock();
  });
}

std::uint32_t number_script_module(std::uint32_t owner, const std::string& path) {
  const std::scoped_lock lock(registry->mutex);
  std::uint32_t& number = registry->in_script[{owner, path}];
  if (number == 0) number = ++registry->last_number;
  return number;
}

std::uint32_t identify_module(Object* module) {
  const Object* const type = ObjectView(module).type();
  std::unique_lock lock(registry->mutex);
  ModuleEntry& known = registry->known[module];
  const bool is_new = known.watcher == nullptr && known.type != type;
  if (is_new) {
    // The main thread cannot make another module before it has run the pending call.
    known = {.number = ++registry->last_number,
             .type = type,
             .fresh_until =
                 is_main_thread ? std::chrono::nanoseconds::max() : wire::monotonic_now() + 1s};
    registry->unwatched.insert(module);
  }
  known.called = true;
  emit_name(known);
  const std::uint32_t number = known.number;
  lock.unlock();
  if (is_new) request(PendingCall::name_modules);
  return number;
}

bool is_part_of_model(std::uintptr_t part, std::uintptr_t model) {
  const std::scoped_lock lock(registry->mutex);
  const auto inner = registry->known.find(std::bit_cast<const Object*>(part));
  const auto outer = registry->known.find(std::bit_cast<const Object*>(model));
  return inner != registry->known.end() && outer != registry->known.end() &&
         inner->second.root == outer->second.number;
}

void name_modules() {
  std::unique_lock lock(registry->mutex);
  std::set<const Object*> wanted = registry->unwatched;
  lock.unlock();
  if (wanted.empty()) return;

  const std::chrono::nanoseconds start = wire::monotonic_now();
  const bool thorough = start >= registry->next_thorough_search;
  ModuleNamer namer;
  for (const Reference& module : find_reachable_modules()) namer.name_from(module.get(), thorough);
  if (thorough) {
    registry->next_thorough_search =
        std::max(registry->next_thorough_search, start - kSearchCredit) +
        (wire::monotonic_now() - start) * kSearchShare;
  }

  // A module that was not found may be gone, and its address soon another's.
  lock.lock();
  for (const Object* const module : wanted) {
    if (registry->unwatched.erase(module) == 0) continue;
    if (registry->misses == kMaxMisses) {
      registry->known[module].fresh_until = {};
      continue;
    }
    ++registry->misses;
    registry->known.erase(module);
    ++generation_of(module);
  }
}

}  // namespace optap::preload::python
