import pytest

from tests.ml.transcripts.samples import DIALOGUE, format_dialogue


@pytest.mark.parametrize(
    "template",
    [
        "{name}: {text} #line:0a{index}f #calm",
        "{name}: {text} # mood:calm",
        "{name}: {text}\\n",
        "{index}. {name}: {text}",
        '{name} "{text}"',
        "\\n<{name}>{text}",
        "Speaker: {name}\nText: {text}\n",
        '  - speaker: {name}\n    text: "{text}"',
    ],
)
def test_game_script_rows(read_pairs, template):
    assert read_pairs("a.txt", format_dialogue(template)) == DIALOGUE


@pytest.mark.parametrize("template", ["{text}", "0:{start} {text}", "So {text}"])
def test_unlabelled_speech_gets_no_speakers(read_pairs, template):
    text = "\n".join(
        format_dialogue(template).replace("Yes.", f"{word}.")
        for word in ("Yes", "Okay", "Right", "Okay", "Fine")
    )
    assert [speaker for speaker, _ in read_pairs("a.txt", text)] == [None] * 5 * len(DIALOGUE)


@pytest.mark.parametrize(
    "row", ["SOLD.", "Captain -- is it ours?", "Marta--", "But I only wanted to-", "Wait —"]
)
def test_short_or_interrupted_row_of_unlabelled_text_is_its_own_line(read_pairs, row):
    rows = [f"I left crate number {number} on your dock." for number in range(20)]
    rows.insert(8, row)
    assert read_pairs("a.txt", "\n".join(rows)) == [(None, text) for text in rows]


def test_sparse_cues_that_recur_keep_their_speakers(read_pairs):
    rows = [f"I left crate number {number} on your dock." for number in range(100)]
    names = {0: "Marta", 20: "Jonas", 40: "Marta", 60: "Jonas", 80: "Marta"}
    cued_rows = [f"{names[i].upper()}. {row}" if i in names else row for i, row in enumerate(rows)]
    pairs = read_pairs("a.txt", "\n".join(cued_rows))
    assert pairs == [(names.get(index), row) for index, row in enumerate(rows)]


def test_indented_row_continues_a_sentence_after_a_dash(read_pairs):
    rows = [f"I left crate number {number} on your dock." for number in range(20)]
    pairs = read_pairs("a.txt", "\n".join([*rows, "I went to the harbour —", "  and waited."]))
    assert pairs[-1] == (None, "I went to the harbour — and waited.")


def test_upper_case_first_row_does_not_take_an_unlabelled_text(read_pairs):
    rows = [f"I left crate number {number} on your dock." for number in range(18)]
    rows.insert(8, "Confirmed.")
    pairs = read_pairs("a.txt", "\n".join(["HARBOUR RADIO", *rows]))
    assert pairs[1:] == [(None, text) for text in rows[1:]]


def test_unrepeated_cues_in_short_unlabelled_text_take_only_their_own_row(read_pairs):
    rows = [f"I left crate number {number} on your dock." for number in range(14)]
    cued_rows = [*rows[:5], f"RADIO: {rows[5]}", *rows[6:9], f"FERRYMAN: {rows[9]}", *rows[10:]]
    pairs = read_pairs("a.txt", "\n".join(cued_rows))
    assert [text for _, text in pairs] == rows
    assert [speaker for speaker, _ in pairs if speaker] == ["Radio", "Ferryman"]


def test_title_with_a_pronoun_leaves_long_speeches_their_speakers(read_pairs):
    speech = "\n".join(f"I left crate number {number} on your dock." for number in range(6))
    pairs = read_pairs("a.txt", f"Who Goes There?\nMIRA: {speech}\nZOE: {speech}")
    assert pairs == [(name, speech.replace("\n", " ")) for name in ("Mira", "Zoe")]


def test_yarn_script(read_pairs):
    script = (
        "title: Dock\nposition: 1,2\n---\n<<set $late to 1>>\n// A comment.\n"
        "Mira: Is it [wave]late[/wave] at 7:40? #line:0a #calm\nThe gulls leave.\n"
        "-> Zoe: It is ferry \\#2. <<if $late>>\n===\n"
    )
    assert read_pairs("a.txt", script) == [
        ("Mira", "Is it late at 7:40?"),
        (None, "The gulls leave."),
        ("Zoe", "It is ferry #2."),
    ]


def test_table_of_ids_and_cued_text_has_no_speaker_column(read_pairs):
    rows = format_dialogue('line:0a{index},"{name}: {text}",a.yarn')
    assert read_pairs("a.csv", f"id,text,file\n{rows}") == DIALOGUE


def test_wiki_page_of_one_dialogue_template(read_pairs):
    arguments = format_dialogue("|{name}|{text}")
    assert read_pairs("a.txt", "{{dialogue\n" + arguments + "}}") == DIALOGUE
