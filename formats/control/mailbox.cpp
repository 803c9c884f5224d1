#include "formats/control/mailbox.hpp"

#include "formats/base/file.hpp"

namespace optap::control {

void post(const std::filesystem::path& file, std::string_view bytes) {
  const std::filesystem::path partial = std::filesystem::path(file) += ".partial";
  std::filesystem::remove(partial);
  io::File::create(partial).write(bytes);
  // Root's request must be readable by the job's owner. The folder keeps everyone else out.
  std::filesystem::permissions(partial, std::filesystem::perms::others_read,
                               std::filesystem::perm_options::add);
  std::filesystem::rename(partial, file);
}

}  // namespace optap::control
