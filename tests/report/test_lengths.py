import json

from locant.report.lengths import ByLength
from locant.report.study import Study
from tests.support.made_up_sweep import write_sweep

# Of 4, 8 and 12 words, against a training limit of 10.
SOURCES = ["今天天气真的很好" * times for times in (1, 2, 3)]


def test_bands_count_words_as_the_runs_counted_their_training_limit(tmp_path):
    def bands():
        return [band.label for band in ByLength.of(Study(tmp_path), "test").bands]

    write_sweep(tmp_path, {"a": 0.0}, 1, SOURCES)
    assert bands() == ["1"]
    [path] = tmp_path.rglob("run.json")
    manifest = json.loads(path.read_text())
    manifest["data"]["train"]["words_by"] = "script"
    path.write_text(json.dumps(manifest))
    assert bands() == ["4-8", "12"]
