// Runs a fuzz target once on each file that is named, without libFuzzer.
#include <fstream>
#include <iterator>
#include <span>
#include <vector>

// NOLINTNEXTLINE(readability-identifier-naming,readability-redundant-declaration): the name is libFuzzer's.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size);

int main(int count, char** words) {
  for (const char* path : std::span(words, count).subspan(1)) {
    std::ifstream file(path, std::ios::binary);
    if (!file) return 1;
    const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
    LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
  }
  return count > 1 ? 0 : 1;
}
