#include "formats/kineto_config/config.hpp"

#include <doctest/doctest.h>
#include <sys/stat.h>

#include <fstream>
#include <thread>

#include "tests/unit/support.hpp"

namespace optap::test {

using namespace std::chrono_literals;
using kineto::parse_config;

TEST_CASE("every setting of a Kineto config is read") {
  const auto config = parse_config(
      "ACTIVITIES_ENABLED=yes\nPROFILE_REPORT_INPUT_SHAPES=0\nPROFILE_WITH_STACK=T\n"
      "PROFILE_WITH_MODULES=n\nPROFILE_PROFILE_MEMORY=true\nACTIVITY_TYPES=kernel, gpu_memcpy,\n"
      "ACTIVITIES_DURATION_MSECS=7\nACTIVITIES_DURATION_SECS=2\nACTIVITIES_WARMUP_PERIOD_SECS=3\n"
      "PROFILE_START_TIME=1798200000123\nACTIVITIES_ITERATIONS=4\nACTIVITIES_WARMUP_ITERATIONS=5\n"
      "PROFILE_START_ITERATION=0\nPROFILE_START_ITERATION_ROUNDUP=100\n"
      "ACTIVITIES_LOG_FILE=\"/tmp/lr=0.1/A b.json\"");
  CHECK(config.enabled == true);
  CHECK(config.shapes == false);
  CHECK(config.stacks == true);
  CHECK(config.modules == false);
  CHECK(config.memory == true);
  CHECK(config.gpu == true);
  CHECK(config.host == false);
  CHECK(config.duration == 2s);
  CHECK(config.warm_up == 3s);
  CHECK(config.start_time == 1798200000123ms);
  CHECK(config.iterations == 4);
  CHECK(config.warm_up_iterations == 5);
  CHECK(config.start_iteration == 0);
  CHECK(config.round_up == 100);
  CHECK(config.log_file == "/tmp/lr=0.1/A b.json");
  CHECK(config.warnings.empty());
}

TEST_CASE("what a Kineto config leaves out or turns off is absent") {
  const auto config = parse_config(
      "ACTIVITIES_ITERATIONS=-1\nPROFILE_START_ITERATION=-1\nPROFILE_START_ITERATION_ROUNDUP=0\n"
      "PROFILE_START_TIME=0\nACTIVITIES_WARMUP_ITERATIONS=0\nACTIVITY_TYPES=\n");
  CHECK(!(config.iterations || config.start_iteration || config.round_up || config.start_time));
  CHECK(!(config.warm_up_iterations || config.warm_up || config.duration || config.log_file));
  CHECK(!(config.gpu || config.host || config.stacks || config.shapes || config.enabled));
}

TEST_CASE("a Kineto config reads the same however it was saved") {
  const auto in_utf16 = [](bool little_endian) {
    std::string bytes;
    for (const char16_t unit :
         std::u16string_view(u"\ufeffPROFILE_WITH_STACK=1\r\nACTIVITIES_LOG_FILE=é训🔥\r\nX=1")) {
      bytes += static_cast<char>(little_endian ? unit : unit >> 8);
      bytes += static_cast<char>(little_endian ? unit >> 8 : unit);
    }
    return bytes;
  };
  for (const std::string& text : std::vector<std::string>{
           "PYTHON_STACK_TRACE=true\nACTIVITIES_LOG_FILE=é训🔥\nX=1\n",
           "\xef\xbb\xbfPROFILE_WITH_STACK=true\r\nACTIVITIES_LOG_FILE=é训🔥\r\nX=1\r\n",
           "PROFILE_WITH_STACK=true\rACTIVITIES_LOG_FILE=é训🔥\rX=1",
           " profile_With_stack\t= TRUE # why=so\nactivities_log_file =\xc2\xa0é训🔥 \nX=1\n\n#",
           in_utf16(true), in_utf16(false)}) {
    CAPTURE(text);
    const auto config = parse_config(text);
    CHECK(config.stacks == true);
    CHECK(config.log_file == "é训🔥");
    CHECK(config.warnings == std::vector<std::string>{"line 3: unknown key 'X' is ignored"});
  }
}

TEST_CASE("a key that optap cannot serve warns only if it asks for something") {
  CHECK(parse_config("PROFILE_WITH_FLOPS=False\nVERBOSE_LOG_LEVEL=2\nEVENTS=").warnings.empty());
  CHECK(parse_config("PROFILE_WITH_FLOPS=true\nACTIVITY_TYPES=CPU_OP,hpu_op\n\x1b[2J=").warnings ==
        std::vector<std::string>{
            "line 1: PROFILE_WITH_FLOPS is ignored: optap has nothing that matches it",
            "line 2: optap has no activity type 'hpu_op'",
            "line 3: unknown key '\\x1b[2J' is ignored"});
}

TEST_CASE("a bad line of a Kineto config is named by its number") {
  using namespace std::string_literals;
  for (const std::string& line :
       {"PROFILE_WITH_STACK"s, "=1"s, "PROFILE_WITH_STACK=maybe"s, "PROFILE_WITH_STACK="s,
        "ACTIVITIES_DURATION_SECS=1.5"s, "ACTIVITIES_DURATION_MSECS=-1"s,
        "ACTIVITIES_ITERATIONS=-2"s, "ACTIVITIES_ITERATIONS=1,000"s, "ACTIVITY_TYPES=kernels"s,
        "ACTIVITIES_DURATION_SECS=2147483648"s, "PROFILE_START_TIME=99999999999999999999"s,
        "ACTIVITIES_LOG_FILE=a\0b"s}) {
    CAPTURE(line);
    CHECK_THROWS_WITH(parse_config("# one\r\n\r\n" + line), doctest::Contains("line 3: "));
  }
}

TEST_CASE("a Kineto config may come from a pipe, and errors name the file") {
  const io::TemporaryFolder folder;
  const auto bad = put(folder, "bad.conf", "\nPROFILE_WITH_STACK");
  const auto pipe = bad.parent_path() / "pipe";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  const std::jthread writer([&] { std::ofstream(pipe) << "ACTIVITIES_ITERATIONS=3\nX=1"; });
  const auto config = kineto::read_config(pipe);
  CHECK(config.iterations == 3);
  CHECK(config.warnings.at(0) == pipe.string() + ": line 2: unknown key 'X' is ignored");

  CHECK_THROWS_WITH(kineto::read_config("/dev/zero"), doctest::Contains("/dev/zero: over 64"));
  CHECK_THROWS_WITH(kineto::read_config(bad.parent_path()), doctest::Contains("Is a directory"));
  CHECK_THROWS_WITH(kineto::read_config(bad.parent_path() / "x"), doctest::Contains("/x: No such"));
  CHECK_THROWS_WITH(kineto::read_config(bad), doctest::Contains("/bad.conf: line 2: "));
}

}  // namespace optap::test
