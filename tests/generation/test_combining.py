"""Several checkers' files as one bank: disputes, agreement, and what a random sample shows."""

import json
import random
import re
from collections import Counter
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
from scipy.stats import hypergeom
from scripted_editor import Bench, reviews, swapped
from test_imported import as_misread_by_excel, outcomes_in, read_sheet

from contrast_icl import UserError, load_job
from contrast_icl.generation.correcting.audit import Estimate, agreements, drawn
from contrast_icl.generation.correcting.decisions import Decision
from contrast_icl.jobs import submit_bundle
from contrast_icl.jobs.config.schema import job_schema
from contrast_icl.jobs.export import export_bank
from contrast_icl.jobs.run.progress import Progress
from contrast_icl.outputs.output import Output

ROWS = reviews(6)


def imported(bench, files, **keys):
    return bench.run(ROWS, **{"method": "imported", "data": list(map(str, files)), "model": None} | keys)


def exported(bench, name, rejected=True):
    to = str(bench.folder / name)
    return Path(
        export_bank(
            Output(bench.out), "cd", to, None, rejected=rejected, force=True, test_sets=False
        ).location
    )


def card_of(bench):
    return (exported(bench, "published", rejected=False) / "README.md").read_text()


def sheet(bench, **keys):
    return pd.read_csv(exported(bench, "cd.csv", **keys), dtype=str, keep_default_na=False)


def checked(bench, rows, name, verdicts, kind="person"):
    """Saves a checker's copy. A verdict is a status or a correction."""
    rows = rows.assign(checker="", checker_type="")
    for row, verdict in verdicts.items():
        rows.loc[row, ["checker", "checker_type"]] = [name, kind]
        rows.loc[row, "status" if verdict in ("accepted", "rejected") else "counterfactual"] = verdict
    rows.to_csv(bench.folder / f"{name}.csv", index=False)
    return bench.folder / f"{name}.csv"


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    bench.run(ROWS, judge="none", tries=1)
    return bench


@pytest.fixture
def said(monkeypatch):
    said = []
    monkeypatch.setattr(Progress, "say", lambda _, message: said.append(message))
    return said


@pytest.mark.parametrize("step", [1, -1])
def test_a_decided_row_wins_and_a_dispute_is_named_kept_and_rejected(bench, said, step):
    rows = sheet(bench)
    ann = checked(
        bench, rows, "Ann", {0: "rejected", 2: "accepted", 3: "Ann's bad", 4: "Same good", 5: "accepted"}
    )
    bob = checked(
        bench, rows, "Bob", {1: "Bob's bad", 2: "rejected", 3: "Bob's bad", 4: "Same good", 5: "accepted"}
    )
    frame = imported(bench, [ann, bob][::step])
    assert frame.reason.dropna().to_dict() == {0: "rejected_in_review", 2: "disputed", 3: "disputed"}
    assert [pair.counterfactual.text for pair in bench.banks["cd", "reviews"]] == [
        "Bob's bad",
        "Same good",
        swapped(ROWS[5][0]),
    ]
    assert {one["by"]: one["edit"] for one in json.loads(frame.decisions[3])} == {
        "Ann": ["Ann's bad"],
        "Bob": ["Bob's bad"],
    }
    sides = ", ".join(["Ann accepted", "Bob rejected"][::step])
    assert any(f"Rejected 2 rows as disputed: reviews-2 ({sides}), reviews-3" in note for note in said)
    # They agree on 3 of 4, and would on 2/4 * 1/4 + 2/4 * 2/4 by chance.
    agreement = (
        "Ann and Bob gave the same verdict on 75.0% of the 4 rows that both decided (Cohen's kappa 0.60)."
    )
    card = card_of(bench)
    assert f"cd: {agreement}" in said and agreement in card
    assert "| Ann | a person | 2 | 2 | 1 |" in card and "Still disputed, and so rejected: 2 rows." in card
    assert "say nothing of the other rows" in card
    pd.testing.assert_frame_equal(imported(bench, [exported(bench, "again.csv")]), frame)


def test_a_later_round_overrules_only_what_its_checker_could_see(bench):
    rows = sheet(bench)
    late = checked(bench, rows, "Late", {1: "rejected"})
    imported(bench, [checked(bench, rows, "Ann", {0: "accepted", 1: "accepted", 2: "accepted"})])
    rows = sheet(bench)
    files = [
        checked(bench, rows, "Bob", {0: "rejected", 1: "accepted"}),
        checked(bench, rows, "Cy", {}),
        late,
    ]
    assert imported(bench, files).reason.dropna().to_dict() == {0: "rejected_in_review", 1: "disputed"}
    card = card_of(bench)
    assert "Ann and Late" in card and "Bob and" not in card and "and Bob" not in card and "Cy" not in card


def test_unsigned_sheets_with_parts_of_the_rows_combine(bench):
    rows = sheet(bench, rejected=False)
    first = rows[:4].assign(status=["rejected", *["accepted"] * 3])
    second = pd.concat([rows, rows[:1].map(lambda _: "")], ignore_index=True)
    second.loc[3, "counterfactual"] = "It was dire"
    second.loc[6, ["text", "label", "counterfactual", "counterfactual_label"]] = [
        "Fine",
        "Positive",
        "Poor",
        "Negative",
    ]
    for name, part in (("first", first), ("second", second)):
        part.to_csv(bench.folder / f"{name}.csv", index=False)
    frame = imported(bench, [bench.folder / "first.csv", bench.folder / "second.csv"])
    assert list(frame.status) == ["rejected", *["accepted"] * 6] and frame.counterfactual[3] == "It was dire"
    assert "| unnamed in second | a person or a model | 0 | 2 | 0 |" in card_of(bench)


def test_a_file_may_hold_only_rejections(bench):
    rows = sheet(bench)
    frame = imported(
        bench, [checked(bench, rows[:1], "Ann", {0: "rejected"}), checked(bench, rows, "Bob", {})]
    )
    assert list(frame.status) == ["rejected", *["accepted"] * 5]


def test_rows_that_the_last_release_marked_as_reviewed_are_nobodys_new_decisions(bench):
    imported(bench, [checked(bench, sheet(bench), "Ann", {0: "accepted", 1: "accepted"})])
    (file,) = (bench.out / "counterfactuals/cd").iterdir()
    pd.read_parquet(file).drop(columns="decisions").to_parquet(file)
    rows = sheet(bench)
    frame = imported(bench, [checked(bench, rows, "Bob", {0: "rejected"}), checked(bench, rows, "Cy", {})])
    assert frame.reason.dropna().to_dict() == {0: "rejected_in_review"} and frame.reviewed[1]
    assert "kappa" not in card_of(bench)


@pytest.mark.parametrize("method", ["human", "imported"])
def test_files_that_were_pasted_together_are_refused(bench, method):
    rows = sheet(bench)
    parts = [pd.read_csv(checked(bench, rows, name, {row: "rejected"})) for row, name in enumerate("AB")]
    pd.concat(parts).to_csv(bench.folder / "joined.csv", index=False)
    with pytest.raises(UserError, match="list them under `data`"):
        imported(bench, [], method=method, data=str(bench.folder / "joined.csv"))


def test_files_of_different_banks_and_unclear_cells_are_refused(bench, said):
    rows = sheet(bench)
    ann = checked(bench, rows, "Ann", {0: "rejected"})
    for other, message in [
        (rows.assign(source="films"), "Bob.csv has no rows from reviews"),
        (rows.drop(columns="checksum"), "no column `checksum`"),
        (rows.assign(id=list(rows.id[::-1])), "different originals under the id 'reviews-0'"),
        (rows.assign(decisions='[{"by": "A'), r"`decisions` is not as it was exported \(line 2\)"),
    ]:
        with pytest.raises(UserError, match=message):
            imported(bench, [ann, checked(bench, other, "Bob", {})])
    with pytest.raises(UserError, match="`checker_type` is 'robot'"):
        imported(bench, [checked(bench, rows, "Bob", {0: "rejected"}, "robot")])
    imported(bench, [checked(bench, rows, "Bob", {1: "It was dire"})])
    assert imported(bench, [ann, checked(bench, sheet(bench), "Cy", {})]).counterfactual[1] == "It was dire"
    assert any("began from different edits of 1 row: reviews-1" in note for note in said)


def test_a_list_of_files_is_in_the_schema_and_travels_with_a_submitted_job(bench, tmp_path):
    files = [checked(bench, sheet(bench), name, {}).name for name in ("Ann", "Bob")]
    job = {"sources": "reviews.csv", "counterfactuals": {"cd": {"method": "imported", "data": files}}}
    jsonschema.validate(job, job_schema())
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    (bundle := tmp_path / "bundle").mkdir()
    submit_bundle.pack(load_job(tmp_path / "job.yaml"), bundle, with_data=True)
    sent = json.loads((bundle / "job.json").read_text())["counterfactuals"]["cd"]["data"]
    assert [(bundle / entry["name"]).name for entry in sent if (bundle / entry["name"]).is_file()] == files
    for override, message in [
        ("method=human", "use `method: imported`"),
        ("data=[{nme: a}]", r"(?s)has 2 mistakes.*cd.data.0.nme: unk"),
    ]:
        with pytest.raises(UserError, match=message):
            load_job(tmp_path / "job.yaml", [f"counterfactuals.cd.{override}"])


def test_kappa_is_cohens_and_undefined_without_variety():
    rng = random.Random(0)
    verdicts = ["accepted"] * 4 + ["corrected", "rejected"]
    first = rng.choices(verdicts, k=200)
    second = [one if rng.random() < 0.6 else rng.choice(verdicts) for one in first]
    rows = [
        [Decision("A", "person", a), Decision("B", "model", b)] for a, b in zip(first, second, strict=True)
    ]
    (found,) = agreements([*rows, [Decision("A", "person", "rejected")], []])
    share = sum(map(str.__eq__, first, second)) / 200
    chance = sum(first.count(one) * second.count(one) for one in set(verdicts)) / 200**2
    assert (found.rows, found.share) == (200, share)
    assert found.kappa == pytest.approx((share - chance) / (1 - chance))
    assert agreements([[Decision(name, "person", "accepted") for name in "AB"]])[0].kappa is None


def test_every_row_is_as_likely_to_be_drawn():
    rows = [("a", f"a-{row}", "c0") for row in range(20)]
    counts = Counter(place for seed in range(1000) for place in drawn(rows, 5, seed))
    assert len(counts) == 20 and all(abs(count - 250) < 4 * 13.7 for count in counts.values())


@pytest.mark.parametrize("share", [0.5, 0.8, 0.95])
def test_the_interval_covers_the_banks_share_even_if_the_checker_skips_the_bad_rows(share):
    chances = hypergeom(2000, round(2000 * share), 100).pmf(range(101))
    for skips in (False, True):
        bounds = [Estimate(100, 2000, 0, good if skips else 100, good, 0, []).interval for good in range(101)]
        assert sum(p for p, (low, high) in zip(chances, bounds, strict=True) if low <= share <= high) > 0.94


def test_the_estimate_is_of_the_bank_before_correction_and_ignores_a_copied_mark(bench):
    rows = sheet(bench)
    marks = drawn([*zip(rows.source, rows.id, rows.checksum, strict=True)], 4, 0)
    first, second, third, fourth = marks
    rows["drawn"] = [marks.get(row, marks[first]) for row in range(6)]
    everything = dict.fromkeys(range(6), "accepted")
    ann = checked(bench, rows, "Ann", everything | {first: "It was so-so"})
    imported(bench, [ann, checked(bench, rows, "bot", {second: "rejected"}, "model")])
    sentence = (
        "Of 4 random rows (seed 0) of the 6 accepted pairs that the bank had before these checks, "
        "2 were good: 50.0%, or 15.0% to 85.0% (Wilson's 95% interval) for that bank. "
        "Checked by Ann (a person), bot (a model). Decisions on 2 rows outside the sample do not count here."
    )
    assert sentence in card_of(bench)
    imported(bench, [checked(bench, sheet(bench), "Cy", {second: "accepted", third: "rejected"})])
    assert sentence in card_of(bench)
    imported(bench, [checked(bench, sheet(bench).drop(index=fourth), "Cy", {})])
    assert "only partly decided: 3 of 4" in card_of(bench)


@pytest.mark.parametrize(("size", "seed"), [(3, 0), (4, 1)])
def test_two_downloads_of_one_checker_keep_each_samples_rows(bench, size, seed):
    def download(name, size, seed):
        marks = drawn([*zip(rows.source, rows.id, rows.checksum, strict=True)], size, seed)
        marked = rows.assign(drawn=[marks.get(row, "") for row in range(6)])
        verdicts = {row: "accepted" if row % 2 else "rejected" for row in marks}
        return checked(bench, marked, "Ann", verdicts).rename(bench.folder / name)

    def estimated(*files):
        imported(bench, files)
        return set(re.findall(r"(?:Of \d random|The sample is).*?interval\)", card_of(bench)))

    rows = sheet(bench)
    small, large = download("small.csv", size, seed), download("large.csv", 5, 0)
    alone = estimated(large) | (estimated(small) if seed else set())
    assert len(alone) == 1 + seed and not any("partly" in one for one in alone)
    assert estimated(small, large) == estimated(large, small) == alone


def test_a_model_that_corrects_peoples_pairs_is_named_as_one(bench):
    imported(bench, [checked(bench, sheet(bench).assign(author="person"), "bot", {0: "It was fun"}, "model")])
    card = card_of(bench)
    assert (
        "model-generated" in card and "mixed authorship" in card and "| bot | a model | 0 | 1 | 0 |" in card
    )


def test_a_spreadsheet_credits_whoever_replaces_a_copy(tmp_path):
    bench = Bench(tmp_path)
    bench.run([*reviews(1), ("It COPIES what is good", "Positive")], judge="none", tries=1)
    rows = sheet(bench)
    rows.loc[1, ["counterfactual", "status"]] = ["It is bad", "accepted"]
    assert [row.authorship.author for row in outcomes_in(read_sheet(bench, rows))] == ["model", "person"]


@pytest.mark.parametrize("is_garbled", [False, True])
@pytest.mark.parametrize("original", ["It is good", "Viel Spaß… good", "The café is good"])
def test_typed_text_that_is_utf_8_by_chance_stays_as_typed(tmp_path, original, is_garbled):
    bench = Bench(tmp_path)
    bench.run([(original, "Positive"), ("Déjà vu, and bad", "Negative")][: 1 + is_garbled], judge="none")
    rows = sheet(bench)
    if is_garbled:
        as_misread_by_excel(rows, tmp_path / "garbled.csv")
        rows = pd.read_csv(tmp_path / "garbled.csv", dtype=str, keep_default_na=False)
    rows.loc[0, "counterfactual"] = "Kein Spaß… im Café…”"
    row = outcomes_in(read_sheet(bench, rows))[0]
    assert (row.original.text, row.edited) == (original, ("Kein Spaß… im Café…”",))
