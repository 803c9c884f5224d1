#include "tools/report/json_budget.hpp"

#include <doctest/doctest.h>

#include "tests/unit/tools/made_up_job.hpp"

namespace optap::test {

TEST_CASE("the page's JSON fits its budget, says what it lacks, and cannot end its script") {
  const std::vector<int> ranks(5000, 7);
  const text::Json job = text::JsonObject().add("ranks", ranks).add("name", "</script>").block();
  const text::Json all =
      text::JsonObject().add("job", job).add("long", std::string(9000, 'x')).block();
  const report::Abridged abridged = report::abridged(all, 2000);
  const std::string page = abridged.json.text();
  CHECK((page.size() <= 2000 && page.size() > 1400));
  check_says(page, fmt::format(R"("cut_strings":1,"cut_lists":{{"job.ranks":{}}})",
                               5000 - abridged.most_items));
  check_says(page, R"(7,7],"name":"\u003c/script>"})");
  check_says(page, R"(xx...")");
}

}  // namespace optap::test
