"""Times as people write them, and the steps that are made of them."""

import numpy as np
import pandas as pd
import pytest

import april_bp as ab
from april_bp.tasks.forecast.answers import forecast_columns
from april_bp.web.views import VIEWS
from tests.tasks.forecast.series import hourly, notes, train

FRAME = hourly(400)
DATE = FRAME.date.dt
SPELLINGS = {
    "text": {"when": DATE.strftime("%Y-%m-%dT%H:%M")},
    "date and time": {"day": DATE.strftime("%d/%m/%Y"), "clock": DATE.strftime("%I:%M %p")},
    "date and hour": {"date": DATE.strftime("%d.%m.%Y"), "hr": DATE.hour},
    "parts": {"Year": DATE.year, "Month": DATE.month_name(), "Day": DATE.day, "Hour": DATE.hour},
    "serial": {"time": 45_292 + np.arange(400) / 24},
    "unix": {"timestamp": DATE.as_unit("s").astype("int64")},
    "unix ns": {"timestamp": DATE.as_unit("ns").astype("int64")},
    "serial and time": {"date": 45_292 + np.arange(400) // 24, "time": DATE.strftime("%H.%M.%S")},
    "date and hhmm": {"date": DATE.date, "time": DATE.strftime("%H%M")},
    "yyyymmddhh": {"date": DATE.strftime("%Y%m%d%H")},
    "yyyymmddhhmm": {"TIMESTAMP_START": DATE.strftime("%Y%m%d%H%M")},
    "short parts": {"YR": DATE.year, "MO": DATE.month, "DY": DATE.day, "HR": DATE.hour},
    "day of year": {"YEAR": DATE.year, "DOY": DATE.day_of_year, "HR": DATE.hour},
    "yyyymmdd and hour": {"date": DATE.strftime("%Y%m%d").astype(int), "hour": DATE.hour},
}


def next_times(data, **options):
    columns, _ = forecast_columns(train(data, 2, **options), data, backend="auto")
    return list(next(iter(columns.values())))


@pytest.fixture(scope="module")
def clean():
    return train(FRAME).predict(FRAME)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_of_the_time_gives_the_same_forecast(spelling, clean, tmp_path):
    frame = pd.DataFrame(SPELLINGS[spelling] | {"temp": FRAME.temp})
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    np.testing.assert_allclose(train(path).predict(path), clean, atol=1e-4)


def test_a_model_reads_dates_in_another_spelling_than_it_was_trained_on(clean):
    unix = FRAME.assign(date=SPELLINGS["unix"]["timestamp"])
    np.testing.assert_allclose(train(unix).predict(FRAME), clean, atol=1e-4)
    np.testing.assert_allclose(train(FRAME).predict(unix), clean, atol=1e-4)


@pytest.mark.parametrize(
    ("start", "rule", "form"),
    [
        ("1749-01-01", "MS", "%Y-%m"),
        ("1995-01-01", "MS", "%b-%y"),
        ("1995-01-01", "MS", "%YM%m"),
        ("1995-01-01", "MS", "%Y.%m"),
        ("2020-01-06", "7D", "%G-W%V"),
    ],
)
def test_months_and_weeks_as_people_write_them(start, rule, form):
    times = pd.date_range(start, periods=102, freq=rule)
    frame = pd.DataFrame({"date": times[:-2].strftime(form), "y": FRAME.temp[:100]})
    assert list(map(pd.Timestamp, next_times(frame))) == list(times[-2:])


WEEKS = pd.date_range("2019-01-07", periods=106, freq="7D")
QUARTERS = pd.date_range("1990-01-01", periods=106, freq="QS")
DAYS = pd.date_range("2023-11-01", periods=106)
ISO = WEEKS.isocalendar()


@pytest.mark.parametrize(
    ("times", "columns"),
    [
        (WEEKS, {"week": WEEKS.strftime("%G%V")}),
        (WEEKS, {"YearWeek": 100 * ISO.year + ISO.week}),
        (WEEKS, {"year": ISO.year, "month": WEEKS.month, "week": ISO.week}),
        (QUARTERS, {"qtr": 10 * QUARTERS.year + QUARTERS.quarter}),
        (DAYS, {"year": DAYS.year, "month": DAYS.month, "day_of_year": DAYS.day_of_year}),
    ],
)
def test_numbered_weeks_quarters_and_days_go_on_into_the_next_year(times, columns):
    frame = pd.DataFrame(columns)[:-2].assign(y=FRAME.temp[:104].to_numpy())
    assert list(map(pd.Timestamp, next_times(frame))) == list(times[-2:])


@pytest.mark.parametrize("rules", [("W-MON", "W-THU"), ("MS", "ME"), ("QS-JAN", "QS-FEB")])
def test_each_series_goes_on_as_it_is_stamped(rules):
    times = [pd.date_range("1990-01-01", periods=102, freq=rule) for rule in rules]
    frame = pd.concat(
        pd.DataFrame({"date": own[:-2], "shop": name, "y": FRAME.temp[:100]})
        for name, own in zip("ab", times, strict=True)
    )
    columns, _ = forecast_columns(model := train(frame, 2, series="shop"), frame, backend="auto")
    assert list(map(pd.Timestamp, columns["date"])) == [*times[0][-2:], *times[1][-2:]]
    curves = VIEWS["forecast"](model, {"file": frame, "coverage": None}, {})["curves"]
    for curve, own in zip(curves, times, strict=True):
        assert list(map(pd.Timestamp, curve["times"][-9:])) == list(own[-9:])


def test_shuffled_repeated_and_jittering_rows_give_the_same_forecast(clean):
    seconds = pd.to_timedelta(np.random.default_rng(0).integers(-40, 40, 400), "s")
    frame = FRAME.assign(date=FRAME.date + seconds).sample(frac=1, random_state=0)
    np.testing.assert_allclose(
        train(frame).predict(pd.concat([frame, frame[:5]])), clean, atol=1e-4
    )


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (pd.date_range("2010", periods=96, freq="MS", tz="Europe/London").tz_convert("UTC"), "01"),
        (
            pd.date_range("2010", periods=96, freq="ME") + pd.to_timedelta([0, 0, 2, 0] * 24, "D"),
            "31",
        ),
    ],
)
def test_months_whose_stamps_fall_on_either_side_of_their_ends(times, following):
    frame = pd.DataFrame({"date": times, "y": FRAME.temp[:96]})
    assert "filled" not in notes(frame)
    assert next_times(frame)[0] == f"2018-01-{following}"


@pytest.mark.parametrize(
    "rule", ["15min", "D", "B", "W-WED", "MS", "ME", "QS", "QE", "YS", "bh", "500ms", "30D"]
)
def test_the_next_times_follow_the_calendar(rule):
    times = pd.date_range("1990-01-01", periods=202, freq=rule)
    frame = pd.DataFrame({"date": times[:-2], "y": FRAME.temp[:200]})
    assert list(map(pd.Timestamp, next_times(frame))) == list(times[-2:])


def test_counts_periods_and_plain_rows_go_on():
    values = FRAME.temp[:100].to_numpy()
    assert next_times({"year": np.arange(1900, 2000), "y": values}) == ["2000", "2001"]
    assert next_times({"t": np.arange(100) / 10, "y": values}) == ["10", "10.1"]
    assert next_times({"t": 45_000 + np.arange(100) / 4, "y": values}) == ["45025", "45025.25"]
    assert next_times(values) == ["101", "102"]
    months = pd.Series(values, pd.period_range("2000-01", periods=100, freq="M"))
    assert next_times(months.rename(str)) == ["2008-05-01", "2008-06-01"]
    assert next_times(months) == ["2008-05-01", "2008-06-01"]


def test_a_count_may_fall_and_start_anew_in_each_series():
    newest_first = pd.DataFrame({"day": np.arange(100, 0, -1), "y": FRAME.temp[:100]})
    assert next_times(newest_first) == ["101", "102"]
    shops = pd.concat([newest_first.assign(shop="a"), newest_first.assign(shop="b")])
    assert "in 2 series, at steps of 1" in notes(shops, series="shop")


def test_of_two_dates_the_one_that_says_when_a_row_was_stored_is_not_the_time():
    frame = pd.concat([FRAME.date[::-1].reset_index(drop=True).rename("updated_at"), FRAME], axis=1)
    assert "took 'date' for the time; name another column with --time" in notes(frame)


def test_a_time_that_cannot_be_read_is_warned_of():
    seasons = [f"{year}/{year % 100 + 1}" for year in range(1998, 1918, -1)]
    frame = pd.DataFrame({"Year": seasons, "y": FRAME.temp[:80]})
    with pytest.warns(ab.DataWarning, match="found no time in 'Year', so the rows are taken as"):
        train(frame)
    train(frame, ignore="Year")


@pytest.mark.parametrize("start", ["2024-03-20", "2024-10-15"])
def test_daylight_saving(start):
    frame = hourly(400, start=start, tz="Europe/Madrid")
    for zoned in (frame, frame.astype({"date": str})):
        said = notes(zoned)
        assert "offset from UTC changes" in said
        assert "filled" not in said
        assert "repeated" not in said
        assert next_times(zoned)[0] == str(frame.date.iloc[-1] + pd.Timedelta("1h"))
    said = notes(frame.assign(date=frame.date.dt.tz_localize(None)))
    day = "2024-03-31" if "-03-" in start else "2024-10-27"
    assert f"looks like daylight saving, such as {day} 02:00:00" in said


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M %Z", "%a %b %d %H:%M:%S %Z %Y", "%m/%d/%Y %I:%M %p %z"]
)
def test_the_clock_stays_local_however_the_zone_is_written(form):
    frame = hourly(120, start="2024-03-09", tz="America/New_York")
    written = frame.assign(date=frame.date.dt.strftime(form))
    assert next_times(written) == ["2024-03-14 01:00:00-04:00", "2024-03-14 02:00:00-04:00"]


def test_a_short_second_series_is_warned_of():
    with pytest.warns(ab.DataWarning, match="430 rows at 400 times, told apart by 'shop'; pass"):
        train(pd.concat([FRAME[-30:].assign(shop="new"), FRAME.assign(shop="old")]))


def test_repairs_are_told():
    frame = pd.concat([FRAME, FRAME[7:8]]).drop([20, 21, *range(100, 200)]).reset_index(drop=True)
    frame.loc[3, "temp"], frame.loc[50, "date"] = np.nan, pd.NaT
    with pytest.warns(ab.DataWarning, match="left out 1 row without a time, such as row 51"):
        train(frame, window=24)
    said = notes(frame, window=24)
    for text in (
        "every hour",
        "sorted the rows",
        "filled 3 missing steps, such as 2024-01-01 20:00:00",
        "1 repeated time, such as 2024-01-01 07:00:00",
        "1 long gap",
        "'temp': 1 missing value",
    ):
        assert text in said


@pytest.mark.parametrize("is_composed", [False, True])
@pytest.mark.parametrize("other", [{"sunrise": ["05:58", "19:03"] * 50}, {"hour": [1, 23] * 50}])
def test_a_time_of_day_is_no_part_of_days_that_do_not_repeat(other, is_composed):
    days = pd.date_range("2024-01-01", periods=100)
    time = {"year": days.year, "month": days.month, "day": days.day}
    shop = pd.DataFrame((time if is_composed else {"date": days}) | other | {"y": FRAME.temp[:100]})
    said = notes(pd.concat([shop.assign(shop="a"), shop.assign(shop="b")]), series="shop")
    assert "200 rows in 2 series, every day\n" in said
    assert "train       2024-01-01 to" in said


def test_a_season_is_found_without_dates():
    assert train(FRAME.temp.to_numpy()).report.season == 24
    growing = 1.03 ** np.arange(100) * np.tile([1, 1.05, 1, 0.95], 25)
    assert train(growing).report.season == 4


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.concat([FRAME.assign(shop="a"), FRAME.assign(shop="b")]), "'shop'; .* --series"),
        (pd.concat(FRAME.assign(a=a, b=b) for a in "xy" for b in "xy"), "by 'a', 'b'; pass"),
        (FRAME[["temp"]].assign(year=2023, month=1 + FRAME.index // 99), "have 2 different times"),
        (FRAME.assign(date=FRAME.date[0]), "too few different times"),
        (
            FRAME.assign(date=[*FRAME.date[:-1].astype(str), "soon"]),
            "row 400: 'soon' is not a date",
        ),
        (
            FRAME.assign(date=pd.date_range("1960", periods=400, freq="MS").strftime("%b-%y")),
            "'Dec-68', in the column 'date', lacks its century",
        ),
        (FRAME[:8], "too short"),
        (FRAME[["temp"]].assign(t=[*range(399), 1e30]), "1e.30 is too large"),
        (FRAME[["temp"]].assign(t=[1e308, *range(399)]), "row 1: 1e.308 is too large"),
        (FRAME[["date"]], "no column of numbers"),
        (FRAME[["temp"]].assign(year=2023, month=2, day=np.arange(400) % 30 + 1), "has no day 29"),
    ],
)
def test_bad_times_name_their_cause(frame, message):
    with pytest.raises(ab.AprilError, match=message):
        train(frame)
