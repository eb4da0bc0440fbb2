import json
import subprocess
import sys

import py7zr
import pytest
from commands import get_error_message, run_successfully

from forumsum import rouge
from forumsum.cli.main import main
from forumsum.cli.score_table import print_scores

PREDICTIONS = ["Ana’s café opens on Friday.", "Bo paid twice.", "They meet at noon."]
REFERENCES = ["The café opens Friday.", "Bo pays.", "At noon they will meet."]
EXPECTED = rouge(PREDICTIONS, REFERENCES).as_dict()


def join_lines(texts):
    return "".join(f"{text}\n" for text in texts)


def format_jsonl(summaries, ids=(1, 2, 3), **columns):
    return join_lines(
        json.dumps({"id": id_, "summary": text, **columns}) for id_, text in zip(ids, summaries, strict=False)
    )


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    """Scores files given as name=content, predictions first; p_txt is p.txt. Returns the result or the error."""
    monkeypatch.chdir(tmp_path)

    def run(**files):
        argv = ["score", "--json"]
        for index, (key, content) in enumerate(files.items()):
            name = key.replace("_", ".")
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
            argv += ["--references" if index else "--predictions", name]
        status = main(argv)
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    "predictions",
    [
        {"p_txt": "\n".join(PREDICTIONS)},
        {"p_txt": join_lines(PREDICTIONS) + "\n \n"},
        {"p_txt": join_lines(PREDICTIONS).replace("\n", "\r\n").encode("utf-16")},
        {"p_txt": join_lines(PREDICTIONS).replace("paid ", "paid\u2028")},
        {"p_txt": format_jsonl(PREDICTIONS)},
        {"p_jsonl": format_jsonl(PREDICTIONS[::-1], ["3", 2.0, 1]).replace("\n", "\n\n")},
        {"p_jsonl": join_lines(json.dumps({"Prediction": text, "summary": "gold"}) for text in PREDICTIONS)},
        {"p_json": json.dumps(PREDICTIONS, indent=1)},
        {"p_json": format_jsonl(PREDICTIONS)},
        {"p_csv": join_lines(["prediction;ID", *(f"{PREDICTIONS[i]};{i + 1}" for i in (2, 0, 1))])},
        {"p_txt": join_lines(["id\tsummary", *(f"{i + 1}\t{PREDICTIONS[i]}" for i in (2, 0, 1))])},
        {"p_json": json.dumps([{"summary": text} for text in PREDICTIONS], indent=1)},
    ],
)
def test_prediction_formats_score_equally(score, predictions):
    conversations = format_jsonl(REFERENCES, "123", turns=[{"speaker": "ana", "text": "hi"}])
    assert score(**predictions, r_jsonl=conversations) == EXPECTED


def test_conversation_tables_serve_as_references(score):
    predictions = format_jsonl(PREDICTIONS)
    chats = [f'{i + 1},"ana: hi\nbo: hello",{REFERENCES[i]}' for i in range(3)]
    assert score(p_jsonl=predictions, r_csv=join_lines(["id,dialogue,summary", *chats])) == EXPECTED
    posts = [f"{i + 1},{speaker},hi,{REFERENCES[i]}" for i in range(3) for speaker in ("ana", "bo")]
    assert score(p_jsonl=predictions, r_csv=join_lines(["thread_id,speaker,text,summary", *posts])) == EXPECTED


def test_ids_on_one_side_pair_by_position(score):
    assert score(p_jsonl=format_jsonl(PREDICTIONS, [3, 1, 2]), r_txt=join_lines(REFERENCES)) == EXPECTED


def test_empty_line_is_a_prediction(score):
    assert (
        score(p_txt="\nBo pays.\n\n", r_txt=join_lines(REFERENCES)) == rouge(["", "Bo pays.", ""], REFERENCES).as_dict()
    )


def test_multiple_references_in_a_list_or_files(score):
    reference_sets = [["a b", "c d"], ["e f"], ["g", "h"]]
    expected = rouge(["c d", "e", "g"], reference_sets).as_dict()
    predictions = "c d\ne\ng\n"
    assert score(p_txt=predictions, r_jsonl=format_jsonl(reference_sets)) == expected
    assert score(p_txt=predictions, r_txt="a b\ne f\ng\n", s_txt="c d\n\nh\n") == expected
    first = format_jsonl(["a b", "e f", "g"])
    reversed_second = format_jsonl(["h", "", "c d"], [3, 2, 1])
    assert score(p_txt=predictions, r_jsonl=first, s_jsonl=reversed_second) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"p_txt": "a\nb\n", "r_txt": "a\nb\nc\n"}, "2 in p.txt and 3 in r.txt"),
        ({"p_txt": "a\n\nb\n", "r_txt": "a\nb\n\n"}, "3 in p.txt and 2 in r.txt"),
        ({"p_txt": "a\n", "r_txt": "a\n", "s_txt": "a\nb\n"}, "2 in s.txt and 1 in r.txt"),
        ({"p_txt": "a\nb\nc\n", "r_txt": "a\n\nc\n"}, "r.txt, line 2: the reference is empty"),
        ({"p_txt": "", "r_txt": "a\n"}, "p.txt is empty"),
        (
            {"p_jsonl": format_jsonl("abc", [1, 2, 9])},
            "r.jsonl lacks '9' (line 3) of p.jsonl; p.jsonl lacks '3' (line 3)",
        ),
        ({"p_jsonl": format_jsonl("ab")}, "p.jsonl lacks '3' (line 3) of r.jsonl"),
        ({"p_jsonl": format_jsonl("abcdefghij", range(1, 11))}, "'8' (line 8) and 2 more of p.jsonl"),
        ({"p_jsonl": format_jsonl("abc", [1, 2, "1"])}, "p.jsonl, line 3: the id '1' is also on line 1"),
        ({"p_jsonl": format_jsonl("abc", [1, None, 3])}, "p.jsonl, line 2: no id"),
        ({"p_jsonl": format_jsonl("abc", [1, [2], 3])}, "p.jsonl, line 2: the row has a list"),
        ({"p_csv": "id,summary\n1,a\n2,b, and c\n3,c\n"}, "p.csv, line 3: the row has more cells"),
        ({"p_xlsx": "a"}, "p.xlsx cannot be read as a workbook"),
        ({"p_jsonl": format_jsonl(["a", ["a", "b"]])}, "p.jsonl, line 2: 2 predictions"),
        ({"p_jsonl": '{"id": 1, "output": "a"}'}, "which of 'id', 'output' holds the predictions"),
        ({"p_jsonl": format_jsonl("abc")[:-4]}, "p.jsonl, line 3: the row is not valid JSON"),
    ],
)
def test_errors_name_the_file_and_line(score, files, message):
    references = {"r_jsonl": format_jsonl("abc")} if len(files) == 1 else {}
    assert message in score(**files, **references)


def test_standard_input_is_read_once():
    assert "only once" in get_error_message("score", "--predictions", "-", "--references", "-")


def test_file_name_is_escaped(tmp_path):
    path = tmp_path / "caf\udce9\x1b.txt"
    path.write_text("a\n")
    assert "caf\\udce9\\u001b.txt" in run_successfully("score", "--predictions", path, "--references", path).out


def test_table_rows_do_not_wrap_in_a_pipe(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    name = "runs/[bold]/" + "long" * 30
    print_scores({name: rouge(["a b c d"], ["b a c d"]), "other": rouge([""], ["a"])})
    out = capsys.readouterr().out
    rows = [line.split() for line in out.splitlines()]
    assert rows[1] == [name, "100.00", "33.33", "75.00", "75.00", "1"]
    assert rows[2] == ["95%", "interval", *["0.00-100.00"] * 4]
    assert out.isascii()
    assert out.count("stem:porter") == 1


@pytest.mark.slow
def test_subprocess_scores_without_heavy_imports(tmp_path):
    (tmp_path / "r.txt").write_text(join_lines(REFERENCES), encoding="utf-8")
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['jax', 'tensorflow', 'nltk', 'scipy', 'transformers']));"
        "from forumsum.cli.main import main; sys.exit(main())"
    )
    argv = [sys.executable, "-c", program, "score", "--json", "--predictions", "-", "--references", tmp_path / "r.txt"]
    process = subprocess.run(argv, input=join_lines(PREDICTIONS).encode(), stdout=subprocess.PIPE, check=True)
    assert json.loads(process.stdout) == EXPECTED


@pytest.mark.slow
def test_published_systems_on_samsum(score, shared_data, tmp_path):
    with py7zr.SevenZipFile(shared_data / "samsum" / "corpus.7z") as archive:
        archive.extract(tmp_path, ["test.json"])
    references = (tmp_path / "test.json").read_bytes()
    for system, expected in {"plm_annotator": [53.55, 28.68, 44.69], "sbart": [50.44, 25.33, 41.86]}.items():
        scores = score(p_txt=(shared_data / "system_outputs" / f"{system}.txt").read_bytes(), r_json=references)
        assert [round(scores[measure], 2) for measure in ("rouge1", "rouge2", "rougeL")] == expected


def write_results_table(path, **columns):
    rows = zip(*columns.values(), strict=True)
    delimiter = "," if path.suffix == ".csv" else "\t"
    path.write_text(join_lines([delimiter.join(columns), *map(delimiter.join, rows)]), encoding="utf-8")
    return path


@pytest.mark.parametrize("suffix", [".csv", ".txt"])
@pytest.mark.parametrize("column", ["generated_summary", "bart", "text"])
def test_prediction_column_is_required_beside_a_summary_column(tmp_path, column, suffix):
    path = write_results_table(tmp_path / f"results{suffix}", id="123", summary=REFERENCES, **{column: PREDICTIONS})
    command = "score", "--predictions", path, "--references", path, "--json"
    assert "--prediction-column" in get_error_message(*command)
    assert json.loads(run_successfully(*command, "--prediction-column", column).out) == EXPECTED
    assert "--prediction-column names 'missing'" in get_error_message(*command, "--prediction-column=missing")


def test_ambiguous_prediction_column_is_refused_against_other_references(score):
    assert "--prediction-column" in score(p_jsonl=format_jsonl("abc", bart="Bo paid."), r_txt=join_lines(REFERENCES))
    assert "--prediction-column" in score(p_jsonl=format_jsonl("abc", output="paid"), r_txt=join_lines(REFERENCES))
    assert "--prediction-column" in score(p_csv="id,target\n1,a\n2,b\n3,c\n", r_txt=join_lines(REFERENCES))


def test_metadata_columns_are_not_ambiguous(score):
    metadata = {"model": "bart-base", "date": "2024-01-02 10:00", "summary_length": "12", "dialogue": "Ana: hi there"}
    assert score(p_jsonl=format_jsonl(PREDICTIONS, **metadata), r_txt=join_lines(REFERENCES)) == EXPECTED


def test_reference_column_is_required_if_it_would_be_the_prediction_column(tmp_path):
    path = write_results_table(tmp_path / "results.csv", summary=PREDICTIONS, human=REFERENCES)
    command = "score", "--predictions", path, "--references", path, "--json", "--prediction-column=summary"
    assert "--reference-column" in get_error_message(*command)
    assert json.loads(run_successfully(*command, "--reference-column=human").out) == EXPECTED
