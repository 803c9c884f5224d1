/// This is the installed PREFIX/bin/optap, which execs the real command. A wheel cannot hold a
/// link, and a script would take time, change the environment and tie optap to one Python.
#include <sys/auxv.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

int main(int /*argc*/, char** argv) {
  constexpr char kFromHere[] = OPTAP_COMMAND_FROM_BINDIR;
  std::array<char, PATH_MAX + sizeof kFromHere> path{};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (realpath(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), path.data()) != nullptr) {
    std::memcpy(std::strrchr(path.data(), '/') + 1, kFromHere, sizeof kFromHere);
    execv(path.data(), argv);
  }
  static_cast<void>(std::fprintf(stderr, "optap: cannot run %s (%s); install optap again\n",
                                 path.data(), std::strerror(errno)));
  return 1;
}
