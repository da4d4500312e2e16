// The command line of `unfrag`.

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>
#include <new>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/tool/cli/commands.h"
#include "lib/tool/workloads/workloads.h"

namespace unfrag::tool {
namespace {

enum ExitStatus { kCompleted = 0, kFailed = 1, kBadInput = 2 };

constexpr const char* kHowToLaunch =
    "To run a Python program with unfrag as its allocator: python -m unfrag train.py";

class CommandLine {
 public:
  CommandLine() : app_("Runs allocation traces through unfrag, a defragmenting CUDA allocator.") {
    app_.name("unfrag");
    app_.set_version_flag("--version", "unfrag " UNFRAG_VERSION);
    app_.require_subcommand(0, 1);
    app_.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    app_.get_formatter()->column_width(26);
    app_.footer(absl::StrCat(
        "Examples:\n"
        "  unfrag demo\n"
        "  unfrag doctor\n"
        "  unfrag replay trace.csv.gz --capacity 24GiB\n"
        "  unfrag fit snapshot.pickle\n"
        "  unfrag report snapshot.pickle -o report.html\n"
        "  unfrag stress serving --threads 4 --seconds 60\n\n"
        "It uses a GPU if there is one and otherwise a simulator, and says which.\n"
        "Exit status: 0 completed, 1 out of memory or verification failed, 2 bad input.\n",
        kHowToLaunch));

    Add("demo", DemoCommand, "Show what remapping and overflow do, in one screen", "  unfrag demo");

    CLI::App& replay =
        Add("replay", ReplayCommand, "Run a trace and show what it costs",
            "  unfrag replay trace.csv.gz\n"
            "  unfrag replay trace.csv --capacity 24GiB --verify --json\n"
            "  unfrag replay snapshot.pickle --capacity 24GiB --options overflow=on\n"
            "  unfrag replay workload:serving --options headroom=1GiB");
    AddFile(replay);
    AddCapacity(replay);
    AddRun(replay);
    replay.add_flag("--verify", flags_.verify, "Check every byte of every block");

    CLI::App& fit = Add("fit", FitCommand, "Find the smallest device that completes a trace",
                        "  unfrag fit trace.csv.gz\n"
                        "  unfrag fit workload:pipeline --lag none\n"
                        "  unfrag fit snapshot.pickle --lag none --json");
    AddFile(fit);
    AddRun(fit);

    CLI::App& report = Add("report", ReportCommand, "Write a page that shows where memory went",
                           "  unfrag report snapshot.pickle -o report.html\n"
                           "  unfrag report trace.csv --capacity 24GiB -o tight.html");
    AddFile(report);
    report.add_option("-o,--output", flags_.output, "The page to write (default: report.html)")
        ->type_name("FILE");
    AddCapacity(report);
    AddRun(report);

    AddStress();

    AddJson(Add("doctor", DoctorCommand, "Check that the allocator works on this machine",
                "  unfrag doctor\n"
                "  unfrag doctor --device 1 --json"));
  }

  ExitStatus Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      app_.exit(help);
      return kCompleted;
    } catch (const CLI::ParseError& error) {
      std::string advice = "\nRun with --help to see the usage.";
      if (app_.get_subcommands().empty()) advice += absl::StrCat("\n", kHowToLaunch);
      return Refuse(error.what() + advice);
    }
    if (command_ == nullptr) {
      std::cerr << app_.help();
      return kBadInput;
    }
    const absl::StatusOr<bool> completed = command_(flags_);
    if (!completed.ok()) return Refuse(std::string(completed.status().message()));
    if (!std::cout.flush()) return Refuse("cannot write to standard output");
    return *completed ? kCompleted : kFailed;
  }

 private:
  static ExitStatus Refuse(const std::string& cause) {
    std::cerr << "unfrag: " << cause << "\n";
    return kBadInput;
  }

  CLI::App& Add(const char* name, Command command, const char* summary, const char* examples) {
    CLI::App& app = *app_.add_subcommand(name, summary);
    app.footer(std::string("Examples:\n") + examples);
    app.callback([this, command] { command_ = command; });
    app.add_option("--device", flags_.device, "Where to run (default: GPU 0 if there is one)")
        ->type_name("sim|N");
    return app;
  }

  void AddStress() {
    CLI::App& app = Add(
        "stress", StressCommand, "Run workloads of variable shapes, and verify every byte",
        "  unfrag stress\n"
        "  unfrag stress checkerboard --seed 7 --steps 1000\n"
        "  unfrag stress --tensor size=1KiB..256MiB:log,life=0..4 --streams 4 --threads 2\n"
        "  unfrag stress --dim tokens=64..8192:long-tail --tensor 'size=tokens*8KiB' --fill 95%\n"
        "  unfrag stress my_job.txt --capacity 80GiB --fill 97% --seconds 60\n\n"
        "A file holds one setting on each line, as in \"streams 4\". Flags apply after it.\n"
        "With both --capacity and --fill, weights are added to fill the device that far.");
    app.add_option("WORKLOAD", flags_.workloads,
                   "Files, or " + absl::StrJoin(WorkloadNames(), ", ") + " (default: all)")
        ->type_name("")
        ->take_all();
    app.add_option("--workload", flags_.workload, "The same as WORKLOAD")->type_name("NAME");
    app.add_option("--folder", flags_.folder, "Adds its .txt files to the named workloads")
        ->type_name("FOLDER");
    for (const Setting& setting : Settings()) {
      app.add_option(std::string("--") + setting.name)
          ->description(setting.help)
          ->type_name(setting.example)
          ->take_all()
          ->each([this, name = setting.name](const std::string& value) {
            flags_.settings.emplace_back(name, value);
          });
    }
    app.add_option("--seed", flags_.seed, "Picks the shapes (default: 1)")->type_name("N");
    app.add_option("--seconds", flags_.seconds, "Goes on with further seeds for this long")
        ->type_name("N");
    AddCapacity(app);
    AddRun(app);
  }

  void AddFile(CLI::App& app) {
    app.add_option("TRACE", flags_.file,
                   "A CSV trace or a memory snapshot, or workload:NAME[:SEED[:STEPS]]")
        ->required()
        ->type_name("");
    app.add_option("--snapshot-device", flags_.snapshot_device,
                   "Which device of a PyTorch snapshot (default: the busiest)")
        ->type_name("N");
  }

  void AddCapacity(CLI::App& app) {
    app.add_option("--capacity", flags_.capacity,
                   "The simulated device's size, or the budget on a GPU, as in 24GiB")
        ->type_name("SIZE");
  }

  void AddRun(CLI::App& app) {
    app.add_option("--lag", flags_.lag, "Whether work ends at once or at the next step (default)")
        ->type_name("none|step");
    app.add_option("--slack", flags_.slack, "Grow this far above peak live before remapping")
        ->type_name("15%");
    app.add_option("--options", flags_.options,
                   "Allocator options, as in overflow=on,headroom=1GiB")
        ->type_name("LIST");
    AddJson(app);
  }

  void AddJson(CLI::App& app) {
    app.add_flag("--json", flags_.json, "Print one JSON object, for scripts");
  }

  CLI::App app_;
  Flags flags_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace unfrag::tool

int main(int argc, char** argv) try {
  // Left set from recording, it would make the replay overwrite the very trace that it reads.
  unsetenv("UNFRAG_TRACE");
  return unfrag::tool::CommandLine().Run(argc, argv);
} catch (const std::bad_alloc&) {
  std::cerr << "unfrag: this machine ran out of host memory, not GPU memory. Use a machine with "
               "more, raise the limit of the shell or container, or give a shorter trace\n";
  return unfrag::tool::kBadInput;
} catch (const std::exception& error) {
  std::cerr << "unfrag: " << error.what() << "\n";
  return unfrag::tool::kBadInput;
}
