#include "preload/sources/torch/callback_registration.hpp"

#include <vector>

#include "preload/base/loaded_objects.hpp"

namespace optap::preload {
namespace {

struct Candidate {
  CallbackListView list;
  std::uint64_t version;
  std::size_t bytes;
};

std::vector<Candidate> candidates_in(const char* library) {
  std::vector<Candidate> found;
  for (const std::span<const std::byte> data : variables_of(library)) {
    for (std::size_t at = 0; at + CallbackListView::kBytes <= data.size(); at += sizeof(void*)) {
      if (const CallbackListView list(&data[at]); list.is_plausible())
        found.push_back({list, list.version(), list.bytes()});
    }
  }
  return found;
}

}  // namespace

// The list has no exported name. It is the one object among the library's variables whose version
// rises by one, and whose vector shrinks, when a callback is removed.
pthread_mutex_t* find_callback_lock(const TorchApi& api, const char* library) {
  if (api.remove_callback == nullptr) return nullptr;
  // A running job that is attached to may change the list meanwhile.
  for (int attempt = 0; attempt < 3; ++attempt) {
    const std::uint64_t handle = api.add_global_callback({.scopes = {}});
    std::vector<Candidate> candidates = candidates_in(library);
    api.remove_callback(handle);
    std::erase_if(candidates, [](const Candidate& one) {
      return one.list.version() != one.version + 1 || one.list.bytes() >= one.bytes;
    });
    if (candidates.size() == 1) return candidates[0].list.lock();
  }
  return nullptr;
}

}  // namespace optap::preload
