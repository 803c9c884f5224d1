#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/capture/directory_layout.hpp"
#include "formats/cubin/reader.hpp"
#include "formats/trace/event_sink.hpp"

namespace optap::collector {

/// The kernels in the cubins of a run.
class CubinIndex {
 public:
  struct Entry {
    const std::string* cubin = nullptr;  ///< Its file name.
    cubin::Kernel kernel;                ///< Without its name.
  };

  CubinIndex() = default;
  CubinIndex(CubinIndex&&) = default;
  CubinIndex& operator=(CubinIndex&&) = default;
  ~CubinIndex() = default;

  /// Reads a cubin that a process has loaded, unless it has been read.
  void add(const capture::RunFiles& files, const std::string& name);

  /// In any cubin.
  [[nodiscard]] std::vector<const Entry*> named(std::string_view mangled) const;

  /// A recorded kernel may have come from any of these, which may be none.
  void note_match(const std::vector<const Entry*>& candidates) const;

  /// Gives `sink` each cubin that a kernel has matched, and the PTX in it. One that cannot be read
  /// goes too, unless every kernel has matched another.
  void export_all(const capture::RunFiles& files, trace::EventSink& sink) const;

  [[nodiscard]] std::uint64_t stored() const { return whole_.size(); }
  [[nodiscard]] std::uint64_t missing() const {
    return seen_.size() - whole_.size() - damage_.size();
  }
  /// Whether it knows the kernels of every cubin that was loaded.
  [[nodiscard]] bool is_whole() const {
    return !has_unseen_ && whole_.size() == seen_.size() && unreadable_.empty();
  }
  /// A sentence for each file.
  [[nodiscard]] const std::vector<std::string>& damage() const { return damage_; }
  /// Why each of those that are stored as the job loaded them, yet cannot be read, cannot.
  [[nodiscard]] const std::vector<std::string>& unreadable() const { return unreadable_; }

 private:
  std::set<std::string> seen_;
  bool has_unseen_ = false;            ///< Some were loaded before an attach.
  std::map<std::string, bool> whole_;  ///< Whether its kernels could be read, for each.
  mutable std::set<std::string> matched_;
  mutable bool has_unmatched_kernel_ = false;
  std::vector<std::string> damage_;
  std::vector<std::string> unreadable_;
  std::multimap<std::uint64_t, Entry> by_name_hash_;
};

}  // namespace optap::collector
