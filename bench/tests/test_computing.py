"""Statistics, the merging of data files, the command line, and the checks of the work."""

import io
import tarfile
import tempfile
import unittest
from contextlib import redirect_stderr
from pathlib import Path

from bench import data, stats, suites, tables
from bench.commands import Failure
from bench.data import Data, Row, Run, Sample
from bench.jobs import matches, shares
from bench.options import PEERS, parse
from bench.suites.load import check_postmark
from bench.suites.sources import source_archive


def row(run: str = "first", items: int = 1, **systems: list[float]) -> Row:
    cells = {name: data.cell([Sample(value=v) for v in values], []) for name, values in systems.items()}
    return Row(title="Work", unit="s", items=items, parameters={}, in_means=True, run=run, systems=cells)


def file(**rows: Row) -> Data:
    run = Run(
        date="",
        quick=False,
        busy=False,
        rounds=1,
        image="",
        kernel="",
        cpu="",
        cores=1,
        memory_gib=1,
        open_files=1,
        versions={},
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
        self.assertEqual(stats.speed_up(work, PEERS), 3)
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


class Everyday(unittest.TestCase):
    def test_the_means_count_14_of_the_15_rows(self) -> None:
        lines = [line for job in suites.jobs(parse([])) for line in job.lines]
        self.assertEqual(len(lines), 15)
        self.assertEqual([line.name for line in lines if not line.in_means], ["tree.list-xattr"])

    def test_the_means_take_the_best_peer_of_each_counted_row(self) -> None:
        a = row(ext4=[1], cryptfs=[2], gocryptfs=[4], securefs=[9])
        b = row(ext4=[1], cryptfs=[8], gocryptfs=[99], securefs=[64])
        left_out = row(ext4=[1], cryptfs=[100], gocryptfs=[1])
        left_out["in_means"] = False
        text = tables.render("everyday", file(a=a, b=b, c=left_out))
        self.assertIn("4.00 times the speed of the best peer, over 2 rows. The lowest is 2.00, at `a`.", text)
        self.assertIn("0.25 times the speed of ext4, over 2 rows.", text)
        self.assertIn("| Work † | 1.00 | 100.00 | 1.00 | - | 0.01 | 0.01 | - |", text)

    def test_the_baseline_and_root_are_no_peers(self) -> None:
        work = row(cryptfs=[2], baseline=[3], securefs=[8])
        work["systems"]["cryptfs-root"] = data.cell([Sample(value=1)], [])
        text = tables.render("everyday", file(a=work))
        for mean, rival in (("4.00", "the best peer"), ("1.50", "the baseline"), ("0.50", "Cryptfs as root")):
            self.assertIn(f"{mean} times the speed of {rival},", text)

    def test_cpu_time_is_compared_with_the_lowest_of_the_peers(self) -> None:
        work = row()
        for system, wall, daemon in (("cryptfs", 1, 1), ("gocryptfs", 2, 7), ("securefs", 3, 3)):
            work["systems"][system] = data.cell(
                [Sample(value=wall, daemon_cpu_s=daemon, workload_cpu_s=1)], []
            )
        self.assertEqual(stats.cpu_ratio(work, PEERS), 0.5)

    def test_the_archive_holds_what_was_asked_for(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            size = source_archive(Path(folder, "tree.tar"), 100, 9)
            with tarfile.open(Path(folder, "tree.tar")) as archive:
                members = {member.name: member for member in archive}.values()
        self.assertEqual(sum(member.isfile() for member in members), 100)
        self.assertEqual(sum(member.isdir() for member in members), 9)
        self.assertEqual(sum(member.size for member in members), size)


class CommandLine(unittest.TestCase):
    def test_a_baseline_is_one_more_system(self) -> None:
        self.assertEqual(parse(["--systems=cryptfs", "--baseline=/bin/sh"]).systems, ["cryptfs", "baseline"])

    def test_quick_and_busy_results_are_kept_apart(self) -> None:
        self.assertEqual(parse(["--out=out"]).results, Path("out"))
        self.assertEqual(parse(["--out=out", "--quick", "--busy"]).results, Path("out/quick/busy"))

    def test_what_makes_no_sense_is_refused(self) -> None:
        for line in ("--publish --quick", "--publish --busy", "--publish --suite=real", "--systems=baseline"):
            with self.subTest(line), redirect_stderr(io.StringIO()), self.assertRaises(SystemExit):
                parse(line.split())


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
