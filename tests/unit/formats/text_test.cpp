#include <doctest/doctest.h>

#include "formats/base/escape.hpp"
#include "formats/base/units.hpp"

namespace optap::test {

using namespace std::chrono_literals;

TEST_CASE("JSON strings keep valid UTF-8 and replace each byte of what is not") {
  CHECK(text::json_string("a\"b\\c\n") == R"("a\"b\\c\u000a")");
  CHECK(text::json_escaped(std::string_view("\0", 1)) == "\\u0000");
  CHECK(text::json_escaped("训练🔥é") == "训练🔥é");
  CHECK(text::json_escaped("\xff") == "\\ufffd");
  CHECK(text::json_escaped("\xe8\xae") == "\\ufffd\\ufffd");                        // Cut short.
  CHECK(text::json_escaped("\xe0\x80\xaf") == "\\ufffd\\ufffd\\ufffd");             // Overlong.
  CHECK(text::json_escaped("\xed\xb3\xbf") == "\\ufffd\\ufffd\\ufffd");             // A surrogate.
  CHECK(text::json_escaped("\xf4\x90\x80\x80") == "\\ufffd\\ufffd\\ufffd\\ufffd");  // Too high.
}

TEST_CASE("nothing from a job can steer a terminal") {
  CHECK(text::terminal_safe("\x1b[2J\r训") == "\\x1b[2J\\x0d训");
  CHECK(text::terminal_safe("\xc2\x9b") == "\\xc2\\x9b");
  CHECK(text::terminal_safe(std::string{'\xe2', '\x80', '\xae'}) == "\\xe2\\x80\\xae");
}

TEST_CASE("a suggested command can be pasted into a shell") {
  CHECK(text::shell_quoted("out/cap-1") == "out/cap-1");
  CHECK(text::shell_quoted("") == "''");
  CHECK(text::shell_quoted("it's $HOME") == R"('it'\''s $HOME')");
  CHECK(text::shell_quoted("a\n'\\") == R"($'a\x0a\'\\')");
}

TEST_CASE("quantities keep three digits") {
  CHECK(text::duration(999ns) == "999 ns");
  CHECK(text::duration(999'700ns) == "1.00 ms");
  CHECK(text::duration(61'340us) == "61.3 ms");
  CHECK(text::duration(7200s) == "7200 s");
  CHECK(text::byte_size(4ULL << 30) == "4.00 GiB");
  CHECK(text::counted(1'002'003, "op") == "1,002,003 ops");
  CHECK(text::counted(2, "process") == "2 processes");
}

}  // namespace optap::test
