"""Statistics, the merging of data files, the split of the cost, and the checks of the work."""

import json
import tempfile
import unittest
from pathlib import Path

from bench import data, requests, stats, tables
from bench.commands import Failure
from bench.data import Data, Requests, Row, Run, Sample
from bench.jobs import matches, shares
from bench.split import Split, split
from bench.suites.load import check_postmark


def row(run: str = "first", items: int = 1, **systems: list[float]) -> Row:
    cells = {name: data.cell([Sample(value=v) for v in values], []) for name, values in systems.items()}
    return Row(title="Work", unit="s", items=items, parameters={}, run=run, systems=cells)


def file(**rows: Row) -> Data:
    run = Run(
        date="", quick=False, image="", kernel="", cpu="", cores=1, memory_gib=1, open_files=1, versions={}
    )
    return Data(runs={each["run"]: run for each in rows.values()}, rows=rows)


class Statistics(unittest.TestCase):
    def test_the_summary_is_the_median_and_the_range(self) -> None:
        self.assertEqual(stats.spread(row(ext4=[9, 1, 2]), "ext4"), (2, 1, 9))

    def test_the_slowest_round_is_the_lowest_speed(self) -> None:
        self.assertEqual(stats.speed(row(ext4=[1, 2, 9], cryptfs=[2, 4, 8]), "cryptfs"), (0.5, 0.25, 1))

    def test_a_peer_that_has_failed_once_has_no_time(self) -> None:
        work = row(cryptfs=[2], securefs=[6])
        work["systems"]["gocryptfs"] = data.cell([Sample(value=1)], ["it broke"])
        self.assertEqual(stats.lead(work), ("securefs", 3))
        self.assertEqual(tables.figure(work, "gocryptfs"), "failed")

    def test_a_loss_to_a_peer_is_named(self) -> None:
        text = tables.render("classic", file(a=row(cryptfs=[2], gocryptfs=[4], securefs=[1])))
        self.assertIn("Work: 2.00 times the time of securefs.", text)
        self.assertNotIn("the time of gocryptfs", text)

    def test_growth_is_for_each_item(self) -> None:
        growth = stats.growth(row(items=4, ext4=[1]), row(items=40, ext4=[20]), "ext4")
        assert growth
        self.assertAlmostEqual(growth.median, 2)

    def test_sizes_from_two_runs_are_no_pair(self) -> None:
        rows = {"a.1x": row(), "a.10x": row(), "b.1x": row(), "b.10x": row("second")}
        self.assertEqual(list(stats.pairs(file(**rows))), ["a"])


class Merging(unittest.TestCase):
    def setUp(self) -> None:
        self.old = file(a=row(ext4=[1], securefs=[5]), b=row(ext4=[2]))

    def test_a_row_is_replaced_whole_and_the_rest_stay(self) -> None:
        new = file(a=row("second", ext4=[3]))
        merged = data.merge(self.old, new, ["a", "b"], {"a"})
        self.assertEqual(merged, file(a=new["rows"]["a"], b=self.old["rows"]["b"]))

    def test_a_row_that_some_system_lacks_replaces_nothing(self) -> None:
        new = file(a=row("second", ext4=[3]), c=row("second", ext4=[4]))
        merged = data.merge(self.old, new, ["c", "a", "b"], set())
        self.assertEqual(list(merged["rows"].items()), [("c", new["rows"]["c"]), *self.old["rows"].items()])

    def test_retired_rows_go_with_their_runs(self) -> None:
        new = file(c=row("second", ext4=[3]))
        self.assertEqual(data.merge(self.old, new, ["c"], {"c"}), new)

    def test_data_survives_its_file(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "new/data.json")
            data.save(path, self.old)
            self.assertEqual(data.load(path), self.old)


class Costs(unittest.TestCase):
    def parts(self, null: float, cryptfs: float) -> Split:
        work = row(ext4=[1], null=[null], cryptfs=[cryptfs])
        work["systems"]["null"]["samples"][0]["round_trip_s"] = 0.25
        served = Requests(counts={"lookup": 5, "read": 3, "forget": 100}, total_ns=500_000_000)
        work["systems"]["cryptfs"]["samples"][0]["requests"] = served
        parts = split(work)
        assert parts
        self.assertEqual((parts.total, parts.floor, parts.serving), (cryptfs, 3, 0.5))
        return parts

    def test_the_template_is_what_round_trips_leave(self) -> None:
        self.assertEqual(self.parts(null=6, cryptfs=10)[:4], (1, 2, 3, 4))

    def test_fuse_is_at_most_the_excess_of_the_null_layer(self) -> None:
        self.assertEqual(self.parts(null=2, cryptfs=4)[:4], (1, 1, 0, 2))

    def test_gains_keep_their_sign(self) -> None:
        self.assertEqual(self.parts(null=0.5, cryptfs=0.25)[:4], (1, 0, -0.5, -0.25))

    def test_there_is_no_split_without_counters(self) -> None:
        self.assertIsNone(split(row(ext4=[1], null=[2], cryptfs=[3])))
        self.assertIsNone(requests.parse('{"mounts": [{"pid": 1}]}'))

    def test_a_row_gets_the_difference_of_the_counters(self) -> None:
        def counters(**counts: int) -> Requests:
            kinds = [{"kind": kind, "count": n, "total_ns": 10 * n} for kind, n in counts.items()]
            parsed = requests.parse(json.dumps({"mounts": [{"requests": kinds}]}))
            assert parsed
            return parsed

        difference = requests.difference(counters(lookup=2, open=1), counters(lookup=5, open=1, read=4))
        self.assertEqual(difference, {"counts": {"lookup": 3, "read": 4}, "total_ns": 70})


class Work(unittest.TestCase):
    def test_shares_add_up(self) -> None:
        self.assertEqual(shares(200, 32), [7] * 8 + [6] * 24)

    def test_a_pattern_matches_whole_parts(self) -> None:
        names = ["postmark.1", "postmark.16", "small.read"]
        self.assertEqual([name for name in names if matches(name, "postmark.1")], names[:1])
        self.assertEqual([name for name in names if matches(name, "postmark")], names[:2])

    def test_postmark_must_have_done_its_work(self) -> None:
        report = "150 created (1/s)\n50 read (1/s)\n49 appended (1/s)\n150 deleted (1/s)\n"
        check_postmark(report, 100, 100)
        for bad in (
            "",
            report + "Error",
            report.replace("150 d", "149 d"),
            report.replace("50 read", "5 read"),
        ):
            with self.assertRaises(Failure):
                check_postmark(bad, 100, 100)
