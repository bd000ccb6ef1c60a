import asyncio
import csv
import json
import runpy

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agentgym
from agentgym import AgentGymError
from agentgym_envs.medical.case_files import read_cases
from agentgym_envs.medical.env import Consultation
from support import ROOT, partly_slow

BENCHMARK = runpy.run_path(ROOT / "benchmarks/medical.py")
COUNTS = dict(zip(BENCHMARK["CASE_FILES"], (107, 214, 1_272, 100, 9, 49), strict=True))


@pytest.mark.integration
@pytest.mark.parametrize(
    "name",
    partly_slow(sorted(COUNTS.keys() - {"agentclinic_medqa.jsonl"}), lambda n: "all_dev" in n),
)
def test_every_public_case_plays(shared, name):
    report = asyncio.run(BENCHMARK["cases"](shared / "data/medical" / name, facts_asked=1))
    assert report["cases"] == COUNTS[name]
    assert report["gold_loses"] == report["other_wins"] == report["given_away"] == []
    assert report["no_facts"] == ([224, 298, 779] if "mediq" in name else [])


@pytest.mark.integration
def test_cases_whose_results_name_the_diagnosis_are_flagged_and_can_be_skipped(shared):
    file = shared / "data/medical/agentclinic_medqa_extended.jsonl"
    exams = [json.loads(line)["OSCE_Examination"] for line in file.read_text().splitlines()]
    named = [
        each["Correct_Diagnosis"].lower() in str(each["Test_Results"]).lower() for each in exams
    ]
    flags = [case.flagged for case in read_cases(file)]
    assert sum(named) == 28 and all(flag for flag, name in zip(flags, named, strict=True) if name)
    assert Consultation(tasks=file, skip_flagged=True).num_tasks == 214 - sum(flags) > 175


@pytest.mark.integration
def test_the_patient_still_finds_what_it_was_tuned_on(shared):
    figures = BENCHMARK["questions"](shared / "data/medical")
    assert figures["found"] >= 350 and figures["silent"] >= 78


def test_the_expert_works_on_ddxplus(shared):
    options = {"tasks": shared / "data/medical/ddxplus_release_conditions.json", "max_turns": 15}
    result = agentgym.evaluate("medical/consult-v0", "expert", episodes=10, options=options)
    assert result.success_rate >= 0.6 and result.scores["unanswerable"] == 0


def test_a_table_reads_like_json(record, tmp_path):
    cells = {key: v if isinstance(v, str) else json.dumps(v) for key, v in record.items()}
    with (tmp_path / "cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[key.title() for key in cells], cells.values()])
    assert read_cases(tmp_path / "cases.csv") == read_cases([record])


def test_ddxplus_needs_both_its_files(tmp_path):
    table = {"X": {"condition_name": "X", "symptoms": {"E_1": {}}, "antecedents": {}}}
    (tmp_path / "conditions.json").write_text(json.dumps(table))
    with pytest.raises(AgentGymError, match="Set evidences"):
        read_cases(tmp_path / "conditions.json")
    other = {"E_2": {"name": "E_2", "question_en": "Cough?", "data_type": "B"}}
    (tmp_path / "evidences.json").write_text(json.dumps(other))
    with pytest.raises(AgentGymError, match="has no evidence E_1"):
        read_cases(tmp_path / "conditions.json")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"question": "Why?"}, "not a case"),
        ({"image_url": "x", "patient_info": "Ow.", "answers": []}, "NEJM cases.*no pictures"),
        ({"OSCE_Examination": {"Patient_Actor": {}}}, "'Correct_Diagnosis' is missing"),
        ({"complaint": "Ow.", "facts": [], "diagnosis": " "}, "'diagnosis' is empty"),
        ({"options": {"A": "x"}, "question": "?", "answer": "y"}, "not among the options"),
        ({"diagnosis": "x", "facts": json.loads("[" * 20 + "]" * 20)}, "nested over"),
    ],
)
def test_a_bad_record_is_refused_with_its_place(record, tmp_path, bad, message):
    (tmp_path / "cases.jsonl").write_text(f"{json.dumps(record)}\n{json.dumps(bad)}\n")
    with pytest.raises(AgentGymError, match=f"line 2: .*{message}"):
        read_cases(tmp_path / "cases.jsonl")


KEYS = "OSCE_Examination Patient_Actor options reward_model ground_truth prompt diagnosis facts"
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=6,
)


@pytest.mark.integration
@given(st.dictionaries(st.sampled_from([*KEYS.split(), "complaint"]), VALUES))
def test_any_record_is_a_case_or_is_refused(record):
    try:
        [case] = read_cases([record])
    except AgentGymError as error:
        assert str(error).startswith("tasks[0]: ")
    else:
        assert case.diagnosis.matches(case.diagnosis.text)


def test_a_case_has_one_id_in_any_file_and_drawn_cases_have_none(record):
    other = {**record, "facts": "I smoke."}
    first, second = asyncio.run(Consultation(tasks=[record, other]).describe_tasks())
    assert first.text == second.text == record["complaint"] and first.ids != second.ids
    assert asyncio.run(Consultation(tasks=[other]).describe_tasks()) == [second]
    assert asyncio.run(Consultation().describe_tasks()) is None
