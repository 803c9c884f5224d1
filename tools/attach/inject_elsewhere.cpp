/// Stands for the injector on processors other than x86-64.
#include "tools/attach/inject.hpp"

namespace optap::tools {

Injection inject(pid_t pid, const std::filesystem::path&, const std::string&) {
  refuse_attach(pid, "attaching works on x86-64 only", kStartItPaused);
}

}  // namespace optap::tools
