"""The `unfrag` command with the option `overflow`."""

import gzip
import json
import os
import shlex
import unittest

from harness import DATA, HEADER, MIB, TRACES, ToolTest, event, failed_snapshot, segment

GIB = 1024 * MIB
TIGHT = ("--capacity=1GiB", "--options=overflow=1GiB")


def job(sizes):
    """Beside 512 MiB of weights, each step has eight small blocks and one of that many MiB."""
    rows = [f"alloc,weights,{512 * MIB},0"]
    for size in sizes:
        rows += [f"alloc,{i},{MIB},0" for i in range(8)] + [f"alloc,8,{size * MIB},0"]
        rows += [f"free,{i},," for i in range(9)] + ["step,,,"]
    return HEADER + "\n".join(rows) + "\n"


RARE_PEAKS = job([100, 200, 600, 50, 300, 100, 700, 100, 200, 100])


class OverflowTest(ToolTest):
    def test_says_how_many_steps_overflow_by_how_much_and_at_what_least_cost(self):
        arguments = ("replay", self.write(RARE_PEAKS), *TIGHT, "--verify")
        result = self.json(*arguments)
        self.assertEqual(result["peak_overflow_bytes"], 700 * MIB)
        self.assertEqual(result["overflowed_bytes"], 1300 * MIB)
        self.assertLessEqual(result["peak_physical_bytes"], GIB)
        seconds = result["overflow"].pop("modelled_least_added_seconds")
        self.assertAlmostEqual(seconds, (700 * 0.22 + 2 * 1300 * 0.02) / 1024)
        self.assertEqual(
            result["overflow"],
            {
                "steps": 10,
                "steps_on_host": 2,
                "steps_inferred": False,
                "peak_live_bytes": 700 * MIB,
            },
        )
        text = self.unfrag(*arguments).stdout
        self.assertRegex(text, "2 of 10 steps .* 700.00 MiB .* Modelled, that adds at least 0.20 s")
        self.assertIn("cold activations are spilled first, which a replay cannot show", text)
        self.assertNotIn("crawl", text)
        self.assertNotIn("%", text)

    def test_a_model_that_does_not_fit_is_called_so(self):
        text = self.unfrag("replay", self.write(job([600] * 5)), *TIGHT).stdout
        self.assertRegex(text, "5 of 5 steps .* would crawl")

    def test_every_result_has_both_keys_even_a_failed_one(self):
        trace = self.write(job([600, 1100]))
        for arguments, status, overflowed in (
            (("replay", trace, *TIGHT), 1, 600 * MIB),
            (("report", trace, *TIGHT), 1, 600 * MIB),
            (("replay", trace, "--capacity=1GiB"), 1, 0),
            (("replay", trace, "--options=overflow=1GiB"), 0, 0),
            (("fit", trace), 0, 0),
            (("stress", "--workload=checkerboard", "--steps=1"), 0, 0),
        ):
            result = self.json(*arguments, status=status)
            self.assertEqual(result["peak_overflow_bytes"], overflowed)
            self.assertEqual(result["overflowed_bytes"], overflowed)

    def test_the_steps_of_a_recording_that_marks_none_are_inferred(self):
        with gzip.open(TRACES / "vit-infer.csv.gz", "rt") as file:
            steps = file.read().split("step,,,\n")[:12]
        marked, bare = (self.write(end.join(steps), f"{len(end)}") for end in ("step,,,\n", ""))
        capacity = self.json("replay", bare)["peak_live_bytes"] * 9 // 10
        known, inferred = (
            self.json("replay", trace, "--capacity", capacity, TIGHT[1])["overflow"]
            for trace in (marked, bare)
        )
        self.assertEqual((known["steps_inferred"], inferred["steps_inferred"]), (False, True))
        self.assertEqual(inferred["steps"], 12)
        self.assertEqual(inferred["steps_on_host"], known["steps_on_host"])
        self.assertGreater(known["steps_on_host"], 0)

    def test_the_printed_cure_works_for_more_than_the_request_that_failed(self):
        arguments = (self.write(RARE_PEAKS), "--capacity=1GiB")
        result = self.json("report", *arguments, status=1)
        self.assertIn("overflow=", result["failure"]["message"])
        cure = result["cures"][0]
        self.assertRegex(cure["text"], "2 of 10 steps.* spilled first")
        self.assertEqual(cure["command"], "export UNFRAG=overflow=on")
        text = self.unfrag("replay", *arguments, status=1).stdout
        self.assertIn(f"{cure['text']}\n    {cure['command']}\n", text)
        setting = shlex.split(cure["command"])[1].removeprefix("UNFRAG=")
        self.unfrag("replay", self.write(job([600, 9000])), TIGHT[0], f"--options={setting}")

    def test_the_cure_fits_the_host(self):
        arguments = ("report", self.write(job([2900])), "--capacity=1GiB")
        for host, cap in ("1GiB", None), ("3GiB", "3GiB"), ("64GiB", "on"):
            environment = {**os.environ, "UNFRAG_SIM": f"host_capacity={host}"}
            result = self.json(*arguments, status=1, env=environment)
            command = result["cures"][0]["command"]
            self.assertEqual(command, f"export UNFRAG=overflow={cap}" if cap else "")
            if not cap:
                self.assertNotIn("overflow=", result["failure"]["message"])

    def test_a_cap_that_is_too_low_is_raised_by_the_cure(self):
        result = self.json("report", self.write(job([1100])), *TIGHT, status=1)
        self.assertIn("cap", result["failure"]["message"])
        self.assertEqual(result["cures"][0]["command"], "export UNFRAG=overflow=on")

    def test_a_cure_that_relies_on_overflow_says_so(self):
        snapshot = self.write(failed_snapshot(200 * MIB))
        for options, status in ("", 1), ("overflow=1GiB", 0):
            cure = self.json("report", snapshot, "--options", options, status=status)["cures"][0]
            self.assertIn("never got past", cure["text"])
            self.assertEqual(
                cure["command"], "export UNFRAG=overflow=on\npython -m unfrag your_script.py"
            )

    def test_fit_looks_below_the_peak(self):
        result = self.json("fit", self.write(job([600])), "--options=overflow=600MiB")
        self.assertLess(result["smallest_capacity_bytes"], 700 * MIB)

    def test_host_memory_in_a_snapshot_is_not_taken_for_the_devices(self):
        on_host = {**segment(GIB, [(64 * MIB, 64 * MIB)]), "segment_pool_id": (0, 0x686F7374)}
        segments = [segment(0, [(32 * MIB, 32 * MIB)]), on_host]
        history = [event("segment_map", 0, 32 * MIB), event("alloc", GIB, 64 * MIB)]
        history[1]["user_metadata"] = "overflowed into host memory"
        result = self.json("replay", self.write({"segments": segments, "device_traces": [history]}))
        self.assertEqual(result["peak_live_bytes"], 96 * MIB)
        self.assertIn("the job overflowed", result["warnings"][0])
        self.assertEqual(result["pytorch"]["peak_reserved_bytes"], 32 * MIB)

        ours = json.loads((DATA / "version1.json").read_text())
        ours["stats"].update(overflow_bytes=64 * MIB, overflow_live_bytes=MIB)
        ours["pools"][0]["regions"][0]["overflow"] = True
        for snapshot in {"segments": segments}, json.dumps(ours):
            text = self.unfrag("report", self.write(snapshot)).stdout
            self.assertRegex(text, "And in host memory +64.00 MiB")
            self.assertIn("Overflow in host memory", (self.folder / "report.html").read_text())

    def test_a_real_trace_finishes_verified_on_four_fifths_of_its_peak(self):
        live = 21361046928
        arguments = ("--verify", "--capacity", live * 8 // 10, f"--options=overflow={live}")
        result = self.json("replay", TRACES / "llama-fsdp1.csv.gz", *arguments)
        self.assertGreater(result["peak_overflow_bytes"], live // 5)
        self.assertLess(result["peak_overflow_bytes"], live // 2)


if __name__ == "__main__":
    unittest.main()
