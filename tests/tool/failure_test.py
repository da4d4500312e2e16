"""The `unfrag` command on recordings of jobs that ran out of memory, or that show too little."""

import shlex
import unittest

from harness import CHECKERBOARD, HEADER, MIB, ToolTest, event, failed_snapshot, segment

GIB = 1024 * MIB


def refusal(size):
    """As the first release wrote it."""
    return f"# out of memory: {size} bytes were refused\n"


class FailedTraceTest(ToolTest):
    def record(self, trace, *arguments):
        self.unfrag("replay", self.write(trace), *arguments, "--options=trace=job.csv", status=1)
        return "job.csv"

    def test_a_recorded_failure_happens_again_and_counts_as_a_floor(self):
        job = self.record(
            f"{HEADER}alloc,0,{600 * MIB},0\nalloc,1,{600 * MIB},7\n", "--capacity=1GiB"
        )
        result = self.json("replay", job, status=1)
        self.assertEqual((result["capacity_bytes"], result["failure"]["line"]), (GIB, 4))
        self.assertEqual(result["peak_live_bytes"], 600 * MIB)
        expected = {"request_bytes": 600 * MIB, "live_bytes": 600 * MIB, "capacity_bytes": GIB}
        self.assertEqual(
            result["refusals"], [{**expected, "recovered": False, "event": 2, "line": 4}]
        )

        roomy = self.unfrag("replay", job, "--capacity=2GiB").stdout
        self.assertIn("on 2 streams", roomy)
        self.assertNotIn("Completed", roomy)
        fit = self.json("fit", job)
        self.assertGreaterEqual(fit["smallest_capacity_bytes"], 1200 * MIB)
        self.assertTrue(fit["is_floor"])
        self.assertIn("That is a floor", self.unfrag("fit", job).stdout)

    def test_a_trace_of_the_first_release_fails_too_even_from_a_spreadsheet(self):
        # Asked twice, and then a handler logs one number before all is freed.
        rows = f"alloc,0,{GIB},0\n{refusal(GIB) * 2}alloc,1,4,0\nfree,0,,\n"
        saved = rows.replace("# out", '"# Out').replace("refused", 'refused",,,')
        for trace in (
            self.write(HEADER + text, name) for name, text in (("a", rows), ("b", saved))
        ):
            result = self.json("replay", trace, "--capacity=1.5GiB", status=1)
            self.assertEqual([one["recovered"] for one in result["refusals"]], [False])
            self.assertIn("give that as --capacity", self.unfrag("replay", trace).stdout)

    def test_a_batch_size_search_is_listed_but_does_not_count(self):
        trace = self.write(f"{HEADER}{refusal(8 * GIB)}{refusal(4 * GIB)}alloc,0,{2 * GIB},0\n")
        result = self.json("fit", trace)
        self.assertEqual((result["smallest_capacity_bytes"], result["is_floor"]), (2 * GIB, False))
        self.assertEqual([one["recovered"] for one in result["refusals"]], [True, True])
        text = self.unfrag("replay", trace).stdout
        self.assertIn("do not count: 8.00 GiB at line 2, 4.00 GiB at line 3.\nCompleted.", text)

    def test_the_printed_cure_works(self):
        arguments = (self.write(CHECKERBOARD), "--capacity=1GiB")
        option, memory = self.json("report", *arguments, "--options=remap=off", status=1)["cures"]
        setting = shlex.split(option["command"])[1].removeprefix("UNFRAG=")
        self.unfrag("replay", *arguments, f"--options=remap=off,{setting}")
        self.assertIn("1.50 GiB, or keep about 512.00 MiB less live", memory["text"])

    def test_a_nearly_full_device_is_not_blamed_on_the_little_that_is_stranded(self):
        rows = f"alloc,0,{1000 * MIB},0\nalloc,1,{MIB // 2},0\nalloc,2,{23 * MIB},0\n"
        flags = ("--capacity=1GiB", "--options=chunk=16MiB")
        text = self.unfrag("replay", self.write(HEADER + rows), *flags, status=1).stdout
        self.assertRegex(text, "to help: use less memory.* need 1023.50 MiB, .* can hold 1.00 GiB")

    def test_extreme_refusals(self):
        for size, capacity in (2**64 - 1, 2**64 - 1), (1, 0):
            trace = self.write(f"{HEADER}{refusal(size)}# capacity: {capacity} bytes\n")
            self.assertEqual(self.json("report", trace, status=1)["failure"]["line"], 2)


class FailedSnapshotTest(ToolTest):
    def test_names_the_users_own_code_and_promises_no_more_than_the_request(self):
        path = self.write(failed_snapshot(request=144 * MIB))
        text = self.unfrag("report", path).stdout
        self.assertIn("asking for 144.00 MiB with 32.00 MiB live, at step (train.py:9)", text)
        self.assertIn("says nothing of the rest of the job, or of a memory fraction", text)
        self.assertIn("python -m unfrag your_script.py", text)
        self.assertNotIn("%", text)
        self.assertEqual(self.json("fit", path)["smallest_capacity_bytes"], 176 * MIB)

    def test_a_call_of_the_backward_pass_is_named_without_its_parameters(self):
        snapshot = failed_snapshot(request=144 * MIB)
        name = "torch::(anonymous namespace)::MmBackward0::apply"
        frame = {"name": f"{name}(std::vector<at::Tensor>&&)", "filename": "F.cpp", "line": 0}
        snapshot["device_traces"][0][-1]["frames"] = [frame]
        (refused,) = self.json("replay", self.write(snapshot))["refusals"]
        self.assertEqual(refused["call_site"], f"{name} (F.cpp:0)")

    def test_where_unfrag_fails_too_the_error_has_call_sites(self):
        text = self.unfrag("report", self.write(failed_snapshot(200 * MIB)), status=1).stdout
        self.assertIn("16.00 MiB  at load (train.py:3)", text)
        self.assertIn("That is a floor", text)
        self.assertNotIn("Run the job under unfrag", text)

    def test_a_memory_fraction_binds_unfrag_too(self):
        path = self.write(failed_snapshot(request=144 * MIB, device_free=GIB))
        result = self.json("report", path, status=1)
        self.assertFalse(result["pytorch"]["out_of_memory"]["unfrag_grants"])
        self.assertIn("Raise the memory fraction", result["cures"][0]["text"])

    def test_a_snapshot_made_under_unfrag_is_not_put_down_to_pytorch(self):
        snapshot = {**failed_snapshot(200 * MIB), "allocator_settings": {"max_split_size": 0}}
        text = self.unfrag("replay", self.write(snapshot), status=1).stdout
        self.assertIn("The job held, as recorded", text)
        self.assertNotIn("PyTorch", text.replace("In PyTorch, cold activations", ""))


class ShortHistoryTest(ToolTest):
    def test_no_saving_is_claimed_unless_the_history_uses_what_was_cached(self):
        segments = [segment(0, [(GIB, GIB), (3 * GIB, None)])]
        for sizes, short in ([], True), ([100 * MIB] * 50, True), ([MIB, 2560 * MIB], False):
            history = [event("free_completed", GIB, MIB)]
            for size in sizes:
                history += [event("alloc", GIB, size), event("free_requested", GIB, size)]
            path = self.write({"segments": segments, "device_traces": [history]})
            done = self.unfrag("report", path)
            self.assertEqual("too short" in done.stderr, short)
            self.assertEqual("%" in done.stdout, not short)
            self.assertEqual("MiB more." in (self.folder / "report.html").read_text(), not short)
            self.assertEqual(self.json("fit", path)["is_floor"], short)


if __name__ == "__main__":
    unittest.main()
