"""The verdicts and the table of the training comparison, on figures as a GPU gives them."""

import dataclasses
import json
import tempfile
import unittest
from pathlib import Path

from perf.figures import training as figures
from perf.training.results import FAILED, FINISHED, OUT_OF_MEMORY, Comparison, Trial


def trial(allocator, *losses, outcome=FINISHED):
    return Trial("llama", allocator, "full", outcome=outcome, losses=list(losses))


def cells(row):
    return [cell.strip() for cell in row.strip("|").split("|")]


class Verdicts(unittest.TestCase):
    def test_losses_must_be_the_same_numbers_as_far_as_both_runs_got(self):
        for ours, theirs, equal in [
            (["1.5", "1.25"], ["1.5", "1.25"], True),
            (["1.5"], ["1.5", "1.25"], True),
            (["1.5", "1.2500001"], ["1.5", "1.25"], False),
            (["nan"], ["nan"], False),
            ([], ["1.5"], None),
        ]:
            with self.subTest(ours=ours):
                found = trial("unfrag", *ours)
                found.compare_losses(trial("default", *theirs))
                self.assertIs(found.losses_equal, equal)
                self.assertEqual(found.is_wrong(), equal is False)

    def test_an_error_fails_the_run_and_running_out_of_memory_does_not(self):
        self.assertTrue(trial("default", outcome=FAILED).is_wrong())
        self.assertFalse(trial("unfrag", outcome=OUT_OF_MEMORY).is_wrong())

    def test_a_wrong_result_on_overflowed_tensors_fails_the_run(self):
        for verdict, wrong in {
            "equal": False,
            "skipped: why": False,
            "DIFFER": True,
            "failed: why": True,
        }.items():
            self.assertEqual(
                Comparison(2, 1, 5, overflow_checks={"nccl": verdict}).is_wrong(), wrong
            )


class Table(unittest.TestCase):
    def setUp(self):
        self.finished = trial("unfrag")
        self.finished.step_seconds = [2.0, *(step / 1000 for step in range(40, 0, -1))]
        self.finished.peak_bytes, self.finished.losses_equal = 3 << 29, True

    def test_the_first_step_stands_apart_and_simulated_times_are_marked(self):
        real, simulated = (cells(figures.row(self.finished, mark)) for mark in (False, True))
        self.assertEqual(real[3:], ["finished", "2000.0", "20.5", "38.0", "1.50", "equal"])
        self.assertEqual(simulated[4:7], ["2000.0*", "20.5*", "38.0*"])

    def test_the_json_goes_into_the_page(self):
        ran_out = trial("default", outcome=OUT_OF_MEMORY)
        comparison = Comparison(41, 1, 5, "Some GPU", trials=[self.finished, ran_out])
        with tempfile.TemporaryDirectory() as folder:
            results, page = Path(folder, "training.json"), Path(folder, "docs/gpu.md")
            results.write_text(json.dumps(dataclasses.asdict(comparison)))
            page.parent.mkdir()
            page.write_text((Path(__file__).parents[2] / "docs/gpu.md").read_text())
            figures.main(results, Path(folder))
            for text in ("Some GPU", "2000.0", "OOM in step 1"):
                self.assertIn(text, page.read_text())


if __name__ == "__main__":
    unittest.main()
