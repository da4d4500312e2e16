#include "tests/buffers/importer.h"

#include <gtest/gtest-spi.h>
#include <linux/capability.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "tests/support/patterns.h"
#include "unfrag/sharing.h"

namespace unfrag::test {
namespace {

// Where the importer finds its sockets.
constexpr int kCommandSocket = 100;
constexpr int kBlockSocket = 101;

bool HoldsPattern(const ImportedBlock& block, uint32_t seed) {
  testing::TestPartResultArray mismatches;
  const testing::ScopedFakeTestPartResultReporter divert(&mismatches);
  Patterns patterns;
  patterns.Expect(block.data(), block.size(), seed);
  patterns.Verify();
  return mismatches.size() == 0;
}

}  // namespace

bool DropAllCapabilities() {
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
  return syscall(SYS_capset, &header, none) == 0;
}

SocketPair::SocketPair() {
  int ends[2] = {-1, -1};
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
  ours = internal::FileDescriptor(ends[0]);
  theirs = internal::FileDescriptor(ends[1]);
}

int Importer::Serve() {
  if (!DropAllCapabilities()) return 1;
  const auto allocator = Must(Allocator::Create(TestGpu().AllocatorOptions()));
  std::unique_ptr<ImportedBlock> block;
  for (Command command{}; recv(kCommandSocket, &command, sizeof(command), MSG_WAITALL) > 0;) {
    uint64_t answer = 0;
    switch (command.verb) {
      case Verb::kImport:
        block = Must(ImportedBlock::Import(*allocator, kBlockSocket));
        answer = block->size();
        break;
      case Verb::kCheck:
        answer = HoldsPattern(*block, command.seed) ? 1 : 0;
        break;
      case Verb::kWrite:
        answer = Patterns().Write(block->data(), block->size(), nullptr);
        Must(TestGpu().Synchronize());
        break;
      case Verb::kRelease:
        block.reset();
        break;
    }
    if (TestGpu().simulator() != nullptr && !Sim().Reports().empty()) return 1;
    send(kCommandSocket, &answer, sizeof(answer), MSG_NOSIGNAL);
  }
  return 0;
}

Importer::Importer() {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, commands_.theirs.get(), kCommandSocket);
  posix_spawn_file_actions_adddup2(&actions, blocks_.theirs.get(), kBlockSocket);
  std::string program = "/proc/self/exe";
  std::string flag = kFlag;
  char* const arguments[] = {program.data(), flag.data(), nullptr};
  EXPECT_EQ(posix_spawn(&process_, program.c_str(), &actions, nullptr, arguments, environ), 0);
  posix_spawn_file_actions_destroy(&actions);
  commands_.theirs = internal::FileDescriptor();
  blocks_.theirs = internal::FileDescriptor();
}

void Importer::Kill() {
  if (process_ == 0) return;
  kill(process_, SIGKILL);
  waitpid(std::exchange(process_, 0), nullptr, 0);
}

uint64_t Importer::Ask(Verb verb, uint32_t seed) {
  const Command command = {verb, seed};
  send(commands_.ours.get(), &command, sizeof(command), MSG_NOSIGNAL);
  uint64_t answer = 0;
  if (recv(commands_.ours.get(), &answer, sizeof(answer), MSG_WAITALL) != sizeof(answer)) {
    Must(absl::InternalError("the importer has failed"));
  }
  return answer;
}

}  // namespace unfrag::test

int main(int argc, char** argv) {
  using unfrag::test::Importer;
  if (argc == 2 && std::string_view(argv[1]) == Importer::kFlag) return Importer::Serve();
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
