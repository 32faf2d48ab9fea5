import json
import re

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from contrast_icl.core.errors import UserError
from contrast_icl.jobs.config import grid, yaml_text
from contrast_icl.jobs.config.jobfile import READY, load_job, ready_made_jobs
from contrast_icl.jobs.config.schema import job_schema
from contrast_icl.jobs.submit import check_data

MINIMAL = "sources: imdb\ntargets: sst2\nmodels: openai-community/gpt2\n"


@pytest.fixture
def read(tmp_path):
    def read(content, *overrides):
        path = tmp_path / "job.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_job(path, overrides)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_job_reads_the_same_however_it_was_saved(read, encoding, newline):
    job = read((MINIMAL + "description: café\nshots: 2\n").replace("\n", newline).encode(encoding))
    assert (job.description, job.shots, job.sources[0].name) == ("café", (2,), "imdb")


@pytest.mark.parametrize("words", [("no", "yes"), ("False", "True"), ("off", "on"), ("007", "1.50")])
def test_label_words_keep_their_spelling(read, words):
    job = read(MINIMAL + f"task: {{base: sentiment, labels: [{', '.join(words)}]}}")
    assert job.task.labels == words


def test_paths_are_relative_to_the_job_file_and_known_names_win(read, tmp_path):
    (tmp_path / "imdb").mkdir()
    (tmp_path / "mine.csv").touch()
    (tmp_path / "tuned").mkdir()
    (tmp_path / "tuned/config.json").touch()
    job = read(
        "sources: imdb\ntargets: mine.csv\nmodels: tuned\n"
        "counterfactuals: {data: {method: human, data: mine.csv}}"
    )
    assert job.sources[0].name == "imdb"
    assert job.targets[0].name == job.counterfactuals["data"].data.name == str(tmp_path / "mine.csv")
    assert (job.models[0].name, job.models[0].label) == (str(tmp_path / "tuned"), "tuned")


def test_submitting_reads_each_local_file_and_warns_of_an_absent_one(read, tmp_path):
    (tmp_path / "splits").mkdir()
    for name in ("splits/train.csv", "plain.csv"):
        (tmp_path / name).write_text("text,label\nso good,1\nso dull,0\n")
    job = read(
        "sources: [splits, gone.csv]\ntargets: splits\nmodels: m\n"
        "counterfactuals: {mine: {method: human, data: plain.csv}}"
    )
    warnings = []
    with pytest.raises(UserError, match=r"(?s)has no split 'test'.*Found no pairs") as raised:
        check_data(job, warnings.append)
    assert "no split 'train'" not in str(raised.value)
    assert len(warnings) == 1 and "gone.csv" in warnings[0]


def test_all_mistakes_are_listed_at_once(read):
    with pytest.raises(UserError) as raised:
        read(
            "sources: [{name: imdb, sampel: 5}]\ntargets: [sst2, sst2]\n"
            "models: [{name: m, engine: vlm}]\nshot: 2\n"
            "shots: [3]\nmethods: [kaet, random+humn]\noverflow: shorte\n"
            "task: sentimnt\nseeds: 1,2\npool: hman\n"
            "counterfactuals: {human: {method: human, data: cad-imdb}}\nbaseline: dpp"
        )
    for expected in (
        "sources.0.sampel: unknown key. Did you mean 'sample'?",
        "shot: unknown key. Did you mean 'shots'?",
        "targets: 'sst2' stands twice",
        "Did you mean 'vllm'?",
        "Did you mean 'kate'?",
        "random+humn names no bank of this job. Did you mean 'human'?",
        "shots: 3 is odd",
        "Did you mean 'shorten'?",
        "Did you mean 'sentiment'?",
        "Write a list as [a, b].",
        "pool: 'hman'",
        "baseline: 'dpp'",
    ):
        assert expected in str(raised.value)
    assert "12 mistakes" in str(raised.value)


@pytest.mark.parametrize("names", [["../up"], ["_hidden"], ["all"], ["cd", "CD"]])
def test_a_bank_whose_name_would_not_do_for_a_folder_is_refused(read, names):
    with pytest.raises(UserError, match=f"counterfactuals.{names[0]}: "):
        read(MINIMAL + yaml.safe_dump({"counterfactuals": {name: {"model": "m"} for name in names}}))


def test_selectors_and_absent_data_are_listed_with_the_other_mistakes(read):
    with pytest.raises(UserError) as raised:
        read("zz: 1\naa: 1\nsources: gone.csv\ntargets: sst-2\nmodels: m\nselectors: {bm25: {revers: true}}")
    expected = ["5 mistakes", "zz:", "aa:", "mean 'reverse'", "no file or folder", "mean 'sst2'"]
    for part, line in zip(expected, str(raised.value).splitlines(), strict=True):
        assert part in line


@pytest.mark.parametrize(
    "content",
    [
        f"```yaml\n{MINIMAL}description: 😀\n```\n",
        MINIMAL.replace(" ", "\xa0") + "description:\n\xa0\xa0😀",
        json.dumps(yaml.safe_load(MINIMAL) | {"description": "😀"}, indent="\t"),
    ],
)
def test_a_pasted_job_and_one_in_json_read_the_same(read, content):
    assert read(content) == read(MINIMAL + "description: 😀")


def test_names_keep_their_spelling_and_options_their_types(read):
    job = read(
        "sources: {name: a.csv, sheet: 1.10, label: 007}\ntargets: sst2\n"
        "models: {name: m, options: {name: 1}}\ncounterfactuals: {edit: {model: m, judge: false}}",
        "sources.split=01",
        "models.options.config={size: 2}",
    )
    assert (job.sources[0].sheet, job.sources[0].label, job.sources[0].split) == ("1.10", "007", "01")
    assert job.models[0].options == {"name": 1, "config": {"size": 2}}
    assert job.counterfactuals["edit"].judge == "none"


def test_an_override_reaches_into_a_default_or_an_object(read):
    task = read(MINIMAL, "task.chat=true").task
    assert (task.chat, task.labels) == (True, ("Negative", "Positive"))
    changed = load_job(yaml.safe_load(MINIMAL) | {"task": task}, "task.instruction=Judge it.").task
    assert (changed.chat, changed.instruction) == (True, "Judge it.")


BOMB = "a0: &a0 [x,x,x,x,x,x,x,x,x,x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 10}]\n" for i in range(9)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no job"),
        ("- a", "holds no job"),
        ("sources: imdb", "Add `targets` and `models`"),
        (MINIMAL + "shots: 2\nshots: 4", "line 5 is not valid YAML: the key 'shots' stands twice"),
        (MINIMAL + "<<: {seeds: 1}\nshots: 2\nshots: 4", "the key 'shots' stands twice"),
        (MINIMAL + "shots: [2", "not valid YAML"),
        (MINIMAL + "task: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (MINIMAL + "seeds: " + "[" * 5000, "nested more than 32"),
        (MINIMAL + "seeds: &a [*a]", "expands to more than"),
        (BOMB, "expands to more than"),
        (MINIMAL + "seeds: [" + "1," * 400_000 + "]", "holds more than 20,000 values"),
        (MINIMAL + "seeds: !!int [1]", "takes no !tags"),
        (MINIMAL + 'description: "\\ud83d"', "not valid YAML"),
        (MINIMAL + "seeds: 0-4", "List each number"),
        ("sources: imdb\ntargets: sst2, mr\nmodels: m", "'sst2, mr' is one item"),
        (MINIMAL + "task: SENTIMENT", "Did you mean 'sentiment'"),
        (MINIMAL + "task: {bse: nli}", "Did you mean 'base'"),
        (MINIMAL + "task: {labels: [bad, good]}", "start from `base: sentiment`"),
        (MINIMAL + r"task: {template: '{text}\nIt is {label}', labels: [a, b]}", "only in double quotes"),
        (MINIMAL + 'task: {fields: [], template: "{label}", labels: [a, b]}', "fields must be"),
        (MINIMAL + 'task: {fields: [a, a], template: "{a} {a} {label}", labels: [a, b]}', "fields must be"),
        ("#" * (1 << 21), "over 1 MB"),
        (MINIMAL + f"seeds: {list(range(400))}\nshots: {list(range(400))}", "160,000 cells"),
        ("sources: a/data.csv\ntargets: b/data.csv\nmodels: m", "both called 'data'"),
        (MINIMAL + "seeds: []", "seeds: is empty"),
        (MINIMAL + "shots: -2", "shots.0: should be greater than or equal to 0"),
        (MINIMAL + "counterfactuals: {../up: {method: human, data: x}}", "use letters, digits"),
        (MINIMAL + 'task: {template: "{label} {text}", labels: [a, b]}', "must end with {label}"),
    ],
    ids=lambda value: value[-25:],
)
def test_bad_jobs_are_refused(read, content, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read(content)


def test_overrides(read):
    job = read(
        MINIMAL,
        "targets=[sst2, mr]",
        "targets.sample=10",
        "targets.1.sample=20",
        "models.0.engine=vllm",
        "task.base=nli",
        "task.labels=[yes, maybe, no]",
        "shots=8",
    )
    assert [(spec.name, spec.sample) for spec in job.targets] == [("sst2", 10), ("mr", 20)]
    assert (job.models[0].engine, job.task.labels, job.shots) == ("vllm", ("yes", "maybe", "no"), (8,))
    for wrong, message in {"shots": "write key=value", "models.3.gpus=1": "no such item"}.items():
        with pytest.raises(UserError, match=message):
            read(MINIMAL, wrong)


values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text("ab:#{ '\né", max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b c", "model"]), inner)
    ),
    max_leaves=8,
)


@pytest.mark.parametrize("text", ["yes", "off", "1:30", "2024-05-13", "=", "_", "-_", "<<"])
def test_what_only_looks_like_a_value_is_text_under_any_key(text):
    assert yaml_text.parse(f"any: [{text}, 010, 1e3]", "x") == {"any": [text, 10, 1000.0]}


@given(values)
def test_yaml_and_json_round_trip(value):
    assert yaml_text.parse(yaml.safe_dump(value), "x") == yaml_text.parse(json.dumps(value), "x") == value


@given(st.dictionaries(st.sampled_from([*job_schema()["properties"]]), values, max_size=3))
def test_any_values_give_a_job_or_a_clear_error(keys):
    try:
        job = load_job(yaml.safe_load(MINIMAL) | keys)
    except UserError as error:
        assert "mistake" in str(error)
    else:
        assert load_job(job) == job


@pytest.mark.parametrize("name", ready_made_jobs())
def test_ready_made_jobs_load_round_trip_and_match_the_schema(name):
    job = load_job(name)
    assert load_job(json.loads(job.model_dump_json())) == job
    jsonschema.validate(yaml.safe_load(next(READY.rglob(f"{name}.yaml")).read_text()), job_schema())


def test_the_schema_takes_short_forms_and_refuses_unknown_keys():
    jsonschema.validate(yaml.safe_load(MINIMAL + "shots: 2\ntask: {base: nli, chat: true}"), job_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(MINIMAL + "shot: 2"), job_schema())


@pytest.mark.parametrize(
    "keys",
    [
        "counterfactuals: {c: {model: m, judge: false}}",
        "targets: {name: a.csv, header: false, split: 2024, delimiter: tab}",
        "models: {name: m, revision: 123}\ndescription: 2024\ncalibration:",
    ],
)
def test_an_editor_flags_nothing_that_the_reader_takes(keys):
    job = yaml.safe_load(MINIMAL) | yaml.safe_load(keys)
    assert load_job(job).sources[0].name == "imdb"
    jsonschema.validate(job, job_schema())


def test_the_published_schema_is_current():
    published = json.loads((READY.parent / "job.schema.json").read_text())
    assert published == job_schema(), "Run: contrast-icl schema > jobs/job.schema.json"


def test_the_grid_scores_unseeded_cells_once_and_keeps_human_pairs_to_their_source(read):
    job = read(
        MINIMAL + "methods: [random, bm25, random+h]\nshots: [0, 2]\nseeds: [7, 8]\n"
        "counterfactuals: {h: {method: human, data: cad-imdb}}",
        "sources=[imdb, mr]",
    )
    found = [(cell.source, cell.method, cell.shots, cell.seed) for cell in grid.cells(job)]
    plain = [("random", 0, 7), ("random", 2, 7), ("random", 2, 8), ("bm25", 0, 7), ("bm25", 2, 7)]
    paired = [("random+h", 0, 7), ("random+h", 2, 7), ("random+h", 2, 8)]
    assert found == [("imdb", *rest) for rest in plain + paired] + [("mr", *rest) for rest in plain]
