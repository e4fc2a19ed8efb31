import pytest

from bot.storage.reports import MAX_PENDING_REPORTS_PER_USER, LineReport, ReportedLine
from ml.common.database import transaction
from ml.errors import PublicError

LINE = ReportedLine(7, "Pilot", "Ann", "A line.")


def test_reports_are_grouped_by_line_until_resolved(game_driver):
    reports = game_driver.store.reports
    for guild_id, reason in ((1, "Garbled text"), (2, "Unsuitable"), (1, "Wrong speaker")):
        reports.add_report(guild_id, 5, "s", LINE, reason, 0)
    assert reports.list_pending("s") == [LineReport(LINE, ["Unsuitable", "Wrong speaker"], 2)]
    reports.delete_line_reports("s", LINE.key)
    assert reports.list_pending("s") == []


def test_direct_message_report_of_generated_line_counts_once(game_driver):
    reports, line = game_driver.store.reports, LINE._replace(episode="")
    for _ in range(2):
        reports.add_report(None, 5, "s", line, "Unsuitable", 0)
    assert reports.list_pending("s") == [LineReport(line, ["Unsuitable"], 1)]
    assert (line.is_generated, LINE.is_generated) == (True, False)
    assert reports.get_texts_by_key(None, "s", user_id=5) == {7: "A line."}
    assert reports.get_texts_by_key(None, "s", user_id=6) == {}
    assert reports.get_texts_by_key(1, "s", user_id=5) == {}


def test_pending_reports_are_limited_per_user(game_driver):
    reports = game_driver.store.reports
    with transaction(game_driver.store.db):
        for key in range(MAX_PENDING_REPORTS_PER_USER):
            reports.add_report(1, 5, "s", LINE._replace(key=key), "Unsuitable", 0)
    with pytest.raises(PublicError, match="100 reports waiting"):
        reports.add_report(1, 5, "s", LINE._replace(key=-1), "Unsuitable", 0)
    reports.add_report(1, 6, "s", LINE._replace(key=-1), "Unsuitable", 0)
    assert len(reports.list_pending("s")) == MAX_PENDING_REPORTS_PER_USER + 1
