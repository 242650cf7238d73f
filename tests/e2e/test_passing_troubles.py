"""Pauses and failures that pass leave no mark, and nothing but a person undoes a pin or a ban."""

import json
import time
from pathlib import Path

import pytest
from conftest import Daemon, stopped, wait_for
from plugin_builder import build_plugin
from test_plugins import JOB, candidates, multiply

PLAN = "troubled(number=0)"
HUNGRY = "troubled(hungry=1)"
# Files in the test's folder tell the plugin what to do. It counts its launches in a file named for its process.
MOODS = {
    "ON_OFFER": 'if (!access("hungry", F_OK))'
    ' offers->add(offers, &(fkq_kernel){&(fkq_setting){"hungry", 1}, 1, 64 << 20})',
    "ON_LAUNCH": """
        char name[32];
        sprintf(name, "launches-%d", getpid());
        FILE* counter = fopen(name, "a");
        fputc(46, counter);
        sprintf(name, "stop-at-%ld", ftell(counter));
        fclose(counter);
        if (!unlink(name)) raise(SIGSTOP);
        if (!access("crashing", F_OK)) crash();
        if (!access("killed", F_OK)) raise(SIGKILL);
        if (!access("failing", F_OK)) return "not now";
        if (!access("wrong", F_OK)) return NULL
    """.replace("\n", ""),
}


@pytest.fixture
def plugin(tmp_path):
    return build_plugin(tmp_path / "plugins/troubled.so", **MOODS)


@pytest.fixture
def daemon(tmp_path, plugin):
    own = Daemon(tmp_path, "cpu", "workers.hang_seconds = 1")
    own.command += ["--plugin-dir", plugin.parent]
    # The crashes are meant.
    own.environment |= {f"{name}SAN_OPTIONS": "handle_segv=0:log_path=/dev/null" for name in ("A", "T")}
    yield own.start()
    own.stop()


def process(daemon, role):
    return daemon.status()["devices"][0][f"{role}_pid"]


def launches(pid):
    return Path(f"launches-{pid}").stat().st_size


def across_a_pause(daemon, job, pid, launch):
    """The worker `pid` stops at that launch, first with the daemon and then alone, each time past the deadline."""
    Path(f"stop-at-{launch}").touch()
    [detached] = daemon.submit(job, flags=["--detach"])
    wait_for(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())
    with stopped(pid):
        with stopped(daemon.process.pid):
            time.sleep(1.3)
        time.sleep(1.3)
    return daemon.ask("wait", detached["id"])[0]


def stored(daemon):
    return daemon.ask("tunings", "export")[0]


def pin(daemon, plan=PLAN):
    assert daemon.run("tunings", "pin", multiply(daemon)["key"], "--exact", plan).returncode == 0


def forget_and_import(daemon, record):
    daemon.ask("tunings", "forget", record["key"])
    assert daemon.ask("tunings", "import", "-", input=json.dumps(record))[0]["added"] == 1


def test_a_pause_in_a_search_bans_nothing_and_spoils_no_time(daemon):
    multiply(daemon, family="troubled")
    searcher = process(daemon, "searcher")
    # A second check takes as many launches as the first. The one after those is timed.
    result = across_a_pause(daemon, JOB | {"tune": "now"}, searcher, 2 * launches(searcher) + 1)
    [record] = daemon.ask("tunings", "show", result["key"])
    candidate = candidates(daemon, result["key"])[0]
    assert ("bans" in record, "rejected" in candidate) == (False, False)
    assert candidate["time_us"] < 1e5
    assert process(daemon, "searcher") == searcher


def test_a_pause_in_a_job_costs_no_worker(daemon):
    multiply(daemon, family="troubled")
    worker = process(daemon, "worker")
    assert across_a_pause(daemon, JOB | {"family": "troubled"}, worker, launches(worker) + 1)["state"] == "done"
    assert process(daemon, "worker") == worker


def test_kills_from_outside_ban_nothing(daemon):
    Path("killed").touch()
    key = multiply(daemon, tune="now")["key"]
    Path("killed").unlink()
    daemon.restart()
    assert multiply(daemon, tune="now")["source"] == "searched"
    assert candidates(daemon, key)[0]["time_us"] > 0


def test_only_a_persons_bans_travel(daemon):
    Path("crashing").touch()
    key = multiply(daemon, tune="now")["key"]
    Path("crashing").unlink()
    assert daemon.run("tunings", "ban", key, "--exact", "openblas").returncode == 0
    [local] = daemon.ask("tunings", "show", key)
    assert {ban["plan"] for ban in local["bans"]} == {PLAN, "openblas"}
    record = stored(daemon)
    assert [ban["plan"] for ban in record["bans"]] == ["openblas"]

    # Older exports hold both kinds.
    forget_and_import(daemon, record | {"bans": local["bans"]})
    assert multiply(daemon, tune="now")["source"] == "searched"
    assert candidates(daemon, key)[0]["time_us"] > 0
    assert candidates(daemon, key, "openblas")[0]["rejected"] == "banned by an administrator"


def test_a_persons_ban_outlasts_a_change_of_the_plugin(daemon, plugin):
    key = multiply(daemon, family="troubled")["key"]
    daemon.run("tunings", "ban", key, "--exact", PLAN)
    build_plugin(plugin, KERNELS=2)
    daemon.reload("")
    assert multiply(daemon, family="troubled")["choice"] == "troubled(number=1)"


def test_a_pin_outlasts_a_search_while_its_plugin_is_missing(daemon, plugin):
    pin(daemon)
    plugin.rename("away")
    daemon.restart()
    assert [multiply(daemon, tune="now")["source"] for _ in range(2)] == ["searched", "stored"]
    Path("away").rename(plugin)
    daemon.restart()
    result = multiply(daemon, tune="now")
    assert (result["source"], result["choice"]) == ("pinned", PLAN)


def test_an_imported_pin_outlasts_an_error_of_its_kernel(daemon):
    pin(daemon)
    forget_and_import(daemon, stored(daemon))
    Path("failing").touch()
    assert multiply(daemon, tune="now")["choice"] != PLAN
    Path("failing").unlink()
    wait_for(lambda: multiply(daemon)["source"] == "pinned", 20)


def test_a_pin_outlasts_a_lack_of_memory(daemon):
    Path("hungry").touch()
    pin(daemon, HUNGRY)
    forget_and_import(daemon, stored(daemon))
    daemon.reload("workers.memory_limit = '32MiB'")
    assert multiply(daemon, tune="now")["choice"] != HUNGRY
    daemon.reload("")
    assert multiply(daemon)["choice"] == HUNGRY


def test_a_search_that_lacked_memory_for_a_candidate_is_made_again(daemon):
    Path("hungry").touch()
    daemon.reload("workers.memory_limit = '32MiB'")
    key = multiply(daemon, tune="now")["key"]
    assert "time_us" not in candidates(daemon, key, HUNGRY)[0]
    daemon.reload("")
    assert [multiply(daemon, tune="now")["source"] for _ in range(2)] == ["searched", "stored"]
    assert candidates(daemon, key, HUNGRY)[0]["time_us"] > 0


def under_the_first_check(record):
    return {key: value for key, value in record.items() if key != "check_version"}


def test_a_choice_that_the_check_now_rejects_is_searched_again(daemon):
    multiply(daemon, tune="now")
    pin(daemon)
    forget_and_import(daemon, under_the_first_check(stored(daemon)) | {"pinned": False})
    Path("wrong").touch()
    assert multiply(daemon)["choice"] != PLAN
    assert daemon.run("tune", "--stale").returncode == 0
    record = stored(daemon)
    assert (record["searched"], record["choice"] != PLAN, record["check_version"] > 1) == (True, True, True)


def test_a_pin_that_the_check_now_rejects_is_kept_but_not_run(daemon):
    pin(daemon)
    forget_and_import(daemon, under_the_first_check(stored(daemon)))
    Path("wrong").touch()
    for _ in range(2):
        result = multiply(daemon, tune="now")
        assert result["choice"] != PLAN
        daemon.restart()
    assert (stored(daemon)["pinned"], stored(daemon)["choice"]) == (True, PLAN)
    assert "pinned, unused here: it failed the check" in daemon.run("tunings", "show", result["key"]).stdout
    assert f"{PLAN} is not used" in daemon.log.read_text()
    Path("wrong").unlink()
    pin(daemon)
    assert multiply(daemon)["source"] == "pinned"
