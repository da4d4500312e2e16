#include "perf/bench/adapter.h"

#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <optional>

#include "absl/strings/str_cat.h"
#include "perf/bench/script.h"
#include "perf/bench/side.h"

namespace unfrag::tool {
namespace {

constexpr std::array kAdapterScriptNames = {"fixed", "mixed", "two_threads"};
constexpr uint8_t kTwoThreads = 2;

std::vector<Script> MakeAdapterScripts(uint8_t number) {
  if (number == kTwoThreads) return {MakeMixedChurn(), MakeMixedChurn()};
  return {number == 0 ? MakeChurn(1, 4 * kMiB, 4 * kMiB) : MakeMixedChurn()};
}

// One allocator, warmed up on one case, on the default stream.
class TensorPlayer {
 public:
  TensorPlayer(const Gpu& gpu, Peer& peer, uint8_t number)
      : number_(number),
        scripts_(MakeAdapterScripts(number)),
        side_(gpu, peer, scripts_, MakeStreams(gpu, 1)) {}

  uint8_t number() const { return number_; }
  Turn Play() { return side_.Play(); }

 private:
  uint8_t number_;
  std::vector<Script> scripts_;
  Side side_;
};

void ServeTurns(int socket, const std::string& device, const std::string& adapter_path) {
  uint8_t number = 0;
  if (read(socket, &number, 1) != 1) return;
  const std::unique_ptr<Gpu> gpu = OpenForBenchmarks(device);
  const std::unique_ptr<Peer> adapter = Require(LoadAdapter(*gpu, adapter_path));
  std::optional<TensorPlayer> player;
  do {
    if (!player || player->number() != number) player.emplace(*gpu, *adapter, number);
    const Turn turn = player->Play();
    send(socket, &turn, sizeof turn, MSG_NOSIGNAL);
  } while (read(socket, &number, 1) == 1);
}

void CompareAdapter(const Gpu& gpu, const AdapterProcess& adapter, const Plugin& mode,
                    uint8_t script, benchmark::State& state) {
  const std::unique_ptr<Peer> pytorch = Require(LoadPeer(gpu, ForTensors(mode)));
  TensorPlayer theirs(gpu, *pytorch, script);
  Turns turns(gpu, state);
  while (state.KeepRunning()) {
    turns.AddOurs(adapter.Play(script));
    turns.AddTheirs(theirs.Play());
  }
  turns.Report(pytorch.get());
}

// Cores can differ in speed by more than the allocators do, so one thread runs on this one. If that
// fails, the turn is only noisier.
void ShareCores(pid_t process, bool all) {
  cpu_set_t cores = {};
  CPU_SET(sched_getcpu(), &cores);
  if (all) sched_getaffinity(0, sizeof cores, &cores);
  sched_setaffinity(process, sizeof cores, &cores);
}

}  // namespace

AdapterProcess::AdapterProcess(const std::string& device, const std::string& adapter_path) {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0) child_ = fork();
  if (child_ < 0) Fail(absl::InternalError("cannot start a process for the adapter"));
  socket_ = ends[child_ == 0];
  close(ends[child_ != 0]);
  if (child_ != 0) return;
  try {
    ServeTurns(socket_, device, adapter_path);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  _exit(0);
}

AdapterProcess::~AdapterProcess() {
  close(socket_);
  waitpid(child_, nullptr, 0);
}

Turn AdapterProcess::Play(uint8_t script) const {
  ShareCores(child_, /*all=*/script == kTwoThreads);
  Turn turn;
  if (send(socket_, &script, 1, MSG_NOSIGNAL) != 1 ||
      read(socket_, &turn, sizeof turn) != sizeof turn) {
    Fail(absl::InternalError("the adapter's process has ended"));
  }
  return turn;
}

void AddAdapterBenchmarks(const Bench& bench, const AdapterProcess& adapter) {
  for (size_t script = 0; script < kAdapterScriptNames.size(); ++script) {
    for (const Plugin& mode : bench.rivals) {
      bench.Add(absl::StrCat("speed/adapter/", kAdapterScriptNames[script], "/", mode.name),
                (script == kTwoThreads ? 24 : 12) * kGiB, bench.rounds, [&, script](auto& state) {
                  CompareAdapter(bench.gpu, adapter, mode, script, state);
                });
    }
  }
}

}  // namespace unfrag::tool
