#include <doctest/doctest.h>
#include <fmt/ranges.h>

#include "tests/unit/tools/made_up_job.hpp"
#include "tools/summary/text.hpp"

namespace optap::test::failure {
namespace {

/// Plays two whole steps and then the script, and gives the part of the summary on the failure.
std::string failure_text(const std::string& script,
                         void (*change)(collector::RunStats&) = nullptr) {
  MadeUpJob job("#1 relu=10 | relu=10 | " + script + " 1");
  if (change != nullptr) change(job.stats);
  if (!tools::has_failed(job.stats)) return "no failure";
  tools::FailureFinder finder(job.stats, {});
  trace::EventSink* const sinks[] = {&finder};
  job.play(sinks);
  tools::TextPage page;
  tools::add_failure(page, {job.stats.journal.ended->wait_status, {finder.report().value()}});
  return page.text();
}

void check_failures(const std::vector<Case>& cases) {
  for (const Case& one : cases) check_says(failure_text(one.script), one.expected);
}

TEST_CASE("an op raised the uncaught exception only if the traceback shows that") {
  check_failures(
      {{"#5 mm=1! uncaught", "uncaught Error at train.py:5"},
       {"#5 mm(4x8,7x3)=1! uncaught", "aten::mm(float[4, 8], float[7, 3]) raised it at train.py:5"},
       {"#5/8 mm=1! #6 view=1! cos=1 #5/8 uncaught", "aten::mm raised it at train.py:8"},
       {"#5 mm=1! handled #7 uncaught",
        "it followed an exception that aten::mm raised at train.py:5"},
       {"@2 #8 mm=1! @1 #5/8 uncaught", "aten::mm raised it at train.py:8"},
       {"#5 mm=1! #7 uncaught", "!aten::mm raised"},
       // The line ran well in between, or the job came to it from another.
       {"#5 mm=1! mm=1 uncaught", "!aten::mm raised"},
       {"#5 mm=1! t=1 uncaught", "!aten::mm raised"},
       {"#4/8 mm=1! #5/8 uncaught", "!aten::mm raised"},
       {"#5 mm=1! mm=1 mm=1! uncaught", "aten::mm raised it"},
       {"@2 #8 mm=1! mm=1 @1 #5/8 uncaught", "1 op before the end; the job may have caught that"}});
}

TEST_CASE("without a traceback, the summary says only what the last ops show") {
  check_failures(
      {{"#5 mm=1!", "no failure"},
       {"#5 mm=1! #6 cos=1 exit", "aten::mm raised at train.py:5 (<module>), 1 op before the end"},
       {"#5 mm=1! hole=100 #6 cos=1 exit", "at least 1 op before the end"},
       {"#5 mm=1! #6 cos=1 drop=100 exit", "Last ops on record"},
       {"#5 mm=1! | relu=10 | exit", "!aten::mm raised"},
       {"#5 sin=1 atexit cos=1 exit", "its last op on record is aten::sin at train.py:5"},
       {"#5 [Train{ #6 mm{ 5 killed", "was inside aten::mm at train.py:6"},
       {"#5 [Train{ #6 mm{ 5 killed", "within Train at train.py:5"},
       {"#5 mm=1! cos=1 killed", "!aten::mm raised"},
       {"@2 mm{ 5 @1 exit", "!was inside"},
       {"#5 9 uncaught worker #8 22 mm=1! mm=1", "Process 100, after step 2:"},
       {"#5 9 uncaught worker #8 40 mm=1!", "!Process 100"}});
}

TEST_CASE("the failing step is given only if no hole lies before the failure") {
  check_failures(
      {{"#5 mm=1! uncaught", "The main process, after step 2:"},
       {"#5 mm=1! uncaught", "--steps 3:"},
       {"#5 mm=1! | uncaught", "The main process, in step 3:"},
       {"#5 mm=1! hole=100 uncaught", "The main process, after step 2:"},
       {"hole=100 relu=10 | #5 mm=1! uncaught", "The main process, after step 3:"},
       {"hole=100 #5 mm=1! uncaught", "The main process:"},
       {"hole=100 #5 uncaught", "!--steps"},
       {"drop=100 #5 cos=1 uncaught", "The main process:"},
       {"#5 cos=1 drop=100 killed", "does not reach its end: its last ops were dropped"}});
  const std::string stopped =
      failure_text("killed", [](auto& stats) { stats.journal.stopped.emplace(); });
  check_says(stopped, "does not reach its end: storing had stopped");
  check_says(stopped, "!after step");
}

}  // namespace
}  // namespace optap::test::failure
