/// This file replaces the injector on processors other than x86-64.
#include "tools/attach/inject.hpp"

namespace optap::tools {

Injection inject(pid_t pid, const std::filesystem::path&, const std::string&) {
  refuse_attach(pid, kNoInjector, kStartItPaused);
}

}  // namespace optap::tools
