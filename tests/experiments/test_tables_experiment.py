import json

import pytest

from experiments import tables


@pytest.mark.filterwarnings("ignore")
def test_the_defaults_classify_wine_as_well_as_scikit_learn(capsys):
    pytest.importorskip("sklearn")
    tables.main(["quality", "wine", "--seeds", "3"])
    ours, theirs = map(float, capsys.readouterr().out.splitlines()[-1].split("|")[3:5])
    assert ours <= theirs + 2.3  # one of the 45 test rows


def test_the_load_measurement_reads_the_file_that_it_times(tmp_path, capsys):
    tables.write_table(path := tmp_path / "table.csv", rows=100, columns=3)
    tables.main(["measure-load", str(path)])
    assert len(json.loads(capsys.readouterr().out)) == 2  # seconds, and bytes
    path.write_text(path.read_text() + "1,2\n")
    with pytest.raises(ValueError, match="line 102"):
        tables.main(["measure-load", str(path)])
