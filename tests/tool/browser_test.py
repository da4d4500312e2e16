"""The page that `unfrag report` writes, in headless Chromium."""

import json
import os
import re
import shutil
import subprocess
import sys
import unittest
import urllib.parse

from harness import CHECKERBOARD, DATA, HEADER, MIB, ToolTest, event, failed_snapshot

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None
)
CATCH_ERRORS = "<script>errors = []; onerror = (text) => errors.push(text);</script>"
HOSTILE = "</script><!--<script><img src=x onerror=errors.push(1)><marquee>/*script*/&amp;"


class BrowserTest(ToolTest):
    def look(self, *arguments, status=0, width=1200):
        self.unfrag("report", *arguments, status=status)
        page = (self.folder / "report.html").read_text()
        probe = (DATA.parent / "browser_probe.js").read_text()
        page = page.replace("<body>", "<body>" + CATCH_ERRORS, 1) + f"<script>{probe}</script>"
        command = [
            BROWSER,
            "--headless",
            "--disable-gpu",
            "--disable-background-networking",
            f"--user-data-dir={self.folder / 'profile'}",
            f"--window-size={width},900",
            "--dump-dom",
            self.write(page, "probed.html").as_uri(),
        ]
        if os.geteuid() == 0:  # Chromium does not start as root otherwise.
            command.append("--no-sandbox")
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        found = re.search(r"SEEN:([^$]*):SEEN", done.stdout)
        self.assertTrue(found, done.stderr)
        seen = json.loads(urllib.parse.unquote(found[1]))
        self.assertEqual(seen["errors"], [])
        self.assertEqual((seen["requests"], seen["foreign"], seen["overflows"]), (0, 0, False))
        return seen

    def test_shows_a_remap_before_and_after(self):
        seen = self.look(self.write(CHECKERBOARD), "--capacity", "1GiB")
        self.assertIn("1.00 GiB live, and unfrag holds 1.00 GiB", seen["text"])
        self.assertIn("asks for 512.00 MiB in one piece", seen["text"])
        self.assertIn("line 2 of the trace", seen["text"])
        self.assertEqual(seen["series"], ["live", "least", "held", "grown", "remapped"])
        self.assertIn("Moved 512.00 MiB", seen["chartTip"])
        # A third of the addresses, marked over half of their height.
        self.assertAlmostEqual(seen["movedBefore"], 1 / 6, delta=0.03)
        self.assertAlmostEqual(seen["movedAfter"], 1 / 6, delta=0.03)

    def test_shows_the_failure_on_a_narrow_screen(self):
        trace = self.write(CHECKERBOARD)
        seen = self.look(trace, "--capacity=1GiB", "--options=remap=off", status=1, width=500)
        self.assertIn("Ran out of memory at line 50", seen["text"])
        self.assertIn("Where the memory is at the failure", seen["text"])
        self.assertIn("export UNFRAG=remap=on", seen["text"])
        self.assertAlmostEqual(seen["live"], 0.5, delta=0.1)
        self.assertAlmostEqual(seen["free"], 0.5, delta=0.1)
        self.assertIsNone(seen["movedBefore"])

    def test_opens_on_the_failed_call_its_cause_and_its_cure(self):
        text = self.look(self.write(failed_snapshot(request=144 * MIB)))["text"]
        self.assertRegex(
            text,
            r"(?s)The call that failed\s+144.00 MiB\s+step \(train.py:9\)"
            r".*by call site.*32.00 MiB\s+2\s+load \(train.py:3\)"
            r".*python -m unfrag your_script.py.*Memory over time.*is at the failure",
        )
        self.assertNotRegex(text, "PyTorch held [0-9]")

    def test_a_failure_on_one_stream_is_told_in_the_words_of_the_error(self):
        rows = f"alloc,0,{512 * MIB},0\nalloc,1,{256 * MIB},0\nfree,1,,\nalloc,2,{900 * MIB},0\n"
        limits = ("--capacity=4GiB", "--options=budget=1GiB")
        text = self.look(self.write(HEADER + rows), *limits, status=1)["text"]
        self.assertRegex(text, r"free to take\s+256.00 MiB(?s:.*)budget or headroom\s+3.00 GiB")
        self.assertRegex(text, r"Free, in idle chunks\s+256.00 MiB")
        self.assertNotIn("Freed, waiting on streams", text)

    def test_shows_overflow(self):
        trace = self.write(f"{HEADER}alloc,0,{512 * MIB},0\nalloc,1,{768 * MIB},0\n")
        seen = self.look(trace, "--capacity=1GiB", "--options=overflow=1GiB")
        self.assertRegex(
            seen["text"],
            r"(?s)1 of 1 step would overflow.*Modelled.*Host memory held at most\s+768.00 MiB"
            r".*768.00 MiB is live in host memory.*Overflow in host memory: 768.00 MiB",
        )
        self.assertLess({"withHost", "overflowed"}, set(seen["series"]))
        self.assertIn("Served 768.00 MiB from host memory", seen["chartTip"])

    def test_shows_trims(self):
        seen = self.look(
            self.write(f"{HEADER}alloc,0,{64 * MIB},0\nfree,0,,\n# trim: keep 0 bytes\n")
        )
        self.assertLess({"trims", "released"}, set(seen["series"]))
        self.assertRegex(seen["chartTip"], "emptied the cache 1.\nGave back 64.00 MiB")

    def test_names_from_the_file_stay_text(self):
        frames = [
            {"name": "unwind", "filename": "??", "line": 0},
            {"name": HOSTILE, "filename": "model.py", "line": 7},
        ]
        history = [event("segment_alloc", 0, 64 * MIB), event("alloc", 0, 40 * MIB, frames=frames)]
        seen = self.look(self.write({"device_traces": [history]}, "<img src=x>.pickle"))
        self.assertIn(f"{HOSTILE} (model.py:7)", seen["text"])
        self.assertIn(HOSTILE, seen["mapTip"])
        self.assertIn("<img src=x>.pickle", seen["title"])
        self.assertIn("torch", seen["series"])
        self.assertIn("PyTorch held 24.00 MiB more", seen["text"])

    def test_shows_a_state_with_no_history(self):
        seen = self.look(DATA / "version1.json")
        self.assertIn("Where the memory is in the snapshot", seen["text"])
        self.assertRegex(seen["text"], r"(?s)in the snapshot.*Rounding of live blocks\s+256 B")
        self.assertNotIn("Memory over time", seen["text"])
        self.assertIn("weights", seen["mapTip"])

    def test_a_million_events_make_a_small_page(self):
        rows = (
            f"alloc,{i},{512 + i % 7 * 512},0\n"
            + (f"free,{i - 3},,\n" if i % 5 and i > 3 else "")
            + ("step,,,\n" if i % 10000 == 0 else "")
            for i in range(560000)
        )
        seen = self.look(self.write(HEADER + "".join(rows)))
        self.assertIn("560,000 allocations", seen["text"])
        self.assertLess(seen["elements"], 500)
        self.assertLess((self.folder / "report.html").stat().st_size, MIB)


if __name__ == "__main__":
    # Ubuntu's package is a stub that cannot run in a container.
    if not BROWSER or subprocess.run([BROWSER, "--version"], capture_output=True).returncode:
        print("Chromium is not installed")
        sys.exit(77)
    unittest.main()
