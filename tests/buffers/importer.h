#ifndef UNFRAG_TESTS_BUFFERS_IMPORTER_H_
#define UNFRAG_TESTS_BUFFERS_IMPORTER_H_

#include <sys/types.h>

#include <cstdint>

#include "lib/core/base/file_descriptor.h"

namespace unfrag::test {

// Of the calling thread.
bool DropAllCapabilities();

// The two ends of a connected Unix socket.
struct SocketPair {
  SocketPair();

  internal::FileDescriptor ours;
  internal::FileDescriptor theirs;
};

// Another process, with no privileges, that holds at most one imported block. It is this program
// started again, since a mere fork could not use CUDA.
class Importer {
 public:
  static constexpr const char* kFlag = "--be_the_importer";
  // That process's main function.
  static int Serve();

  Importer();
  ~Importer() { Kill(); }
  Importer(const Importer&) = delete;
  Importer& operator=(const Importer&) = delete;

  int socket() const { return blocks_.ours.get(); }

  // Takes the block that was exported to socket(), and returns its size.
  uint64_t Import() { return Ask(Verb::kImport); }
  bool SeesPattern(uint32_t seed) { return Ask(Verb::kCheck, seed) != 0; }
  // Returns the seed of the pattern that it wrote.
  uint32_t WritePattern() { return Ask(Verb::kWrite); }
  void Release() { Ask(Verb::kRelease); }
  void Kill();

 private:
  enum class Verb : uint32_t { kImport, kCheck, kWrite, kRelease };
  struct Command {
    Verb verb;
    uint32_t seed;
  };

  uint64_t Ask(Verb verb, uint32_t seed = 0);

  SocketPair commands_;
  SocketPair blocks_;
  pid_t process_ = 0;
};

}  // namespace unfrag::test

#endif  // UNFRAG_TESTS_BUFFERS_IMPORTER_H_
