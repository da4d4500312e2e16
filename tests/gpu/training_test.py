"""The plan, the verdicts and the tables of the training comparison, on figures as a GPU gives."""

import shutil
import tempfile
import unittest
from pathlib import Path

from perf.figures import gpu, training, trials
from perf.training import plan
from perf.training.results import (
    CHECKPOINTING,
    DEFAULT,
    EXPANDABLE,
    FAILED,
    FINISHED,
    LIBRARY_FAILED,
    OUT_OF_MEMORY,
    SAVE_ON_CPU,
    STOPPED,
    UNFRAG,
    Comparison,
    Trial,
)

CHECKOUT = Path(__file__).parents[2]
GIB = 2**30


def trial(allocator, share=None, seconds=(), outcome=FINISHED, **fields):
    fields = {"peak_bytes": 3 * GIB, "peak_live_bytes": 2 * GIB} | fields
    return Trial("lora", allocator, share, outcome=outcome, step_seconds=list(seconds), **fields)


def comparison(*others, **fields):
    """Its reference takes four steps of a second each."""
    fields = {"device": "Some GPU", "commit": "c0ffee1", "date": "2999-01-01"} | fields
    return Comparison(
        titles=plan.TITLES, trials=[trial(EXPANDABLE, None, [1] * 4), *others], **fields
    )


def cells(row):
    return [cell.strip() for cell in row.strip("|").split("|")]


def words(text):
    return " ".join(text.split())


class Plan(unittest.TestCase):
    def setUp(self):
        self.trials = list(plan.trials([1.01, 1.02, 1.005]))

    def test_each_workload_starts_with_its_reference_and_no_trial_repeats(self):
        for workload in plan.TITLES:
            self.assertTrue(next(t for t in self.trials if t.workload == workload).is_reference)
        self.assertEqual(len(set(map(repr, self.trials))), len(self.trials))

    def test_lora_spills_beside_what_users_do_today(self):
        short = {t.technique or t.share for t in self.trials if t.workload == "lora" and t.is_short}
        self.assertEqual(short, {0.9, 0.67, 0.5, CHECKPOINTING, SAVE_ON_CPU})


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
                found = trial(UNFRAG, losses=ours)
                found.compare_losses(trial(EXPANDABLE, losses=theirs))
                self.assertIs(found.losses_equal, equal)
                self.assertEqual(found.is_wrong(), equal is False)

    def test_an_error_fails_the_run_and_running_out_of_memory_does_not(self):
        self.assertTrue(trial(DEFAULT, outcome=FAILED).is_wrong())
        self.assertFalse(trial(UNFRAG, outcome=OUT_OF_MEMORY).is_wrong())

    def test_a_library_that_fails_counts_against_unfrag_alone(self):
        self.assertTrue(trial(UNFRAG, outcome=LIBRARY_FAILED).is_wrong())
        self.assertFalse(trial(DEFAULT, outcome=LIBRARY_FAILED).is_wrong())

    def test_a_wrong_result_on_overflowed_tensors_fails_the_run(self):
        for verdict, wrong in {
            "equal": False,
            "skipped: why": False,
            "DIFFER": True,
            "failed: why": True,
        }.items():
            self.assertEqual(Comparison(overflow_checks={"nccl": verdict}).is_wrong(), wrong)

    def test_the_targets_of_spilling_are_judged(self):
        for spilling, verdict in [
            (trial(UNFRAG, 0.67, [1.09] * 4), "10% more time: met (+9.0% over all"),
            (trial(UNFRAG, 0.67, [1.11] * 4), "10% more time: missed (+11.0% over all"),
            (trial(UNFRAG, 0.5, [1.2] * 4), "25% more time: met (+20.0% over all"),
            (trial(UNFRAG, 0.5, [3, 1, 1, 1.2]), "met in the second half only (+55.0% over all"),
            (trial(UNFRAG, 0.5, [1], OUT_OF_MEMORY), "missed (out of memory)"),
        ]:
            self.assertIn(verdict, words(trials.shortage([comparison(spilling)])))

    def test_neither_simulated_times_nor_other_techniques_are_judged(self):
        simulated = comparison(trial(UNFRAG, 0.5, [1] * 4), simulated=True)
        self.assertIn("only a GPU can judge", words(trials.shortage([simulated])))
        other = comparison(trial(UNFRAG, 0.5, [1] * 4, technique="prototype"))
        self.assertNotIn("Target", trials.shortage([other]))


class Tables(unittest.TestCase):
    def test_a_row_has_the_total_and_the_median_and_simulated_times_are_marked(self):
        one = trial(UNFRAG, 1.005, [2, 0.01, 0.03], losses_equal=True)
        real, simulated = (cells(trials.row(comparison(simulated=s), one)) for s in (False, True))
        self.assertEqual(
            real[1:], ["100.5%", "unfrag", "finished", "2.04", "30.0", "2000.0", "3.00", "equal"]
        )
        self.assertEqual(simulated[4:7], ["2.04*", "30.0*", "2000.0*"])

    def test_a_trial_that_was_stopped_is_compared_over_the_steps_that_it_took(self):
        stopped = trial(EXPANDABLE, None, [5, 7], STOPPED, technique=SAVE_ON_CPU)
        row = trials.shortage([comparison(stopped)]).splitlines()[2]
        self.assertEqual(cells(row)[3:7], ["ran 2 steps", "12.00", "+500%", ""])


class Pages(unittest.TestCase):
    def setUp(self):
        self.copy = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.copy)
        for folder in ("docs", "perf/results"):
            shutil.copytree(CHECKOUT / folder, self.copy / folder)
        shutil.copy(CHECKOUT / "README.md", self.copy)

    def add(self, new):
        new.write(self.copy / "new.json")
        training.main(self.copy / "new.json", self.copy)

    def page(self, name):
        return words((self.copy / name).read_text())

    def test_the_manual_shows_the_results_that_are_kept(self):
        gpu.rewrite(self.copy / "perf/results", self.copy)
        for name in ("docs/gpu.md", "docs/gpu.svg"):
            self.assertEqual((self.copy / name).read_text(), (CHECKOUT / name).read_text())

    def test_newer_results_lead_and_replace_those_of_the_same_job_and_card(self):
        spilling = trial(UNFRAG, 0.5, [1.2] * 4, spilled_bytes=GIB)
        self.add(comparison(trial(UNFRAG, None, [111] * 4), spilling))
        for name in ("README.md", "docs/gpu.md", "docs/gpu.svg"):
            self.assertIn("444.00 s", self.page(name))
            self.assertIn("c0ffee1", self.page(name))
        self.assertIn("+20% on 50% of its peak", self.page("README.md"))

        self.add(comparison(trial(UNFRAG, None, [222] * 4)))
        self.assertNotIn("444.00 s", self.page("docs/gpu.md"))
        self.assertIn("888.00 s", self.page("docs/gpu.md"))
        for kept in (CHECKOUT / "perf/results").glob("*.json"):
            self.assertEqual((self.copy / "perf/results" / kept.name).read_text(), kept.read_text())

    def test_simulated_results_and_other_files_are_refused(self):
        with self.assertRaisesRegex(SystemExit, "no trial that ran on a GPU"):
            self.add(comparison(simulated=True))
        with self.assertRaisesRegex(SystemExit, "is not the JSON"):
            training.main(self.copy / "README.md", self.copy)


if __name__ == "__main__":
    unittest.main()
