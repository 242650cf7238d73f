#include "cli/files/job_file.h"

#include <gmock/gmock.h>

#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> entries_of(const std::string& text) {
  std::vector<std::string> entries;
  for (const JobEntry& entry : read_jobs(text))
    entries.push_back(entry.failure ? entry.failure->message : to_text(entry.job));
  return entries;
}

TEST(JobFile, EveryFormReadsAsTheCleanOne) {
  for (const char* text :
       {"{\"a\":1}\n{\"b\":\"#}//\"}", "\xef\xbb\xbf{\"a\":1}\r\n\r\n{\"b\":\"#}//\"}\r\n",
        "[{\"a\":1.0,},\n{\"b\":\"#}//\"},]", "# it's a \"note\n{\"a\":1} // {\n/* } */{\"b\":\"#}//\"}",
        "{\n  \"a\": 1\n}\n{\n  \"b\": \"#}//\"\n}\n", "{\"a\":1},\r{\"b\":\"#}//\"},\r"}) {
    EXPECT_THAT(entries_of(text), ElementsAre(R"({"a": 1})", R"({"b": "#}//"})")) << text;
  }
}

TEST(JobFile, ABrokenLineFailsAloneAndIsNamed) {
  for (const char* broken :
       {R"({"a": [1, 2})", R"({"a": 1)", R"({"a": "open})", "nonsense", R"({'a': 1})", R"({"a": 1, "a": 2})"}) {
    EXPECT_THAT(entries_of(std::string("{}\n\n") + broken + "\n{\"z\":0}\n"),
                ElementsAre("{}", HasSubstr("line 3:"), R"({"z": 0})"))
        << broken;
  }
}

TEST(JobFile, AStrayElementOfAnArrayTakesNoOtherWithIt) {
  EXPECT_THAT(entries_of(R"([{}, 5, [1, 2], "a,]", {"z": 0}])"),
              ElementsAre("{}", "5", "[1, 2]", R"("a,]")", R"({"z": 0})"));
}

TEST(JobFile, Latin1IsNamed) {
  EXPECT_THAT(entries_of("{}\n{\"name\": \"caf\xe9 au lait\"}"),
              ElementsAre("{}", HasSubstr("line 2: the text is not UTF-8")));
}

TEST(JobFile, ANestedObjectMayStartALine) {
  EXPECT_THAT(entries_of("{\"a\":\n{\"b\":1}\n}"), ElementsAre(R"({"a": {"b": 1}})"));
}

TEST(JobFile, WhatIsNoJobFileAtAllIsRefusedWhole) {
  EXPECT_THAT(error_of([] { read_jobs("op: gemm\na: 1\n"); }), HasSubstr("line 1: not valid JSON"));
  EXPECT_THAT(error_of([] { read_jobs(std::string("\xff\xfe{\0}\0", 6)); }), HasSubstr("UTF-16"));
  EXPECT_THAT(error_of([] { read_jobs("\n[{},\n{}"); }),
              HasSubstr("line 2: the array that starts here is never closed"));
}

}  // namespace
}  // namespace fkq::test
