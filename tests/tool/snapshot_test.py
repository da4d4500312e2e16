"""The `unfrag` command on PyTorch's memory snapshots and on unfrag's own."""

import gzip
import json
import os
import pickle
import re
import unittest

from harness import DATA, MIB, ToolTest, event, segment

BASE = 0x7F00_0000_0000
STREAM = 0x5600_1234_5678


def mid_run_snapshot():
    """Has a block of 1000 that no event names, and one of 20 MiB that is only freed."""
    second, third = BASE + 1024, BASE + 64 * MIB
    history = [
        event("free_completed", BASE + 30 * MIB, 999),
        event("segment_alloc", third, 40 * MIB),
        event("alloc", third, 30 * MIB + 1, stream=STREAM, frames=[], time_us=1.5),
        {"action": "from_a_later_release", "news": {(1, 2): {-(2**70), b"bytes"}}},
        event("free_requested", second, 20 * MIB),
        event("free_completed", second, 20 * MIB),
        event("free_requested", third, 30 * MIB + 1),
        event("alloc", second, 5 * MIB),
        event("free_completed", third, 30 * MIB + 1),
        event("segment_free", third, 40 * MIB),
    ]
    blocks = [(1024, 1000), (5 * MIB, 5 * MIB), (27 * MIB - 1024, None)]
    return {"segments": [segment(BASE, blocks)], "device_traces": [history, []]}


class TorchSnapshotTest(ToolTest):
    def test_works_out_what_came_before_the_history(self):
        snapshot = mid_run_snapshot()
        files = [pickle.dumps(snapshot, protocol) for protocol in (4, 5)]
        del snapshot["device_traces"][0][3]["news"]
        files += [pickle.dumps(snapshot, 2), gzip.compress(files[0]), json.dumps(snapshot)]
        for content in files:
            result = self.json("replay", self.write(content), "--verify")
            self.assertEqual(result["peak_live_bytes"], 1000 + 20 * MIB + 30 * MIB + 1)
            self.assertEqual(result["pytorch"], {"device": 0, "peak_reserved_bytes": 72 * MIB})
            self.assertEqual(result["warnings"], [])
        self.assertRegex(self.unfrag("fit", "input").stdout, r"PyTorch held.* 72\.00 MiB")

    def test_takes_the_busiest_device_and_says_so(self):
        busy = [event("alloc", BASE, 100), event("alloc", BASE + 512, 200)]
        path = self.write({"segments": [], "device_traces": [[], busy[:1], [], busy]})
        result = self.json("replay", path)
        self.assertEqual((result["pytorch"]["device"], result["peak_live_bytes"]), (3, 300))
        self.assertIn("of devices 1, 3, using the busiest, device 3", result["warnings"][0])
        self.assertEqual(self.json("replay", path, "--snapshot-device", 1)["peak_live_bytes"], 100)
        self.assert_refused("choose from 1, 3", "replay", path, "--snapshot-device", 2)

    def test_with_no_history_reports_the_state_and_how_to_record_one(self):
        segments = [segment(BASE, [(MIB, 7), (MIB, None)], device=2), segment(0, [(512, 1)])]
        for snapshot in {"segments": segments, "device_traces": [[], [], []]}, segments:
            done = self.unfrag("report", self.write(snapshot), "--json")
            result = json.loads(done.stdout)
            self.assertEqual((result["has_history"], result["peak_live_bytes"]), (False, 7))
            self.assertEqual(result["pytorch"], {"device": 2, "peak_reserved_bytes": 2 * MIB})
            self.assertIn("_record_memory_history()", done.stderr)

    def test_says_whether_unfrag_grants_the_request_that_failed(self):
        # Two free stretches of 64 MiB, on either side of a live block.
        segments = [segment(BASE, [(64 * MIB, None), (32 * MIB, 32 * MIB), (64 * MIB, None)])]
        for request, granted in (144 * MIB, True), (145 * MIB, False):
            failure = {"action": "oom", "size": request, "device_free": 16 * MIB, "stream": 0}
            path = self.write({"segments": segments, "device_traces": [[failure]]})
            result = self.json("replay", path)
            self.assertEqual(result["pytorch"]["out_of_memory"]["unfrag_grants"], granted)
            self.assertEqual(result["peak_live_bytes"], 32 * MIB)

    def test_a_release_is_a_trim_only_if_its_stack_says_so(self):
        def python(name):
            return {"name": name, "filename": "memory.py", "line": 1}

        native = {"name": "c10::cuda::Native::emptyCache(MempoolId_t)", "filename": "", "line": 0}
        for frames, trims in (
            ([python("empty_cache"), python("main")], 2),
            ([native, python("conv2d")], 2),
            ([python("forward"), python("empty_cache")], 0),
            ([], 0),
        ):
            history = 2 * [
                event("segment_alloc", BASE, 64 * MIB),
                event("alloc", BASE, 64 * MIB),
                event("free_requested", BASE, 64 * MIB),
                event("segment_free", BASE, 32 * MIB, frames=frames),
                event("segment_unmap", BASE + 32 * MIB, 32 * MIB, frames=frames),
            ]
            result = self.json("replay", self.write({"device_traces": [history]}))
            self.assertEqual((result["trims"], result["released_bytes"]), (trims, trims * 64 * MIB))

    def test_the_lines_of_a_snapshot_add_up(self):
        blocks = [(20 * MIB, 19 * MIB), (4 * MIB, None), (8 * MIB, 8 * MIB)]
        segments = [segment(BASE, blocks), segment(0, [(2 * MIB, None)])]
        segments[0]["blocks"][2]["state"] = "active_pending_free"
        for path, rounding in (self.write(segments), "1.00 MiB"), (DATA / "version1.json", "256 B"):
            text = self.unfrag("replay", path).stdout
            self.assertRegex(text, f"Rounding of live blocks +{rounding}")
            *parts, held = (
                float(number) * 1024 ** " KMG".index(prefix or " ")
                for number, prefix in re.findall(r"  ([\d.]+) (\w?)i?B", text.split("unfrag,")[0])
            )
            self.assertAlmostEqual(sum(parts), held, delta=MIB / 50)

    def test_never_runs_code(self):
        marker = self.folder / "ran"

        class MakesAFolder:
            def __reduce__(self):
                return os.mkdir, (str(marker),)

        for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
            path = self.write(pickle.dumps({"segments": [MakesAFolder()]}, protocol))
            self.assert_refused("Python code" if protocol >= 2 else "snapshot", "replay", path)
        self.assertFalse(marker.exists())

    def test_refuses_what_is_no_snapshot_with_the_place_and_cause(self):
        shared = segment(BASE, [(512, 512)] * 1000)
        loop = []
        loop.append(loop)
        for cause, content in (
            ("cut short", pickle.dumps(mid_run_snapshot())[:-40]),
            ("cut short", b"\x80\x04\x8d" + b"\xff" * 8),
            ("byte 3: the pickle is damaged", b"\x80\x04Nr\xff\xff\xff\xff."),
            ("unknown pickle protocol 9", b"\x80\x09N."),
            ("limit of 100 levels", b"\x80\x04" + b"(" * 200),
            ("limit of 100 levels", b"\x80\x04" + b"]" * 200 + b"a" * 199 + b"."),
            ("limit of 100 levels", "[" * 100000),
            ("empty or nested containers", b"\x80\x04" + b"}" * 200000),
            ("stands in many places", {"segments": [shared] * 1000}),
            ("not a memory snapshot", {"weights": [1, 2]}),
            ('segments[0]: "address" is missing', loop),
            ('device_traces[0][0]: "size" is not', {"device_traces": [[event("alloc", 0, -1)]]}),
            (
                "timeline from the PyTorch profiler",
                gzip.compress(b"[[-1, 1, 512, 7], [9, 2, 8, 0]]"),
            ),
            ("_dump_snapshot", "[[1700, 1701], [[0, 512], [0, 1024]]]"),
            ("PyTorch profiler", '{"schemaVersion": 1, "traceEvents": []}'),
            ("line 2, column 1", '{"segments":\n}'),
        ):
            with self.subTest(cause):
                self.assert_refused(cause, "replay", self.write(content))

    def test_refuses_a_file_over_the_limit(self):
        path = self.write(b"\x80\x04")
        os.truncate(path, (4 << 30) + 1)
        self.assert_refused("larger than the limit of 4 GiB", "replay", path)

    def test_the_fuzzers_seed_is_a_snapshot(self):
        self.assertTrue(self.json("replay", DATA / "pytorch.pickle")["has_history"])


class UnfragSnapshotTest(ToolTest):
    def test_version_1_stays_readable(self):
        result = self.json("report", DATA / "version1.json")
        self.assertEqual((result["format"], result["has_history"]), ("unfrag_snapshot", False))
        self.assertEqual(result["peak_live_bytes"], 20000000 + 4096)
        self.assertIn("UNFRAG_TRACE", result["warnings"][0])
        self.assertIn("weights", (self.folder / "report.html").read_text())

    def test_a_newer_version_is_refused(self):
        snapshot = json.loads((DATA / "version1.json").read_text())
        path = self.write(json.dumps({**snapshot, "version": 2}))
        self.assert_refused("has version 2, but this tool reads version 1", "report", path)


if __name__ == "__main__":
    unittest.main()
