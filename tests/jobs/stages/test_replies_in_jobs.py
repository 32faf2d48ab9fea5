"""From what a model wrote to the published prediction, through whole jobs. The replies are model-written."""

import json
import re
from pathlib import Path

import pytest
from scripted_editor import reviews, swapped, write_rows
from scripted_server import ScriptedServer
from served import quick_retries  # noqa: F401
from small_jobs import without_figures  # noqa: F401
from typer.testing import CliRunner

import contrast_icl
from contrast_icl import JobFailed, Reply, Score, UserError
from contrast_icl.cli.main import app
from contrast_icl.jobs.plan.planner import plan_job
from contrast_icl.replies.reader import cut_at_stop

pytestmark = pytest.mark.usefixtures("without_figures", "quick_retries")
FREE = {"type": "free-form", "fields": ["question"], "template": "Q: {question}\nA: {label}"}
CHOICE = FREE | {"type": "multiple-choice"}
LETTERS = CHOICE | {"template": "Q: {question}\n{choices}\nAnswer: {label}"}
SCRIPT = {}
SCRIPTED = {"name": "scripted", "engine": f"{__name__}:Scripted"}


def scripted(prompt):
    return SCRIPT[max(SCRIPT, key=prompt.rfind)]


class Scripted:
    def __init__(self, model, placement):
        pass

    def generate(self, requests):
        return [cut_at_stop(self.written(one), one) for one in requests]

    def written(self, request):
        words = scripted(request.prompt).split(" ")
        return Reply(
            " ".join(words[: request.max_tokens]), "length" if len(words) > request.max_tokens else "stop"
        )

    def score(self, requests):
        return [
            Score(tuple(scripted(r.prompt).get(text, -9.0) for text in r.continuations)) for r in requests
        ]


def served(server, **settings):
    return {"name": "scripted", "engine": "openai", "base_url": server.url, **settings}


def from_script(call):
    text = scripted(call.prompt)
    for stop in call.body.get("stop", ()):
        text = text.partition(stop)[0]
    return text


def by_review(call):
    return "Positive" if "good" in call.prompt.rpartition("Sentence:")[2] else "Negative"


def run(tmp_path, job, **keys):
    return contrast_icl.run(job, tmp_path / "out", local=True, **{"quiet": True} | keys)


def quiz(tmp_path, task, model, rows):
    """Each row is what the model says, the right answer, and any options."""
    SCRIPT.clear()
    SCRIPT.update({f"Question {number}?": row[0] for number, row in enumerate(rows)})
    lines = [
        json.dumps({"question": question, "answer": answer} | ({"choices": options} if options else {}))
        for question, (_, answer, *options) in zip(SCRIPT, rows, strict=True)
    ]
    (tmp_path / "quiz.jsonl").write_text("\n".join(lines))
    data = str(tmp_path / "quiz.jsonl")
    return {"task": task, "sources": data, "targets": data, "models": model, "shots": 0}


def sentiment(tmp_path, models, **keys):
    data = {
        "sources": write_rows(
            tmp_path / "train.csv", [("A fine film", "Positive"), ("Dull film", "Negative")]
        ),
        "targets": write_rows(tmp_path / "test.csv", reviews(6)),
    }
    return data | {"models": models, "shots": 2, "seeds": 0} | keys


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_plain_reasoning_is_read_to_its_end_and_shown(tmp_path, api):
    def script(call):
        other = {"Positive": "negative", "Negative": "positive"}[by_review(call)]
        words = (
            f"At first sight this could seem {other}, but {'it goes on ' * 12}.\nSentiment: {by_review(call)}"
        )
        words = words.split(" ")
        limit = call.body.get("max_tokens") or call.body["max_completion_tokens"]
        return call.reply(" ".join(words[:limit]), "length" if len(words) > limit else "stop")

    local = {"name": "local", "engine": "hash_engine:HashEngine"}
    with ScriptedServer(script) as server:
        found = run(tmp_path, sentiment(tmp_path, [served(server, api=api), local])).predictions
    own = found[found.model == "scripted"]
    assert list(own.prediction) == list(own.label) and server.count == 12
    assert own.reply.str.startswith("At first sight").all() and found.reply.isna().sum() == 6
    printed = CliRunner().invoke(app, ["prompts", str(tmp_path / "out"), "--format", "text"]).output
    assert "> Sentiment: Negative\nPredicted Negative: right" in printed


def test_letters_are_read_from_prose_and_in_lower_case(tmp_path):
    options = ["salt", "noise", "light", "cup", "saw", "pen", "hat", "key", "mop"]
    said = ["A fern is a plant.\nSo the answer is C.", "I need to compare them.\nThe answer is C."]
    said += ["A good choice is B.", "b", "I cannot tell."]
    with ScriptedServer(from_script) as server:
        job = quiz(tmp_path, LETTERS, served(server), [(text, "C", *options) for text in said])
        assert list(run(tmp_path, job).predictions.prediction.fillna("")) == ["C", "C", "B", "B", ""]


@pytest.mark.parametrize("api", ["chat", "completions", None])
def test_a_line_break_before_the_answer_does_not_end_it(tmp_path, api):
    rows = [("\n\nParis\nQ: More?", "Paris"), ("\n\nQ: Is it 5?\nA: 5", "5")]
    with ScriptedServer(from_script) as server:
        model = served(server, api=api) if api else SCRIPTED
        found = run(tmp_path, quiz(tmp_path, FREE, model, rows)).predictions
    assert (found.prediction[0], list(found.exact_match)) == ("Paris", [True, False])
    assert api == "chat" or found.prediction.isna()[1]


def test_reasoning_in_other_tags_is_not_the_answer(tmp_path):
    rows = [
        ("[THINK]Maybe the answer is 9, but", "9"),
        ("[THINK]Say the answer is 5?\nNo.[/THINK]The answer is 6", "6"),
        ("<seed:think>Say the answer is 3? No.</seed:think>The answer is 2", "2"),
    ]
    job = quiz(tmp_path, FREE | {"pattern": r"answer is (\d+)"}, SCRIPTED, rows)
    assert list(run(tmp_path, job).predictions.prediction.fillna("")) == ["", "6", "2"]


def test_reasoning_does_not_use_up_the_answers_tokens(tmp_path):
    rows = [(f"<think>{'Hm. ' * 99}</think>Paris", "Paris"), ("Paris " * 99, "Paris")]
    found = run(tmp_path, quiz(tmp_path, FREE, SCRIPTED, rows)).predictions
    assert (list(found.exact_match), list(found.finish)) == ([True, False], ["stop", "length"])


def test_a_pattern_cuts_no_number(tmp_path):
    rows = [("It is 5", "-5"), ("It is 1", "1,200"), ("It is -5.", "-5"), ("It is 1200.", "1,200")]
    found = run(tmp_path, quiz(tmp_path, FREE | {"pattern": r"(\d+)"}, SCRIPTED, rows)).predictions
    assert list(found.exact_match) == [False, False, True, True]


@pytest.mark.parametrize(
    ("reply", "computed"), [("\n\nParis", 1), ("[THINK]Hm.\n[/THINK]Paris", 1), ("Paris", 0)]
)
def test_a_released_reply_is_written_again_only_if_it_was_stopped_early(tmp_path, reply, computed):
    job = quiz(tmp_path, FREE, SCRIPTED, [(reply.partition("\n")[0], "Paris")])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("contrast_icl.evaluation.scoring.READ_BY", {})
        patch.setattr("contrast_icl.tasks.kinds.written.Written.stored", lambda _, query, fitted, reply: {
            "answers": query.answers, "reply": reply.text, "finish": reply.finish
        })  # fmt: skip
        patch.setattr("contrast_icl.jobs.stages.missing.MissingWork.save", lambda _: None)
        run(tmp_path, job)
    SCRIPT["Question 0?"] = reply
    output = run(tmp_path, job)
    assert (output.run["stages"]["evaluate"]["rows_computed"], list(output.results.accuracy)) == (
        computed,
        [1],
    )
    assert run(tmp_path, job).run["stages"]["evaluate"]["rows_computed"] == 0


def test_an_option_with_the_right_text_is_right(tmp_path):
    options = ("pear", "nail", "rope", "pear")
    rows = [({" pear": -0.1}, "D", *options), ({" nail": -0.1}, "D", *options)]
    found = run(tmp_path, quiz(tmp_path, CHOICE, SCRIPTED, rows)).predictions
    assert list(found.prediction) == list(found.prediction_length) == ["D", "B"]


@pytest.mark.parametrize(("options", "computed"), [(("New", "New York"), 1), (("Rome", "New York"), 0)])
def test_only_options_that_begin_one_another_are_scored_again_with_endings(tmp_path, options, computed):
    scores = {" New": -1.0, " New York": -1.1, " New\n": -8.0, " New York\n": -2.0}
    job = quiz(tmp_path, CHOICE, SCRIPTED, [(scores, "B", *options)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("contrast_icl.tokenization.label_endings._with_endings", lambda *given: given[2])
        assert list(run(tmp_path, job).results.accuracy) == [1 - computed]
    output = run(tmp_path, job)
    assert (output.run["stages"]["evaluate"]["rows_computed"], list(output.results.accuracy)) == (
        computed,
        [1],
    )


@pytest.mark.heavy
def test_a_real_model_can_prefer_the_longer_option(tmp_path):
    job = quiz(
        tmp_path,
        CHOICE | {"template": "{question} {label}"},
        "distilbert/distilgpt2",
        [("", "B", "New", "New York")],
    )
    file = Path(job["targets"])
    file.write_text(file.read_text().replace("Question 0?", "The largest city in the United States is"))
    output = run(tmp_path, job)
    (row,) = output.prompts(next(iter(output.cells)))
    assert (row["continuations"], row["prediction"]) == ([" New\n", " New York\n"], "B")


def test_a_servers_own_message_is_counted_and_can_be_asked_again(tmp_path, capfd):
    def overloaded(call):
        return "Service is overloaded" if "good" in call.prompt.rpartition("Sentence:")[2] else "Negative"

    with ScriptedServer(overloaded) as server:
        job = sentiment(tmp_path, served(server))
        assert list(run(tmp_path, job, quiet=False).results.unanswered) == [3]
        said = " ".join("".join(capfd.readouterr()).split())
        assert "3 of its replies gave no answer" in said and "--ask-again 'Service is overloaded'" in said
        server.script = by_review
        assert list(run(tmp_path, job).results.accuracy) == [0.5]
        with pytest.raises(UserError, match="words that the faulty replies begin with"):
            run(tmp_path, job, ask_again=" ")
        assert list(run(tmp_path, job, ask_again="Service is overloaded").results.accuracy) == [1]
    assert server.count == 6 + 3


def test_a_bank_is_incomplete_while_requests_fail_and_its_judge_can_be_asked_again(tmp_path):
    def script(call):
        if call.prompt.endswith("Sentiment:"):
            return "Service is overloaded" if "judge" in faults else by_review(call)
        if "Review 1" in call.prompt and "writer" in faults:
            return ""
        return next(
            (
                text.replace("bad", "#").replace("good", "bad").replace("#", "good")
                for text, _ in reviews(2)
                if text in call.prompt
            ),
            "Yes.",
        )

    faults = {"writer", "judge"}
    with ScriptedServer(script) as server:
        bank = {"method": "prompt", "model": served(server), "tries": 1}
        job = {"sources": write_rows(tmp_path / "train.csv", reviews(2)), "counterfactuals": {"cd": bank}}
        with pytest.raises(JobFailed, match="bank cd failed: its server gave no reply for 1 row"):
            run(tmp_path, job)
        faults.clear()
        assert list(run(tmp_path, job).counterfactuals("cd").status) == ["rejected", "accepted"]
        assert set(run(tmp_path, job, ask_again="Service is").counterfactuals("cd").status) == {"accepted"}


def test_a_reply_among_several_behind_an_accepted_edit_is_asked_again(tmp_path):
    def script(call):
        if call.prompt.endswith("Sentiment:"):
            return by_review(call)
        sentence = re.findall(r"The \w+ is good\.", call.prompt)[-1]
        return "Service is overloaded" if sentence in faults else swapped(sentence)

    def edits(**keys):
        return list(run(tmp_path, job, **keys).counterfactuals("cd").counterfactual)

    faults = {"The cast is good."}
    with ScriptedServer(script) as server:
        bank = {"method": "sentences", "model": served(server), "judge": "none", "max_distance": None}
        bank["options"] = {"repairs": 0, "drop_within": 0}
        rows = [("The plot is good. The cast is good.", "Positive"), ("The end is good.", "Positive")]
        job = {"sources": write_rows(tmp_path / "train.csv", rows), "counterfactuals": {"cd": bank}}
        assert edits()[0] != "The plot is bad. The cast is bad."
        assert edits(ask_again="Service is")[0] != "The plot is bad. The cast is bad."
        faults.clear()
        before = len(server.calls)
        assert edits(ask_again="Service is") == ["The plot is bad. The cast is bad.", "The end is bad."]
        assert sum(not call.prompt.endswith("Sentiment:") for call in server.calls[before:]) == 1


@pytest.mark.parametrize(
    ("first", "second", "asked"),
    [
        (None, None, 6),
        ("org/a", "org/b", 6),
        ("org/a", None, 6),
        ("scripted", "scripted", 6),
        ("org/a", "org/a", 0),
    ],
)
def test_answers_move_to_another_address_only_with_the_same_weights(tmp_path, first, second, asked):
    with (
        ScriptedServer(lambda call: "Positive", root=first) as old,
        ScriptedServer(by_review, root=second) as new,
    ):
        run(tmp_path, sentiment(tmp_path, served(old)))
        job = sentiment(tmp_path, served(new))
        assert plan_job(contrast_icl.load_job(job), tmp_path / "out")["totals"]["prompts_left"] == asked
        assert list(run(tmp_path, job).results.accuracy) == [1 if asked else 0.5]
        assert list(run(tmp_path, sentiment(tmp_path, served(old))).results.accuracy) == [0.5]
        run(tmp_path, job)
    assert (old.count, new.count) == (6, asked)
    assert run(tmp_path, job).run["stages"]["evaluate"]["rows_computed"] == 0  # With the server gone.


def test_other_weights_at_one_address_are_asked_again(tmp_path):
    with ScriptedServer(lambda call: "Positive", root="org/a") as server:
        run(tmp_path, sentiment(tmp_path, served(server)))
        server.script, server.root = by_review, "org/b"
        assert list(run(tmp_path, sentiment(tmp_path, served(server))).results.accuracy) == [1]


def test_a_released_output_is_read_again_from_its_replies_and_knows_its_server(tmp_path):
    with ScriptedServer(by_review) as old, ScriptedServer(by_review) as new:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("contrast_icl.engines.openai.backend.READING_VERSION", 1)
            patch.setattr("contrast_icl.engines.openai.reading.labels.find_label", lambda *_, **__: 0)
            assert list(run(tmp_path, sentiment(tmp_path, served(old))).results.accuracy) == [0.5]
        (tmp_path / "out/store/servers.json").unlink()
        run(tmp_path, sentiment(tmp_path, served(new)))
        assert list(run(tmp_path, sentiment(tmp_path, served(old))).results.accuracy) == [1]
    assert (old.count, new.count) == (6, 6)


def test_two_servers_under_one_name_keep_their_own_answers(tmp_path):
    with ScriptedServer(lambda call: "Positive") as one, ScriptedServer(by_review) as other:
        job = sentiment(tmp_path, [served(one, alias="one"), served(other, alias="other")])
        for _ in range(2):
            assert list(run(tmp_path, job).results.accuracy) == [0.5, 1]
    assert (one.count, other.count) == (6, 6)


@pytest.mark.parametrize("task", ["sentiment", FREE | {"fields": ["text"], "template": "{text}: {label}"}])
def test_a_server_that_samples_is_sent_each_cells_seed(tmp_path, task):
    with ScriptedServer(lambda call: ["Negative", "Positive"][call.body["seed"] % 2]) as server:
        models = [served(server, alias="warm", options={"temperature": 0.7}), served(server, alias="cold")]
        output = run(tmp_path, sentiment(tmp_path, models, task=task, methods="bm25", seeds=[4, 7]))
    cells = {(cell.model, cell.seed): entry["deterministic"] for cell, entry in output.cells.items()}
    assert cells == {("warm", 4): False, ("warm", 7): False, ("cold", 4): True}
    assert {(call.body["temperature"], call.body["seed"]) for call in server.calls} == {
        (0.7, 4),
        (0.7, 7),
        (0, 0),
    }
    warm = output.predictions.query("model == 'warm'")
    assert set(zip(warm.seed, warm.prediction, strict=True)) == {(4, "Negative"), (7, "Positive")}


def test_several_replies_to_a_request_are_refused_by_plan(tmp_path):
    with ScriptedServer() as server, pytest.raises(UserError, match="remove `n` from `options`"):
        plan_job(contrast_icl.load_job(sentiment(tmp_path, served(server, options={"n": 5}))))


def test_results_go_with_the_predictions_that_they_were_made_from(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    job = quiz(tmp_path, FREE, SCRIPTED, [("Paris", "Paris")])
    run(tmp_path, job)
    assert (tmp_path / "out/results.csv").exists()
    (tmp_path / "out/report.html").write_text("The earlier report.")
    monkeypatch.setattr("contrast_icl.jobs.config.models.code_hash", lambda _: "edited")
    monkeypatch.setattr("contrast_icl.jobs.stages.evaluate.scoring_workers", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, job)
    left = {
        path.relative_to(tmp_path / "out").parts[0]
        for path in (tmp_path / "out").rglob("*")
        if path.is_file()
    }
    assert left.isdisjoint({"predictions", "results.csv", "summary.csv", "report.html", "report"})
