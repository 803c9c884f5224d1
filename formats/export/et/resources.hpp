/// Writes the folder of resources beside an execution trace.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <unordered_map>

#include "formats/trace/kernel_table.hpp"

namespace optap::et {

inline constexpr std::string_view kKernelTable = "kernels.json";
inline constexpr std::string_view kResourcesSuffix = "_resources";

/// Replay tools cut off only the last extension, so "X.json.gz" has "X.json_resources".
inline std::filesystem::path resources_of(std::filesystem::path trace) {
  return trace.replace_extension().concat(kResourcesSuffix);
}

/// A cubin or its PTX becomes a hard link, if it has been written for another rank.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Returns the text of `kKernelTable`.
std::string kernel_table_text(const std::vector<trace::KernelRow>& rows);

/// Returns whether an export could have written a file of this name there.
bool is_our_resource(const std::filesystem::path& file);

/// Returns a node's `tensor_range`, which is a string that holds JSON.
std::string tensor_range_text(const trace::ReplayFacts& facts);

/// Writes the .dat files of nodes. Those with the same values are hard links to one file.
class IndexFiles {
 public:
  void write(const std::filesystem::path& folder, const trace::Op& op,
             const trace::ContentReader& read);

 private:
  std::unordered_map<wire::ContentId, std::string, wire::ContentId::Hash> written_;
};

}  // namespace optap::et
