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

/// Finds the kernels in the cubins of a run by their names.
class CubinIndex {
 public:
  struct Entry {
    const std::string* cubin = nullptr;  ///< This is its file name.
    cubin::Kernel kernel;                ///< Its name is left out.
  };

  CubinIndex() = default;
  CubinIndex(CubinIndex&&) = default;
  CubinIndex& operator=(CubinIndex&&) = default;
  ~CubinIndex() = default;

  /// Reads a cubin that a process has loaded, unless it has been read.
  void add(const capture::RunFiles& files, const std::string& name);

  /// It searches all cubins.
  [[nodiscard]] std::vector<const Entry*> named(std::string_view mangled) const;

  /// A recorded kernel may have come from any of these, which may be none.
  void mark_matched(const std::vector<const Entry*>& candidates) const;

  /// Gives `sink` each cubin that a kernel has matched, and the PTX in it. One that cannot be read
  /// goes too, unless every kernel has matched another.
  void export_all(const capture::RunFiles& files, trace::EventSink& sink) const;

  [[nodiscard]] std::uint64_t stored() const { return whole_.size(); }
  [[nodiscard]] std::uint64_t missing() const {
    return seen_.size() - whole_.size() - damage_.size();
  }
  /// Returns whether it knows the kernels of every cubin that was loaded.
  [[nodiscard]] bool is_whole() const {
    return !has_unseen_ && whole_.size() == seen_.size() && unreadable_.empty();
  }
  /// Returns a sentence for each damaged file.
  [[nodiscard]] const std::vector<std::string>& damage() const { return damage_; }
  /// Returns the reason for each cubin that is stored intact but cannot be parsed.
  [[nodiscard]] const std::vector<std::string>& unreadable() const { return unreadable_; }

 private:
  std::set<std::string> seen_;
  bool has_unseen_ = false;            ///< Some were loaded before an attach.
  std::map<std::string, bool> whole_;  ///< It says for each whether its kernels could be read.
  mutable std::set<std::string> matched_;
  mutable bool has_unmatched_kernel_ = false;
  std::vector<std::string> damage_;
  std::vector<std::string> unreadable_;
  std::multimap<std::uint64_t, Entry> by_name_hash_;
};

}  // namespace optap::collector
