#pragma once

#include <pthread.h>

#include <cstdint>

#include "formats/wire/records.hpp"
#include "preload/sources/torch/abi/api.hpp"

namespace optap::preload {

/// Manages our two entries in torch's list of global callbacks. User ranges have one to themselves,
/// which can stay between windows without torch building a record for any operator.
class CallbackRegistration {
 public:
  struct Wanted {
    bool ranges = false;
    bool range_values = false;
    bool ops = false;
    bool op_values = false;
  };

  constexpr CallbackRegistration(const TorchApi& api, decltype(Callback::start) start,
                                 decltype(Callback::end) end)
      : api_(api), callback_{.start = start, .end = end} {}

  /// Removes those that are not as wanted, calls `between`, and adds those that are missing.
  template <class Between>
  void watch(Wanted wanted, const Between& between) {
    if (!wanted.ranges || wanted.range_values != ranges_.has_values) remove(ranges_);
    if (!wanted.ops || wanted.op_values != ops_.has_values) remove(ops_);
    between();
    if (wanted.ranges) add(ranges_, true, wanted.range_values);
    if (wanted.ops) add(ops_, false, wanted.op_values);
  }

 private:
  struct Entry {
    std::uint64_t handle = 0;
    bool is_added = false;
    bool has_values = false;
  };

  void add(Entry& entry, bool for_ranges, bool with_values) {
    if (entry.is_added) return;
    callback_.scopes.fill(!for_ranges);
    callback_.scopes[wire::kUserScope] = for_ranges;
    callback_.needs_inputs = callback_.needs_outputs = with_values;
    entry = {api_.add_global_callback(callback_), true, with_values};
  }

  void remove(Entry& entry) const {
    if (!entry.is_added || api_.remove_callback == nullptr) return;
    api_.remove_callback(entry.handle);
    entry = {};
  }

  const TorchApi& api_;
  Callback callback_;
  Entry ranges_;
  Entry ops_;
};

/// Returns the mutex around that list, or null. A thread takes it at its first op and after each
/// change of the list, and torch does nothing about it at a fork.
pthread_mutex_t* find_callback_lock(const TorchApi& api, const char* library);

}  // namespace optap::preload
