#include "tools/attach/seccomp.hpp"

#include <linux/seccomp.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include <cerrno>
#include <vector>

#include "formats/wire/seccomp.hpp"
#include "tools/attach/procfs.hpp"

namespace optap::tools {

bool seccomp_allows_attach(const Tracee& thread) {
  const ProcStatus theirs(thread.id());
  const ProcStatus ours(getpid());
  const int mode = theirs.number("Seccomp");
  if (mode != SECCOMP_MODE_FILTER) return mode == SECCOMP_MODE_DISABLED;
  // A filtered process may not read filters. As many as ours means the container's, which we share.
  if (ours.number("Seccomp") == mode) {
    return theirs.number("Seccomp_filters") == ours.number("Seccomp_filters");
  }
  for (long index = 0;; ++index) {
    std::vector<sock_filter> filter(BPF_MAXINSNS);
    const long length = ptrace(PTRACE_SECCOMP_GET_FILTER, thread.id(), index, filter.data());
    if (length < 0) return errno == ENOENT;
    filter.resize(static_cast<std::size_t>(length));
    if (wire::judge_filter(filter) != wire::FilterLeaves::everything) return false;
  }
}

}  // namespace optap::tools
