import pytest

from locant.data.languages import count_words, language_code


def test_a_language_has_one_code_however_it_is_written():
    assert {*map(language_code, ["zh", "ZH-tw", "zh_CN", "zho_Hans", "cmn", "yue_Hant"])} == {"zh"}
    assert list(map(language_code, ["jpn_Jpan", "ja_XX", "deu", "xyz"])) == [
        "ja",
        "ja",
        "de",
        "xyz",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Zwölf  Boxkämpfer, quer-feld-ein !", 4),
        ("我们明天早上去海边看日出。", 6),
        ("我们 明天 早上 去 图书馆 。", 6),
        ("他是学生。", 2),
        ("我买了3台iPad。", 5),
        ("私は毎朝コーヒーを飲みます。", 7),
        ("พรุ่งนี้เช้าเราจะไปทะเล", 5),
        ("우리는 내일 바다에 간다", 4),
        ("", 0),
    ],
)
def test_words_are_counted_in_any_script(text, words):
    assert count_words(text) == words
