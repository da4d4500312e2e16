"""`unfrag stress`, on named workloads and on those that a user describes."""

import csv
import os
import subprocess
import unittest

from harness import DATA, MIB, TOOL, ToolTest

GIB = 1024 * MIB
FOLDER = DATA.parents[2] / "perf" / "stress"
BUILT_IN = ["transformer", "vision", "serving", "checkerboard"]
BUILT_IN += ["prefetch", "pipeline", "hooks", "kv-cache", "eviction"]


def untimed(run):
    """What is the same in every run of one thread."""
    return {
        key: untimed(value) if isinstance(value, dict) else value
        for key, value in run.items()
        if key != "latency"
    }


class NamedWorkloadTest(ToolTest):
    def test_every_workload_verifies_and_the_run_repeats(self):
        result = self.json("stress", "--steps", 4, "--seed", 3)
        runs = {run["workload"]: run for run in result["workloads"]}
        self.assertEqual(list(runs), BUILT_IN)
        self.assertEqual((result["seed"], result["steps"]), (3, 4))
        self.assertTrue(all(run["completed"] and run["verify"] for run in runs.values()))
        self.assertEqual(result["remapped_bytes"], sum(r["remapped_bytes"] for r in runs.values()))
        (again,) = self.json("stress", "--steps=4", "--seed=3", "--workload=serving")["workloads"]
        self.assertEqual(untimed(again), untimed(runs["serving"]))

    def test_a_workload_serves_as_a_trace(self):
        run = self.json("stress", "kv-cache", "--seed", 3, "--steps", 4)
        replay = self.json("replay", "workload:kv-cache:3:4", "--capacity", run["capacity_bytes"])
        for key in "peak_live_bytes", "peak_physical_bytes", "driver":
            self.assertEqual(replay[key], run[key])
        default = self.json("replay", "workload:eviction")
        self.assertEqual(default, self.json("replay", "workload:eviction:1:200"))

    def test_the_checkerboard_needs_remapping(self):
        done = self.unfrag("stress", "--workload=checkerboard", "--options=remap=off", status=1)
        self.assertIn("FAILED", done.stdout)

        (on,) = self.json("stress", "checkerboard")["workloads"]
        off = on["without_remap"]
        self.assertEqual((off["runs_out_of_memory"], off["remapped_bytes"]), (1, 0))
        self.assertGreater(off["peak_physical_bytes"], on["capacity_bytes"])
        for run in on, off:
            held = run["peak_physical_bytes"] / run["peak_live_bytes"]
            self.assertAlmostEqual(run["held_over_live"], held - 1)
        time = r"[\d.]+ [num]s +"
        figures = rf"\+[\d.]+% .* \d+ / \d+ +{time * 3}"
        self.assertRegex(
            self.unfrag("stress", "checkerboard").stdout,
            rf"checkerboard +on .*{figures}verified\n +off +{figures}out of memory \*",
        )

    def test_the_script_runs_the_ready_descriptions_too(self):
        done = subprocess.run(
            [FOLDER / "run", "--device=sim"], capture_output=True, text=True, cwd=self.folder
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        ready = [file.stem for file in sorted(FOLDER.glob("*.txt"))]
        self.assertGreater(len(ready), 2)
        self.assertRegex(done.stdout, "(?s)" + ".*".join(f"  {n} +on" for n in BUILT_IN + ready))

    def test_the_guide_has_examples_that_run(self):
        guide = (FOLDER.parent / "README.md").read_text()
        self.write(guide.split("```text\n# my_job.txt")[1].split("```")[0], "my_job.txt")
        commands = [line for line in guide.splitlines() if line.startswith("./run stress ")]
        self.assertGreater(len(commands), 2)
        for command in commands:
            brief = f"{FOLDER / 'run'} {command.removeprefix('./run stress ').split(' #')[0]}"
            brief += " --device sim --steps 3 --seconds 0"
            done = subprocess.run(brief, shell=True, capture_output=True, cwd=self.folder)
            self.assertEqual(done.returncode, 0, done.stdout + done.stderr)


class DescriptionTest(ToolTest):
    def steps(self, *arguments):
        """The rows of each step, as the allocator saw them."""
        self.unfrag("stress", *arguments, "--options=trace=seen.csv")
        steps = [[]]
        for row in list(csv.reader((self.folder / "seen.csv").read_text().splitlines()))[2:]:
            steps.append([]) if row[0] == "step" else steps[-1].append(row)
        return steps[:-1]

    def sizes(self, size):
        (step,) = self.steps(f"--tensor=size={size},count=2000", "--steps=1")
        return sorted(int(row[2]) for row in step if row[0] == "alloc")

    def test_sizes_follow_their_distribution(self):
        for name, median in ("uniform", 2080), ("log", 512), ("long-tail", 340):
            sizes = self.sizes(f"64..4KiB:{name}")
            self.assertTrue(64 <= sizes[0] < 80 and 2800 < sizes[-1] <= 4096, name)
            self.assertAlmostEqual(sizes[1000] / median, 1, delta=0.15, msg=name)
        self.assertEqual(set(self.sizes("3..50:powers-of-two * 2")), {6, 12, 24, 48, 96})
        self.assertEqual(set(self.sizes("1000..1001:log")), {1000, 1001})

    def test_a_dimension_holds_for_one_step(self):
        dimensions = "--dim=batch=1..3", "--dim=tokens=100..900"
        tensors = "--tensor=size=tokens*7,count=batch", "--tensor=size=tokens,count=1"
        seen = set()
        for step in self.steps(*dimensions, *tensors):
            tokens, *others = sorted(int(row[2]) for row in step if row[0] == "alloc")
            self.assertEqual(set(others), {7 * tokens})
            seen.add((len(others), tokens))
        self.assertEqual({batch for batch, _ in seen}, {1, 2, 3})
        self.assertGreater(len(seen), 20)

    def test_tensors_live_as_long_as_they_are_told(self):
        lives = {1: "run", 2: "step", 3: "brief", 4: "2..4", 5: "0"}
        tensors = (f"--tensor=size={size},count=9,life={life}" for size, life in lives.items())
        born, ages, made = {}, {size: set() for size in lives}, 0
        for number, step in enumerate(self.steps(*tensors)):
            for op, block, size, _ in step:
                if op == "alloc":
                    made += 1
                    born[block] = int(size), number, made
                    continue
                size, birth, order = born.pop(block)
                ages[size].add(made - order if size == 3 else number - birth)
        self.assertLessEqual(ages.pop(3), {0, 1})
        self.assertEqual(ages, {1: set(), 2: {0}, 4: {2, 3, 4}, 5: {0}})
        self.assertEqual(sum(size == 1 for size, _, _ in born.values()), 9)

    def test_threads_have_streams_of_their_own_and_share_tensors_among_them(self):
        flags = "--tensor=size=1KiB..8MiB:log,count=100", "--streams=3", "--shared=25%"
        rows = [row for step in self.steps(*flags, "--threads=4", "--steps=5") for row in step]
        owners = {block: stream for op, block, _, stream in rows if op == "alloc"}
        uses = [(owners[block], stream) for op, block, _, stream in rows if op == "use"]
        self.assertEqual((len(owners), len(set(owners.values()))), (2000, 12))
        self.assertAlmostEqual(len(uses), 500, delta=80)
        self.assertEqual(len(set(uses)), 4 * 3 * 2)

    def test_fill_sizes_the_device_or_adds_weights_to_a_given_one(self):
        result = self.json("stress", "vision", "--fill=90%", "--steps=5")
        self.assertAlmostEqual(result["peak_live_bytes"] / result["capacity_bytes"], 0.9)
        for gibibytes in 48, 80, 141:
            result = self.json("stress", "vision", "--fill=99%", f"--capacity={gibibytes}GiB")
            self.assertEqual(result["capacity_bytes"], gibibytes * GIB)
            self.assertAlmostEqual(result["peak_live_bytes"] / result["capacity_bytes"], 0.99)

    def test_trims(self):
        result = self.json("stress", "--tensor=size=16MiB,count=4", "--steps=6", "--trim-every=3")
        self.assertEqual(result["released_bytes"], 2 * 64 * MIB)

    def test_flags_apply_after_a_file_however_it_was_saved(self):
        text = "# Two of them.\r\n\r\ndim n = 5\r\n--tensor size = n * 1 KiB, count=2  # Here.\r\n"
        path = self.write((text + "Steps=2").encode("utf-16"), "my job.txt")
        (run,) = self.json("stress", path)["workloads"]
        self.assertEqual((run["workload"], run["steps"]), ("my job", 2))
        self.assertEqual(run["peak_live_bytes"], 10 * 1024)
        result = self.json("stress", path, "--dim=n=7", "--steps=3", "--tensor=size=1,count=1")
        self.assertEqual((result["peak_live_bytes"], result["steps"]), (14 * 1024 + 1, 3))

    def test_goes_on_with_further_seeds_and_shows_progress(self):
        done = self.unfrag("stress", "--tensor=size=1..9", "--steps=1", "--seed=5", "--seconds=1")
        self.assertRegex(done.stdout, r"^Seeds 5 to \d+; simulated")
        self.assertRegex(done.stderr, r"described, seed \d+, remapping o\w+: \d+%")

    def test_latency_shows_the_slow_allocations(self):
        # Only the first of 200 allocations calls the driver.
        slow = {**os.environ, "UNFRAG_SIM": "vmm_sleep_us=5000"}
        flags = "--tensor=size=512,count=200", "--steps=1"
        latency = self.json("stress", *flags, env=slow)["latency"]
        self.assertEqual(latency["allocations"], 200)
        self.assertTrue(0 < latency["median_ns"] <= latency["p99_ns"] < latency["worst_ns"])
        self.assertGreater(latency["worst_ns"], 15_000_000)

    def test_a_failure_prints_the_command_that_repeats_it(self):
        path = self.write("dim n=1..100\nsteps 1", "it's mine.txt")
        flags = "--tensor=size=n*1MiB, count=1", "--capacity=90MiB", "--lag=none", "--seconds=600"
        failure = self.json("stress", path, *flags, status=1)["failure"]
        self.assertGreater(failure["seed"], 1)
        command = failure["command"]
        self.assertTrue(command.startswith(f"{TOOL} stress"), command)
        again = subprocess.run(command, shell=True, capture_output=True, text=True)
        self.assertEqual(again.returncode, 1)
        self.assertIn(
            f"it's mine, seed {failure['seed']}: Ran out of memory in step 1", again.stdout
        )
        self.assertIn(failure["message"].strip(), again.stdout)
        self.assertTrue(again.stdout.endswith(f"To repeat it:\n  {command}\n"), again.stdout)

    def test_mistakes_are_named(self):
        one = "--tensor=size=1MiB"
        for cause, *arguments in (
            ('no workload or file "mining": choose from transformer', "--workload=mining"),
            ('--steps: "-1" is not a whole number', "--steps=-1"),
            ('--threads: "0" is not a whole number from 1 to 64', "--threads=0"),
            ('--fill: "95" is ambiguous', "--fill=95"),
            ('--fill: "0" is not from 1%', "--fill=0"),
            ("--seconds", "--seconds=soon"),
            ("give a size", "--tensor=count=3"),
            ('"shape" is not size=', "--tensor=shape=3"),
            ("runs backwards", "--tensor=size=2MiB..1MiB"),
            ('"" is not a size', "--tensor=size=5.."),
            ('no distribution "normal"', "--tensor=size=1..9:normal"),
            ("cannot start at 0", "--tensor=size=0..9:log"),
            ('life "long" is not brief', "--tensor=size=1,life=long"),
            ('no dimension "batch"', "--tensor=size=batch*4"),
            ("is not a name and a range", one, "--dim=1..8"),
            ("limit of 1 TiB", "--tensor=size=1TiB*1TiB*1TiB"),
            ("more than the limit of", one, "--steps=1000000000"),
            ("needs two streams", one, "--shared=5%"),
            ("workload vision: it is built in", "vision", "--streams=2"),
            ("more than 50% of 100.00 MiB", one, "--capacity=100MiB", "--fill=50%"),
            ('a.txt:2: there is no setting "colour"', self.write("\ncolour red", "a.txt")),
            ("workload b: it has no tensors", self.write("", "b.txt")),
            ("reading failed", self.folder),
            ("nowhere: No such file", "--folder=nowhere"),
        ):
            with self.subTest(cause):
                self.assert_refused(cause, "stress", *arguments)


if __name__ == "__main__":
    unittest.main()
