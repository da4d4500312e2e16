"""The `unfrag` command on CSV traces, as a user or a script meets it."""

import contextlib
import gzip
import os
import pty
import re
import resource
import subprocess
import sys
import unittest

from harness import CHECKERBOARD, DATA, HEADER, MIB, TOOL, TRACES, ToolTest


class ReplayTest(ToolTest):
    def test_counts_what_a_remap_costs(self):
        flags = ("--capacity", "1 gb", "--options=chunk=16MiB", "--verify")
        result = self.json("replay", self.write(CHECKERBOARD), *flags)
        self.assertEqual((result["device"], result["completed"]), ("sim", True))
        self.assertEqual(result["peak_live_bytes"], 1024 * MIB)
        self.assertEqual(result["peak_physical_bytes"], 1024 * MIB)
        self.assertEqual(result["remapped_bytes"], 512 * MIB)
        self.assertEqual((result["host_waits"], result["stream_waits"]), (0, 0))
        self.assertEqual(
            result["driver"], {"create": 64, "map": 96, "access": 96, "unmap": 0, "release": 0}
        )
        self.assertAlmostEqual(result["modelled_driver_seconds"], (64 * 11 + 96 * (6 + 26)) / 1e6)

    def test_out_of_memory_gives_status_1_and_the_line(self):
        arguments = ("replay", self.write(CHECKERBOARD), "--capacity=1GiB", "--options=remap=off")
        result = self.json(*arguments, status=1)
        self.assertFalse(result["completed"])
        self.assertEqual(result["failure"]["kind"], "out_of_memory")
        self.assertEqual(result["failure"]["line"], 50)
        text = self.unfrag(*arguments, status=1).stdout
        self.assertIn("Ran out of memory at line 50", text)
        self.assertIn("simulated", text)

    def test_extreme_sizes(self):
        self.assertTrue(self.json("replay", self.write(HEADER), "--verify")["completed"])
        self.assertEqual(self.json("fit", self.write(HEADER))["smallest_capacity_bytes"], 0)
        huge = self.write(f"{HEADER}alloc,0,0,0\nalloc,1,{2**64 - 1},0\n")
        self.assertEqual(self.json("replay", huge, status=1)["failure"]["line"], 3)
        self.assertIsNone(self.json("fit", huge, status=1)["smallest_capacity_bytes"])

    def test_a_real_trace_verifies_with_five_percent_to_spare(self):
        trace = TRACES / "llama-fsdp1.csv.gz"
        live = 21361046928
        result = self.json("replay", trace, "--verify", "--capacity", live * 105 // 100)
        self.assertEqual(result["peak_live_bytes"], live)

    def test_a_real_step_repeated_near_the_limit_stops_calling_the_driver(self):
        with gzip.open(TRACES / "llama-fsdp1.csv.gz", "rt") as trace:
            steps = trace.read().split("step,,,\n")
        # It frees one small block of the step before, and leaves one of its own.
        rows = [row.split(",") for row in steps[12].splitlines()]
        freed = {block for op, block, *_ in rows if op == "free"}
        own = freed & {block for op, block, *_ in rows if op == "alloc"}

        def repeated(times):
            text = "step,,,\n".join(steps[:2])
            for copy in range(1, times + 1):
                text += "step,,,\n" + "".join(
                    f"{op},{int(block) + copy * 10**7},{size},{stream}\n"
                    for op, block, size, stream in rows
                    if block in own
                )
            return self.write(text)

        capacity = self.json("replay", repeated(1))["peak_live_bytes"] * 103 // 100
        results = [self.json("replay", repeated(n), "--capacity", capacity) for n in (20, 40)]
        self.assertEqual(results[0]["driver"], results[1]["driver"])

    def test_the_default_device_is_a_real_card_where_one_has_room(self):
        for gibibytes, expected in (1, 80), (64, 80), (65, 141), (200, 400):
            trace = self.write(f"{HEADER}alloc,0,{gibibytes << 30},0\n")
            self.assertEqual(self.json("replay", trace)["capacity_bytes"], expected << 30)

    def test_a_trim_is_carried_out_and_shown(self):
        step = f"alloc,0,{256 * MIB},0\nfree,0,,\n# trim: keep {64 * MIB} bytes\nstep,,,\n"
        trace = self.write(HEADER + step)
        for command in "replay", "fit", "report":
            result = self.json(command, trace)
            self.assertEqual((result["trims"], result["released_bytes"]), (1, 192 * MIB))
            text = self.unfrag(command, trace).stdout
            self.assertRegex(text, r"Trims +1\n +Given back +192.00 MiB")

    def test_version_1_stays_readable(self):
        result = self.json("replay", DATA / "version1.csv", "--verify")
        self.assertEqual(result["peak_live_bytes"], 100000000 + 4096)
        self.assertEqual(result["warnings"], [])

    def test_a_cut_trace_replays_with_a_warning(self):
        done = self.unfrag("replay", "-", input=CHECKERBOARD[:-6])
        self.assertIn("warning: standard input:50: the trace is cut short", done.stderr)

    def test_records_only_when_told_to_and_then_the_same_trace(self):
        trace = self.write(CHECKERBOARD)
        self.unfrag("replay", trace, env={**os.environ, "UNFRAG_TRACE": str(trace)})
        self.assertEqual(trace.read_text(), CHECKERBOARD)
        first = self.json("replay", DATA / "version1.csv", "--options", "trace=again.csv")
        self.assertEqual(self.json("replay", "again.csv"), first)


class GuideTest(ToolTest):
    def test_the_out_of_memory_guide_shows_the_real_message_and_a_cure_that_works(self):
        guide = (DATA.parents[2] / "docs" / "out-of-memory.md").read_text()
        program = re.search(r"(?s)```python\n(# survivors.py.*?)```", guide)[1]
        quoted = re.search(r"(?s)```text\n(.*?)```", guide)[1]

        def replay(*arguments, status):
            trace = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)
            return self.unfrag("replay", "-", "--capacity=1GiB", input=trace, status=status).stdout

        def words(text):
            return " ".join(re.sub(r"0x\w+", "", text).split())

        self.assertIn(words(quoted), words(replay(status=1)))
        replay("--survivors-first", status=0)


class FitTest(ToolTest):
    def test_finds_a_capacity_that_completes_and_two_mebibytes_less_does_not(self):
        trace = self.write(CHECKERBOARD)
        for options, expected in ("remap=on", 1024 * MIB), ("remap=off", 1536 * MIB):
            smallest = self.json("fit", trace, "--options", options)["smallest_capacity_bytes"]
            self.assertEqual(smallest, expected)
            arguments = ("replay", trace, "--options", options, "--capacity")
            self.unfrag(*arguments, smallest)
            self.unfrag(*arguments, smallest - 2 * MIB, status=1)


class CommandLineTest(ToolTest):
    def test_bad_input_gives_status_2_and_the_cause(self):
        trace = self.write(CHECKERBOARD)
        bad = self.write(HEADER + "alloc,1,1.2E+09,0\n", "bad.csv")
        for cause, *arguments in (
            ('bad.csv:2: bytes "1.2E+09" has lost digits', "replay", bad, "--json"),
            ("nowhere.csv: No such file", "fit", "nowhere.csv"),
            ("is a folder", "replay", self.folder),
            ("TRACE is required", "replay"),
            ("--frobnicate", "replay", trace, "--frobnicate"),
            ('--capacity: "lots"', "replay", trace, "--capacity", "lots"),
            ("--slack", "replay", trace, "--slack", "5"),
            ("--lag", "fit", trace, "--lag", "some"),
            ("--options", "replay", trace, "--options", "colour=red"),
            ("is not a device", "replay", trace, "--device", "tpu"),
            ("only a PyTorch snapshot", "replay", trace, "--snapshot-device", 1),
            ("choose from transformer", "fit", "workload:mining"),
            ("is not workload:NAME[:SEED[:STEPS]]", "fit", "workload:hooks:many"),
            ("would overwrite", "report", trace, "-o", trace),
            ("would overwrite", "replay", trace, "--options", f"trace={trace}"),
            ("cannot write", "report", trace, "-o", "no/such/folder.html"),
        ):
            with self.subTest(cause):
                self.assert_refused(cause, *arguments)
        self.assertEqual(trace.read_text(), CHECKERBOARD)

    def test_a_python_program_is_pointed_to_the_launcher(self):
        for arguments in ["train.py", "--epochs", "3"], ["-m", "torch.distributed.run"]:
            done = subprocess.run([TOOL, *arguments], capture_output=True, text=True)
            self.assertEqual(done.returncode, 2)
            self.assertIn("python -m unfrag train.py", done.stderr)

    def test_running_out_of_host_memory_is_named(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_AS, (128 * MIB, 128 * MIB))

        done = self.unfrag("replay", "workload:pipeline:1:8000", status=2, preexec_fn=limit)
        self.assertIn("ran out of host memory", done.stderr)

    def test_every_command_has_examples(self):
        for command in "demo", "replay", "fit", "report", "stress":
            self.assertIn(f"Examples:\n  unfrag {command}", self.unfrag(command, "--help").stdout)

    def test_progress_shows_on_a_terminal_only(self):
        # Slow driver calls make the run long, however fast the machine is.
        rows = "".join(f"alloc,{i},{MIB // 8},0\n" for i in range(300))
        command = [TOOL, "replay", self.write(HEADER + rows), "--device", "sim"]
        slow = {**os.environ, "UNFRAG_SIM": "vmm_sleep_us=12000"}
        self.assertEqual(subprocess.run(command, env=slow, capture_output=True).stderr, b"")

        reader, terminal = pty.openpty()
        subprocess.run(command, env=slow, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError), open(reader, "rb", buffering=0) as screen:
            shown = screen.read(4096)
        self.assertRegex(shown, rb"Replaying \[#+ *\] +\d+%")

    def test_the_demo_makes_its_point_in_one_screen(self):
        text = self.unfrag("demo").stdout
        self.assertRegex(text, r"(?s)Remapping off.*out of memory.*Remapping on.*T{16}.*succeeds")
        self.assertRegex(text, r"Overflow off +out of memory.*\n *overflow=on +succeeds: \d+ of")
        self.assertLessEqual(len(text.splitlines()), 24)


if __name__ == "__main__":
    unittest.main()
