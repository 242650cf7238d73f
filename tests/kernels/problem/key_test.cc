// Stores hold these keys. If one changes, its stored choices are orphaned.
#include "kernels/problem/key.h"

#include <fstream>

#include <gtest/gtest.h>

#include "kernels/base/json.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

TEST(Key, NeverChanges) {
  EXPECT_EQ(key_of(problem_of("'op':'gemm','a':[4,5],'b':[5,7]")), "5ece3f05f5fcf00f");
  EXPECT_EQ(
      key_of(problem_of("'op':'conv','dtype':'fp16','layout':'nhwc','x':[2,9,9,8],'w':[4,3,3,4],'groups':2,'stride':2,"
                        "'padding':1,'bias':[4],'activation':'relu','deterministic':true,'workspace_limit':'1MiB'")),
      "44e724924e04ac7f");
  EXPECT_EQ(key_of(problem_of("'op':'gemm','dtype':'e5m2','a':[4,8],'b':[8,7],'c':[4,7],'bias':[7],'scale_a':[4],"
                              "'scale_b':[7],'activation':'gelu_tanh','sparse':'b','split':[3,4],'family':'pad'")),
            "13a3c9716ba5d624");
}

/// A hash of the keys of a file's first `count` jobs.
std::string digest_of_keys(const std::string& name, int count) {
  // A bundle has no source folder, and runs this at its root.
  std::ifstream file(std::filesystem::exists(name) ? name : FKQ_SOURCE_DIR "/" + name);
  std::string keys;
  for (std::string line; count > 0 && std::getline(file, line); --count) {
    json::object job = parse_json(line).as_object();
    job.erase("fill");
    keys += key_of(parse_job(job).work.problem);
  }
  return key_of(keys);
}

// These digests are those of release 0.1.0. New jobs go at the end of a file.
TEST(Key, OfEverySuiteJobIsAsReleased) {
  EXPECT_EQ(digest_of_keys("tests/bench/suites/awkward.jsonl", 15), "1bf84969aae8d689");
  EXPECT_EQ(digest_of_keys("tests/bench/suites/cnn_nchw.jsonl", 84), "e0ad5f7ed366020f");
  EXPECT_EQ(digest_of_keys("tests/bench/suites/cnn_nhwc.jsonl", 84), "e88861c9eeadd3b5");
  EXPECT_EQ(digest_of_keys("tests/bench/suites/deepbench.jsonl", 178), "d9f49ac30ce86565");
  EXPECT_EQ(digest_of_keys("tests/bench/suites/transformer.jsonl", 39), "7ed5eb6793b9f4c3");
  EXPECT_EQ(digest_of_keys("tests/conformance/cases/features.jsonl", 46), "c88d51dfbe41a090");
  EXPECT_EQ(digest_of_keys("tests/conformance/cases/field_reports.jsonl", 14), "f71900fa30a6b3e9");
}

}  // namespace
}  // namespace fkq::test
